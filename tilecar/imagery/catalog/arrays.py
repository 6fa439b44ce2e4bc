"""An xarray `DataArray` as an asset."""

import math
import threading
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from tilecar.core.errors import SourceError
from tilecar.core.grid import BLOCK_PX
from tilecar.core.windows import between, cut, index_in, shape_of
from tilecar.gdal.calls import sign_of_life
from tilecar.imagery.asset import Asset, Raw
from tilecar.imagery.bands import choose_bands
from tilecar.imagery.catalog.header import Hints, true_pixel_m

_KEPT_BYTES, _KEPT_CHUNKS = 1 << 30, 8
_AXES = [("y", "x"), ("lat", "lon"), ("latitude", "longitude")]


class ArrayRaster:
    """Reads windows of a (band, y, x) xarray `Variable`, computing no more of a lazy one than is asked for.

    Dask reads just a window of a file, but computes a whole chunk of anything that is derived from one. Large chunks
    of that kind are kept for the blocks that share them.
    """

    def __init__(self, variable: Any) -> None:
        self._variable, self._lock = variable, threading.Lock()
        self._edges: list[list[int]] = []
        is_derived = variable.chunks and len(variable.data.dask.layers) > 2  # a file and its chunks are two
        if is_derived and (chunk_px := math.prod(map(max, variable.chunks[1:]))) > BLOCK_PX**2:
            self._edges = [[0, *accumulate(sizes)] for sizes in variable.chunks[1:]]
            chunk_bytes = chunk_px * len(variable) * variable.dtype.itemsize
            self._chunk = lru_cache(min(max(_KEPT_BYTES // chunk_bytes, 1), _KEPT_CHUNKS))(self._compute)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayRaster, (self._variable,)

    def _compute(self, window: Window) -> np.ndarray:
        return self._variable[:, *window.toslices()].compute(scheduler="synchronous").to_numpy()

    def _from_chunks(self, window: Window) -> np.ndarray:
        values = np.empty((len(self._variable), *shape_of(window)), self._variable.dtype)
        for part in cut(window, *self._edges):
            after = map(bisect_right, self._edges, (part.row_off, part.col_off))
            chunk = between(*(edges[at - 1 : at + 1] for edges, at in zip(self._edges, after, strict=True)))
            with self._lock:  # or each thread would compute it
                sign_of_life()
                values[:, *index_in(part, window)] = self._chunk(chunk)[:, *index_in(part, chunk)]
        return values

    def read(self, asset: Asset, window: Window) -> Raw:
        try:
            values = self._from_chunks(window) if self._edges else self._compute(window)
        except Exception as error:  # a lazy array runs the user's own code, which may raise anything
            raise OSError(f"{type(error).__name__}: {error}") from None
        shown = values[:3] if asset.bands.shown == (1, 2, 3) else values[np.subtract(asset.bands.shown, 1)]
        return Raw(shown, values[asset.bands.alpha - 1] if asset.bands.alpha else None)


def describe_array(array: Any, hints: Hints) -> Asset:
    """Describe an array that is placed as rioxarray, odc-geo or stackstac place theirs."""
    if not hasattr(array, "variable"):
        raise SourceError(
            "A Dataset cannot be scanned. Pick its image variable, or stack its bands with .to_dataarray()."
        )
    name = "DataArray" if array.name is None else f"DataArray {array.name}"
    axes = next((pair for pair in _AXES if set(pair) <= set(array.dims)), None)
    array = array.squeeze([dim for dim, size in array.sizes.items() if size == 1 and dim not in (axes or ())])
    if axes is None or array.ndim > 3 or array.dtype.kind not in "uif":
        raise SourceError(
            f"{name} has the dimensions {dict(array.sizes)} and the type {array.dtype}. Give numbers with the "
            "dimensions y and x, and at most one more for the bands: select one time, for example."
        )
    array = (array if array.ndim == 3 else array.expand_dims("tilecar_band")).transpose(..., *axes)
    mapping: dict[str, Any] = next(
        (c.attrs for c in array.coords.values() if {"crs_wkt", "spatial_ref"} & set(c.attrs)), {}
    )
    crs = mapping.get("crs_wkt") or mapping.get("spatial_ref") or array.attrs.get("crs") or hints.crs_wkt
    if crs is None:
        raise SourceError(f"{name} has no CRS. Set one with .rio.write_crs(), or pass crs=.")
    crs_wkt, transform = CRS.from_user_input(crs).to_wkt(), _transform(name, array, axes, mapping)
    count, height, width = array.shape
    labels = array[array.dims[0]].to_numpy()
    names = labels if labels.dtype.kind in "UOT" else np.atleast_1d(array.attrs.get("long_name", []))
    nodata = array.attrs.get("_FillValue", array.attrs.get("nodata"))
    # An array has no colour tags. A fourth band that proves to be near-infrared is dropped, as in a file.
    tags = ["alpha" if count in (2, 4) and i == count - 1 else "" for i in range(count)]
    return Asset(
        name=name,
        origin=ArrayRaster(array.variable),
        crs_wkt=crs_wkt,
        transform=transform,
        height=height,
        width=width,
        dtype=str(array.dtype),
        bands=choose_bands(name, tags, list(map(str, names)) if len(names) == count else [""] * count, hints.roles),
        pixel_m=true_pixel_m(name, crs_wkt, transform, height, width),
        nodata=None if nodata is None else float(nodata),
    )


def _transform(name: str, array: Any, axes: tuple[str, str], mapping: dict[str, Any]) -> Affine:
    """Trust the coordinates, which follow slicing. A rotated raster has none, only a stored transform."""
    if not all(axis in array.coords and array.sizes[axis] > 1 for axis in axes):
        if "GeoTransform" not in mapping:
            raise SourceError(f"{name} is not georeferenced. Give it x and y coordinates, as rioxarray does.")
        stored = Affine.from_gdal(*map(float, mapping["GeoTransform"].split()))
        if "xc" not in array.coords:
            return stored
        x, y = (array[key].transpose(*axes)[:2, :2].to_numpy() for key in ("xc", "yc"))
        steps = Affine(x[0, 1] - x[0, 0], x[1, 0] - x[0, 0], x[0, 0], y[0, 1] - y[0, 0], y[1, 0] - y[0, 0], y[0, 0])
        return steps @ Affine.translation(-0.5, -0.5)
    terms = []
    for axis in axes:
        centres = array[axis].to_numpy().astype(float)
        step = (centres[-1] - centres[0]) / (len(centres) - 1)
        if not np.allclose(np.diff(centres), step, rtol=0.01, atol=0):
            raise SourceError(f"{name} has unevenly spaced {axis} coordinates. Give a regular grid, in float64.")
        terms.append((step, centres[0] - step / 2))
    (dy, top), (dx, left) = terms
    return Affine(dx, 0, left, 0, dy, top)
