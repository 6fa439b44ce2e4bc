"""Web Mercator tiles in a local z/x/y folder."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from tilecar.core.crs import transformer
from tilecar.core.errors import SourceError
from tilecar.imagery.services import xyz
from tilecar.imagery.services.inquiry import WEB_MERCATOR, parse_document
from tilecar.imagery.services.pictures import Picture
from tilecar.imagery.services.session import RequestError
from tilecar.imagery.services.stores import SUFFIXES, Folder
from tilecar.imagery.services.tileset import LON_LAT, Offer, Tile, TileSet, ranked

_TEMPLATE = re.compile(r"(.*)[/\\]\{z\}[/\\]\{x\}[/\\]\{(-?y)\}(\.\w+)?")
_SIDECAR = re.compile(r"\.(aux\.xml|wld|pgw|pngw|jgw|jpgw|jpegw|tiff?|jp2)$", re.IGNORECASE)
_SEAMS, _TRIED = 24, 400


def _numbered(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        found = [Path(each.path) for each in entries if re.fullmatch(r"0|[1-9][0-9]*", each.name) and each.is_dir()]
        return sorted(found, key=lambda path: int(path.name))
    return []


def _zooms(root: Path) -> list[Path]:
    return [folder for folder in _numbered(root) if int(folder.name) <= xyz.MAX_ZOOM]


def _files(zoom: Path) -> Iterator[tuple[int, int, Path]]:
    """Yield y, x and the path of each tile."""
    for column in _numbered(zoom):
        for path in sorted(column.iterdir()):
            if path.suffix in SUFFIXES and re.fullmatch(r"[0-9]+", path.stem):
                yield int(path.stem), int(column.name), path


def is_tile_folder(path: Path) -> bool:
    """Tell a folder of tiles from one of georeferenced files that happen to be numbered."""
    with contextlib.suppress(OSError):
        for zoom in reversed(_zooms(path)):
            for y, x, file in islice(_files(zoom), 1):
                is_placed = any(_SIDECAR.search(each.name) for each in file.parent.iterdir())
                return max(x, y) < 2 ** int(zoom.name) and not is_placed
    return False


def offer(source: str, gsd_m: float) -> Offer:
    """Offer a folder, or a template of its files, which says which way the rows count."""
    found = _TEMPLATE.fullmatch(source)
    root = Path(found[1] if found else source)
    if not is_tile_folder(root):
        raise SourceError(f"{source} holds no tiles. Give a folder that has them as ZOOM/X/Y.png or .jpg.")
    _check_grid(root)
    samples = {int(zoom.name): sample for zoom in _zooms(root) if (sample := _sample(zoom))}
    if not samples:
        raise SourceError(f"{source} holds only blank or damaged tiles. Check how they were made.")
    y, x, side_px = samples[finest := max(samples)]
    # The scale is the same whichever way the rows count, since that only mirrors the latitude.
    middle = xyz.web_mercator("", finest, 1).transform @ (x + 0.5, y + 0.5)
    template = str(root / "{z}" / "{col}" / "{row}")
    levels = (xyz.web_mercator(template, zoom, sample[2] or side_px) for zoom, sample in samples.items())
    level = ranked(levels, transformer(WEB_MERCATOR, LON_LAT).transform(*middle), gsd_m)[0]
    tiles = np.unique([each[:2] for each in _files(root / str(level.rows.bit_length() - 1))], axis=0)
    counts_up = found[2] == "-y" if found else _counts_up(level, tiles)
    if counts_up is None:
        raise SourceError(
            f"{source} has too few tiles to tell which way their rows count. "
            f"Name it as {root}/{{z}}/{{x}}/{{y}} for XYZ, or with {{-y}} for TMS."
        )
    if counts_up:
        level, tiles[:, 0] = (
            replace(level, template=level.template.replace("{row}", "{up}")),
            level.rows - 1 - tiles[:, 0],
        )
    (top, left), (bottom, right) = tiles.min(0) * level.size_px[0], (tiles.max(0) + 1) * level.size_px[0]
    extent = *level.transform @ (left, bottom), *level.transform @ (right, top)
    return Offer([replace(level, extent=extent)], present=tiles)


def _check_grid(root: Path) -> None:
    with contextlib.suppress(OSError):
        document = parse_document((root / "tilemapresource.xml").read_bytes())
        for each in document.iter("TileSets") if isinstance(document, Element) else ():
            if "mercator" not in (profile := each.get("profile", "mercator")):
                raise SourceError(
                    f"{root} has tiles in the {profile} profile, and a folder must be in Web Mercator. "
                    "Scan the imagery that they were cut from."
                )


def _sample(zoom: Path) -> tuple[int, int, int] | None:
    """Return y, x and the side of the first tile that shows anything."""
    for y, x, path in _files(zoom):
        with contextlib.suppress(OSError):
            if picture := Picture.decode(path.read_bytes()):
                return y, x, picture.size_px[0]
    return None


def _counts_up(level: TileSet, tiles: np.ndarray) -> bool | None:
    """Tell TMS from XYZ, which are named alike, by which edges of neighbouring tiles continue each other."""
    store, present = Folder(level), set(map(tuple, tiles.tolist()))
    pairs = [Tile(y, x) for y, x in sorted(present) if (y + 1, x) in present]
    votes = []
    for tile in pairs[:: len(pairs) // _TRIED + 1]:
        with contextlib.suppress(RequestError):
            one, other = (Picture.decode(store.get(each)) for each in (tile, Tile(tile.row + 1, tile.col)))
            if one and other and one.size_px == other.size_px:
                down = np.abs(one.pixels[-1].astype(int) - other.pixels[0]).mean()
                up = np.abs(one.pixels[0].astype(int) - other.pixels[-1]).mean()
                votes += [up < down] if min(up, down) > 0 else []  # two empty margins match too
        if len(votes) == _SEAMS:
            break
    return bool(np.mean(votes) > 0.5) if votes and np.mean(votes) != 0.5 else None
