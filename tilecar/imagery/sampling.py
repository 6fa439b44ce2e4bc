"""Looks at a few pixels of a survey to settle what its headers cannot."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from tilecar.core.errors import UnreadableError
from tilecar.core.grid import apply
from tilecar.core.ground import reproject
from tilecar.imagery.lattice import intersection
from tilecar.imagery.reader import Reader
from tilecar.imagery.stretch import Stretch, fit_stretch, is_nodata
from tilecar.imagery.tile import Tile

_PLACES = 48
_WINDOW_PX = 64
_FILES = 12


def _is_alpha(tile: Tile, reader: Reader) -> bool | None:
    """Tell a true alpha band, which is mostly opaque, from near-infrared. None if the sample cannot."""
    values = []
    for share in (0.25, 0.5, 0.75):
        row, col = int(tile.height * share), int(tile.width * share)
        span = (row, min(row + _WINDOW_PX, tile.height)), (col, min(col + _WINDOW_PX, tile.width))
        with contextlib.suppress(UnreadableError):
            values.append(np.ravel(reader.read(tile, span).mask))  # type: ignore[arg-type]
    band = np.concatenate([[], *values])
    band = band[band > 0]
    return bool(np.mean(band == band.max()) > 0.5) if len(band) else None


def settle_alpha(tiles: Sequence[Tile], reader: Reader) -> list[Tile]:
    """Stop masking by bands that are tagged as alpha but hold near-infrared."""
    tagged = [tile for tile in tiles if tile.bands.alpha]
    verdicts = {tile: _is_alpha(tile, reader) for tile in tagged[:: math.ceil(len(tagged) / _FILES) or 1]}
    kinds = set(verdicts.values()) - {None}
    if kinds != {True, False}:
        verdicts = dict.fromkeys(tagged, kinds != {False})
    else:
        verdicts = {tile: _is_alpha(tile, reader) for tile in tagged}
    return [
        replace(tile, bands=replace(tile.bands, alpha=None)) if verdicts.get(tile) is False else tile for tile in tiles
    ]


def _places(ground: shapely.Geometry) -> np.ndarray:
    """Return the points of a map-anchored lattice, just dense enough, that fall on `ground`."""
    step = 2.0 ** math.floor(math.log2(math.sqrt(ground.area / _PLACES)))
    points: set[tuple[float, float]] = set()
    for part in shapely.get_parts(ground):
        west, south, east, north = (side / step - 0.3137 for side in part.bounds)  # off the round numbers
        cols, rows = np.arange(math.ceil(west), east), np.arange(math.ceil(south), north)
        x, y = (np.ravel(axis + 0.3137) * step for axis in np.meshgrid(cols, rows))
        inside = shapely.contains_xy(part, x, y)
        points.update(zip(x[inside], y[inside], strict=True))
    ordered = sorted(points, key=lambda point: -point[1])  # from the top, as striped files are read
    return shapely.points(ordered) if ordered else np.array([ground.representative_point()])


def sample_stretches(tiles: Sequence[Tile], footprints: np.ndarray, crs_wkt: str, reader: Reader) -> dict[str, Stretch]:
    """Fit one stretch for each data type of more than 8 bits, from places that depend on the ground alone."""
    stretches = {}
    for dtype in stretched_dtypes(tiles):
        numbers = [i for i, tile in enumerate(tiles) if tile.dtype == dtype]
        tree = shapely.STRtree(footprints[numbers])
        samples = [np.empty((3, 0))]
        for place in _places(shapely.union_all(footprints[numbers])):
            near = sorted(tree.query_nearest(place))[0]
            reach = _WINDOW_PX * math.sqrt(footprints[numbers[near]].area / _pixels(tiles[numbers[near]]))
            window = np.full((3, _WINDOW_PX, _WINDOW_PX), np.nan)
            for i in sorted(tree.query(place.buffer(reach)), reverse=True):
                with contextlib.suppress(UnreadableError):
                    _fill(
                        window,
                        tiles[numbers[i]],
                        reproject(place, crs_wkt, tiles[numbers[i]].crs_wkt),
                        reader,
                    )
            samples.append(window.reshape(3, -1))
        stretches[dtype] = fit_stretch(np.hstack(samples))
    return stretches


def stretched_dtypes(tiles: Sequence[Tile]) -> list[str]:
    """Return the data types that need a stretch."""
    return sorted({tile.dtype for tile in tiles if tile.dtype != "uint8" and not tile.bands.palette})


def _pixels(tile: Tile) -> int:
    return tile.height * tile.width


def _fill(window: np.ndarray, tile: Tile, place: shapely.Point, reader: Reader) -> None:
    """Copy into `window` what a tile holds of the pixels around a place."""
    left, top = (np.floor(apply(~tile.transform, np.array(place.coords[0]))).astype(int) - _WINDOW_PX // 2).tolist()
    span = intersection(((top, top + _WINDOW_PX), (left, left + _WINDOW_PX)), ((0, tile.height), (0, tile.width)))
    if span is None:
        return
    raw = reader.read(tile, span)
    present = np.ones(raw.values.shape[1:], bool) if raw.mask is None else raw.mask != 0
    if tile.nodata is not None:
        present &= ~is_nodata(raw.values, tile.nodata)
    (row0, row1), (col0, col1) = span
    np.copyto(window[:, row0 - top : row1 - top, col0 - left : col1 - left], raw.values, where=present)
