"""Reads one file's header into a `Tile`, or says what is wrong with it."""

import contextlib
import hashlib
import math
import os
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags

from tilecar.core.errors import SourceError, UnreadableError
from tilecar.core.grid import linear
from tilecar.core.ground import crs_name, jacobian, nominal_unit_m
from tilecar.imagery import gdal, remote
from tilecar.imagery.bands import Bands, choose_bands
from tilecar.imagery.sources import CLOSED_FORMATS, Entry
from tilecar.imagery.tile import BUNDLE_TAG, Tile

COARSEST_M, FINEST_M = 0.40, 0.003
_MAX_SIDE_PX = 10_000_000
_MAX_BLOCK_BYTES = 4 << 30
_VIRTUAL = ("VRT", "GTI")
_SAME_SCALE_M = 200
"""Small files this near each other share one measurement of the CRS's scale."""
_scale = lru_cache(maxsize=1024)(jacobian)


class NotImageryError(SourceError):
    """A file that is fine in itself but is no orthophoto: a logo, an index map, a vector layer."""

    width_px: int | None = None
    """Set for a picture without a place, which may also be a tile that lost its world file."""


@dataclass(frozen=True)
class Hints:
    """What the caller knows that the files may not say."""

    gsd_m: float
    """The working pixel size, which decides whether an overview is fine enough."""
    crs_wkt: str | None = None
    roles: Sequence[str] | None = None


def true_pixel_m(name: str, crs_wkt: str, transform: Affine, height: int, width: int) -> tuple[float, float]:
    """Measure a raster's pixels on the ground, and refuse those that cannot show cars."""
    with np.errstate(invalid="ignore"):
        step = _SAME_SCALE_M / nominal_unit_m(crs_wkt)
        near = np.round(np.divide(transform @ (width / 2, height / 2), step)) * step
        steps = _scale(crs_wkt, *near.tolist()) @ linear(transform)
    if not np.isfinite(steps).all() or transform.determinant == 0:
        raise SourceError(
            f"{name} has coordinates that lie nowhere in its CRS, {crs_name(crs_wkt)}. "
            "Assign the right one, for example with gdal_edit -a_srs."
        )
    across_m, down_m = np.hypot(*steps).tolist()
    if (size_m := max(across_m, down_m)) > COARSEST_M * 1.01:
        raise (NotImageryError if size_m > 0.99 else SourceError)(
            f"{name} has pixels of {size_m * 100:,.0f} cm on the ground, too coarse to show cars. Use imagery "
            f"of 30 cm or finer; if this is such imagery, its CRS ({crs_name(crs_wkt)}) is wrong."
        )
    if (size_m := min(across_m, down_m)) < FINEST_M:
        raise SourceError(
            f"{name} has pixels of {size_m * 1000:.2g} mm on the ground, finer than any survey. "
            f"Check that its CRS ({crs_name(crs_wkt)}) is the right one."
        )
    return across_m, down_m


def read_header(entry: Entry, hints: Hints, settings: gdal.Settings) -> Tile:
    """Describe a file. Call it inside `gdal.configured`."""
    if kind := CLOSED_FORMATS.get(entry.suffix):
        raise SourceError(
            f"{entry.name} is {kind}, which needs a proprietary decoder. Convert it with a GDAL that has one, "
            f"such as QGIS's on Windows: gdal_translate -of COG -co COMPRESS=JPEG in{entry.suffix} out.tif"
        )
    for pause_s in (0, 0.2, 1) if entry.stored.startswith("/vsi") else (0,):
        if pause_s:
            time.sleep(pause_s)
        try:
            with gdal.open_raster(entry.path) as dataset:
                return _describe(entry, dataset, hints, settings)
        except gdal.READ_ERRORS as error:
            why = gdal.cause(error)
    if entry.suffix == ".gpkg" and _is_vector(entry.path):
        raise NotImageryError(f"{entry.name} holds vector layers, not imagery. Give the orthophotos instead.")
    raise UnreadableError(f"{entry.name} could not be opened as imagery: {why}. Check the file, or fetch it again.")


def _is_vector(path: str) -> bool:
    import pyogrio

    with contextlib.suppress(pyogrio.errors.DataSourceError):
        return len(pyogrio.list_layers(path)) > 0
    return False


def _describe(entry: Entry, dataset: rasterio.DatasetReader, hints: Hints, settings: gdal.Settings) -> Tile:
    name, (height, width) = entry.name, dataset.shape
    if not dataset.count:
        raise SourceError(f"{name} holds several rasters. Name the one to scan: {', '.join(dataset.subdatasets[:5])}")
    _check_size(entry, dataset)
    if dataset.transform.is_identity:
        if dataset.gcps[0] or dataset.rpcs:
            raise SourceError(f"{name} is placed only by control points. Rectify it first, with gdalwarp.")
        error = NotImageryError(
            f"{name} is not georeferenced. Put its world file or .aux.xml beside it, or georeference it in QGIS."
        )
        error.width_px = width
        raise error
    crs_wkt = dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else hints.crs_wkt
    if crs_wkt is None:
        raise SourceError(f"{name} has coordinates but no CRS. Give it with --crs, as in --crs EPSG:25832.")
    pixel_m = true_pixel_m(name, crs_wkt, dataset.transform, height, width)
    bands = _bands(name, dataset, hints)
    dtype = dataset.dtypes[bands.shown[0] - 1]
    if dtype.startswith("complex"):
        raise NotImageryError(f"{name} holds complex numbers, as radar does. Give optical imagery.")
    flags, files = dataset.mask_flag_enums[0], dataset.files
    tile = Tile(
        name=name,
        origin=entry.path,
        stamp=_stamp(entry, dataset.driver, files, settings),
        crs_wkt=crs_wkt,
        transform=dataset.transform,
        height=height,
        width=width,
        dtype=dtype,
        bands=bands,
        pixel_m=pixel_m,
        nodata=dataset.nodata,
        has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        striped=dataset.block_shapes[0][1] == width,
        bytes_per_px=dataset.count * np.dtype(dtype).itemsize,
        parts=tuple(files[1:]),
        bundle=dataset.get_tag_item(BUNDLE_TAG),
    )
    # The overviews of a plain JPEG are only the decoder's shortcuts, which would give other pixels.
    if max(pixel_m) * 2 > hints.gsd_m * 1.02 or dataset.driver == "JPEG":
        return tile
    levels = [i for i, factor in enumerate(dataset.overviews(1)) if max(pixel_m) * factor <= hints.gsd_m * 1.02]
    if not levels:
        return tile
    with gdal.open_raster(entry.path, levels[-1]) as view:
        return replace(tile, overview=levels[-1], transform=view.transform, height=view.height, width=view.width)


def _check_size(entry: Entry, dataset: rasterio.DatasetReader) -> None:
    pixels = dataset.width * dataset.height
    absurd = max(dataset.shape) > _MAX_SIDE_PX or math.prod(dataset.block_shapes[0]) * dataset.count > _MAX_BLOCK_BYTES
    if pixels > 4e9 and dataset.driver not in _VIRTUAL and os.path.isfile(entry.stored):  # noqa: PTH113
        absurd |= pixels > 2000 * Path(entry.stored).stat().st_size  # past what any compression achieves
    if absurd:
        raise UnreadableError(
            f"{entry.name} claims {dataset.width:,} × {dataset.height:,} pixels, which cannot be right. "
            "Its header is probably damaged: fetch the file again."
        )


def _bands(name: str, dataset: rasterio.DatasetReader, hints: Hints) -> Bands:
    tags = dataset.colorinterp
    if tags[0] == ColorInterp.palette:
        colours = dataset.colormap(1)
        palette = bytes(value for index in sorted(colours) for value in colours[index])
        return Bands((1,), "palette", palette=palette)
    return choose_bands(name, [tag.name for tag in tags], dataset.descriptions, hints.roles)


def _stamp(entry: Entry, driver: str, files: list[str], settings: gdal.Settings) -> str:
    """Sum up the size and time of every file that holds the raster's pixels."""
    paths = [entry.stored] if entry.stored != entry.path else files
    versions = [uuid.uuid4().hex] if driver == "GTI" or not paths else []  # an index hides its members
    for path in paths:
        if path.startswith(("/vsicurl/", "/vsis3/")):
            versions.append(remote.stamp(path, settings))
            continue
        try:
            status = Path(path).stat()
            versions.append(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
        except OSError:
            versions.append(uuid.uuid4().hex if path.startswith("/vsi") else "missing")
    return hashlib.sha256("\n".join(versions).encode()).hexdigest()[:24]
