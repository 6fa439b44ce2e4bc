"""Tells a service from a file by its address alone, as far as that goes."""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tilecar.core.urls import redact
from tilecar.gdal import archives
from tilecar.imagery.services import folder, xyz
from tilecar.imagery.services.address import Address, is_from_qgis

_FILES = {
    ".tif", ".tiff", ".btf", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".webp", ".img", ".vrt", ".gti", ".gpkg",
    ".mbtiles", ".ecw", ".sid", ".ntf", ".fgb",
}  # fmt: skip


def web_address(source: str) -> Address | None:
    """Return the address of a source that is, or may be, a web service."""
    if not (is_from_qgis(source) or re.match(r"https?://", source, re.IGNORECASE)):
        return None
    address = Address.parse(source)
    if address.url.lower().startswith("file:"):
        return None
    path = redact(address.base)
    is_file = PurePosixPath(urlsplit(path).path).suffix.lower() in _FILES or archives.kind_of(path)
    is_tile = xyz.as_template(address.url) or re.search(r"(?i)wmts.*/\d+/\d+\.(png|jpe?g|webp)$", path)
    return address if is_tile or not is_file or is_from_qgis(source) else None


def local_path(source: str) -> str:
    """Return the path of a source that QGIS or a browser gave as a `file:` URL. Any other is returned as it is."""
    url = Address.parse(source).url if is_from_qgis(source) else source
    return url2pathname(urlsplit(url).path) if url.lower().startswith("file://") else source


def is_local_service(path: Path) -> bool:
    """Tell whether a path is a folder of tiles, a template of their files, or a STAC document."""
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a long name)
        return path.suffix.lower() == ".json" and b"stac_version" in _start(path)
    return xyz.is_template(str(path)) or folder.is_tile_folder(path)


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1 << 20)
    except OSError:
        return b""
