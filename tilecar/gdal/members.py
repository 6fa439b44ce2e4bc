"""The files behind a virtual raster: a VRT or a GDAL tile index. GDAL's own list omits missing and nested ones."""

import os
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window

from tilecar.core import windows
from tilecar.core.urls import is_foreign, is_url
from tilecar.gdal import capi, remote

VIRTUAL_DRIVERS = ("VRT", "GTI")
MAX_NESTING = 32
"""GDAL itself reads no deeper."""
_ROUNDING_PX = 1e-3


@dataclass(frozen=True)
class Member:
    """One file of a virtual raster."""

    path: str
    window: Window
    """The virtual raster's pixels that it fills."""
    to_virtual: Affine | None = None
    """From its pixels to the virtual raster's. None if its own georeferencing says that."""


def moved(window: Window, transform: Affine) -> Window:
    """Return the smallest window that holds `window` after a transform of pixel coordinates."""
    return windows.transformed(window, transform, -_ROUNDING_PX)


def list_members(dataset: capi.Dataset) -> list[Member]:
    """Return the members of a virtual raster, and none for any other."""
    if dataset.driver not in VIRTUAL_DRIVERS:
        return []
    return _of_vrt(dataset) if dataset.driver == "VRT" else _of_tile_index(dataset)


def _beside(holder: str, name: str) -> str:
    if is_url(name):
        return remote.gdal_path(name)
    path = name if is_foreign(name) else os.path.join(os.path.dirname(holder), name)  # noqa: PTH118, PTH120
    return path if is_foreign(path) else os.path.abspath(path)  # noqa: PTH100


def _rectangle(element: ElementTree.Element) -> Affine:
    """Return the transform from the unit square to a `SrcRect` or `DstRect`."""
    left, top, width, height = (float(element.get(name, 0)) for name in ("xOff", "yOff", "xSize", "ySize"))
    return Affine(width, 0, left, 0, height, top)


def _of_vrt(dataset: capi.Dataset) -> list[Member]:
    root = ElementTree.fromstring(os.fsencode("".join(dataset.metadata("xml:VRT")) or "<VRTDataset/>"))
    full_width, full_height = int(root.get("rasterXSize", dataset.width)), int(root.get("rasterYSize", dataset.height))
    to_overview = Affine.scale(dataset.width / full_width, dataset.height / full_height)
    # GDAL looks for the members beside the file that a link leads to.
    holder = dataset.path if is_foreign(dataset.path) else os.path.realpath(dataset.path)
    members = []
    for source in root.iter():
        name = next((child for child in source if child.tag in ("SourceFilename", "SourceDataset")), None)
        # An overview is not always read, and a raw band's file is no raster of its own.
        if name is None or not name.text or source.tag in ("Overview", "VRTRasterBand"):
            continue
        path = _beside(holder if name.get("relativeToVRT") == "1" else "", name.text)
        if ":" in name.text[2:] and not is_foreign(name.text) and not os.path.exists(path):  # noqa: PTH110
            path = name.text  # a connection string, such as NETCDF:file:variable
        taken, filled = source.find("SrcRect"), source.find("DstRect")
        if taken is None or filled is None or _rectangle(taken).is_degenerate:
            members.append(Member(path, dataset.whole))
        else:
            place = to_overview @ _rectangle(filled)
            members.append(Member(path, moved(Window(0, 0, 1, 1), place), place @ ~_rectangle(taken)))
    return list(dict.fromkeys(members))  # each band names them again


def _of_tile_index(dataset: capi.Dataset) -> list[Member]:
    from pyogrio import read_info
    from pyogrio.errors import DataLayerError, DataSourceError
    from pyogrio.raw import read

    holder = dataset.path.removeprefix("GTI:")
    index, layer, column, where = holder, None, None, None
    if holder.lower().endswith(".gti"):
        with capi.File(holder) as file:
            root = ElementTree.fromstring(file.read())
        index = _beside(holder, root.findtext("IndexDataset", ""))
        layer, column, where = (root.findtext(name) for name in ("IndexLayer", "LocationField", "Filter"))
    try:
        with remote.local_copy(index) as path:
            column = column or (read_info(path, layer=layer)["layer_metadata"] or {}).get("LOCATION_FIELD", "location")
            _, _, outlines, columns = read(path, layer=layer, columns=[column], where=where)
    except (DataLayerError, DataSourceError) as error:
        raise capi.GdalError(f"its index could not be read: {error}") from None
    if not len(columns):
        raise capi.GdalError(f"its index has no column {column!r}")
    to_pixels, members = ~dataset.place()[0], []
    for name, (west, south, east, north) in zip(columns[0], shapely.bounds(shapely.from_wkb(outlines)), strict=True):
        if name and np.isfinite(west):
            # A pixel more, since GDAL opens every file whose outline so much as touches a window.
            outline = moved(Window(west, south, east - west, north - south), to_pixels)
            members.append(Member(_beside(holder, name), windows.grown(outline, 1)))
    return members
