"""The files that must stay where they are, even with `--overwrite`, because other things depend on them."""

import contextlib
import re
import sqlite3
import zipfile
from collections.abc import Iterable
from pathlib import Path

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from tilecar.core.errors import OutputError
from tilecar.core.quiet import ignoring
from tilecar.files import container, labels

_PICTURES = (".png", ".tif")
_BUNDLED = re.compile(r"plot-\d+\.tif")


def is_among(path: Path, files: Iterable[str]) -> bool:
    """Tell whether `path` is one of these files, under whatever name."""
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            if path.samefile(file):
                return True
    return False


def check(path: Path, kind: str) -> None:
    """Refuse a file that is imagery, a checked sample, or a container of more than a result of this `kind`."""
    suffix = path.suffix.lower()
    if container.is_database(path):
        recorded = container.items(path)
        ours = recorded.get("layers", []) if recorded.get("kind") == kind else []
        try:
            _refuse_foreign(path, "layers", set(container.tables(path)) - {*ours, container.STYLE_TABLE})
        except sqlite3.Error as error:
            raise OutputError(
                f"{path} exists and cannot be checked for other layers: {error}. Choose another name."
            ) from None
        if "seed" in recorded:  # a drawn sample, unlike the demo's labels, is checked only by a person
            labels.protect_checked(path)
    elif suffix == ".zip":
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            _refuse_foreign(path, "files", {name for name in archive.namelist() if not _BUNDLED.fullmatch(name)})
    elif suffix in _PICTURES and _is_orthophoto(path):
        raise OutputError(f"{path} is imagery, so even --overwrite does not replace it. Choose another name.")


def _refuse_foreign(path: Path, what: str, foreign: set[str]) -> None:
    if foreign:
        raise OutputError(
            f"{path} already exists and holds {what} that this command did not write "
            f"({', '.join(sorted(foreign)[:5])}), so even --overwrite does not replace it. Choose another name."
        )


def _is_orthophoto(path: Path) -> bool:
    """Tell whether a picture has a place on the map, the demo's town aside."""
    with (
        contextlib.suppress(RasterioError, UnicodeError),
        ignoring(NotGeoreferencedWarning),
        rasterio.open(path.absolute()) as picture,
    ):
        is_placed = not picture.transform.is_identity or bool(picture.gcps[0])
        return is_placed and "drawn by tilecar" not in picture.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
    return False
