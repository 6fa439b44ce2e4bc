"""World files and .prj files. GDAL ignores a .prj beside most images, and misreads or misses many a world file."""

import math
import os
from functools import lru_cache
from pathlib import PurePath

from affine import Affine
from pyproj import CRS
from pyproj.exceptions import ProjError

from tilecar.core.errors import UnreadableError
from tilecar.core.urls import is_foreign, redact
from tilecar.gdal import capi

_MAX_BYTES = 100_000


def world_suffixes(path: str) -> list[str]:
    """Return what the world file of an image may end in."""
    suffix = PurePath(path).suffix.lower()
    return [f".{suffix[1:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"]


class Sidecars:
    """Finds the files beside an image whatever the case of their names, listing each folder once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, str]] = {}

    def find(self, image: str, suffixes: list[str]) -> str | None:
        """Return the first sidecar that has one of the suffixes, in place of the image's own or after it."""
        names = [stem + suffix for suffix in suffixes for stem in (image.removesuffix(PurePath(image).suffix), image)]
        if is_foreign(image):  # a signed URL is good for one file only
            tries = (each for name in names[::2] for each in (name, _with_upper_suffix(name)))
            return None if "?" in image else next(filter(capi.is_file, tries), None)
        folder = os.path.dirname(image)  # noqa: PTH120
        if folder not in self._folders:
            self._folders[folder] = {entry.path.lower(): entry.path for entry in os.scandir(folder)}
        found = (name if os.path.exists(name) else self._folders[folder].get(name.lower()) for name in names)  # noqa: PTH110
        return next(filter(None, found), None)


def _with_upper_suffix(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    return stem + dot + suffix.upper()


def _text(path: str) -> str:
    with capi.File(path) as file:
        return file.read(_MAX_BYTES).decode("utf-8-sig")


def read_world_file(path: str) -> Affine:
    """Return the transform from pixel corners to the map. A world file gives that of their centres."""
    try:
        a, d, b, e, x, y = (float(word.replace(",", ".")) for word in _text(path).split()[:6])
        if not math.isfinite(a + d + b + e + x + y) or a * e == b * d:
            raise ValueError
    except (OSError, ValueError):
        raise UnreadableError(
            f"The world file {redact(path)} does not hold six numbers that place an image. "
            "Write one number on each line, and save it as UTF-8."
        ) from None
    return Affine(a, b, x - a / 2 - b / 2, d, e, y - d / 2 - e / 2)


def read_prj(path: str) -> str:
    """Return the CRS in a .prj file as WKT."""
    try:
        return _known_crs(_text(path))
    except (OSError, ValueError, ProjError):
        raise UnreadableError(
            f"{redact(path)} does not hold a CRS as WKT in UTF-8. Give the CRS with --crs, as in --crs EPSG:25832."
        ) from None


@lru_cache(maxsize=64)
def _known_crs(text: str) -> str:
    """Esri's WKT names no EPSG code, which QGIS and messages need."""
    crs = CRS.from_user_input(text.strip())
    return (CRS.from_epsg(code) if (code := crs.to_epsg()) else crs).to_wkt()
