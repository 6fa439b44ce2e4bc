"""Reads one file's header into a `Asset`, or says what is wrong with it."""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from tilecar.core.crs import crs_name, is_on_earth, jacobian, nominal_unit_m, same_crs
from tilecar.core.dates import read_date
from tilecar.core.errors import SourceError, UnreadableError
from tilecar.core.grid import linear
from tilecar.gdal import archives, calls, capi, remote
from tilecar.gdal.members import MAX_NESTING, VIRTUAL_DRIVERS, list_members
from tilecar.gdal.settings import Settings
from tilecar.imagery.asset import BUNDLE_TAG, Asset, Part
from tilecar.imagery.bands import Bands, choose_bands
from tilecar.imagery.catalog.sources import CLOSED_FORMATS, Entry
from tilecar.imagery.resolution import COARSEST_M, FINEST_M, SLACK
from tilecar.imagery.sidecars import Sidecars, read_prj, read_world_file, world_suffixes

_COARSE_IN_ANY_UNIT = 1.5
"""A pixel of this many metres or feet."""
_MAX_SIDE_PX = 10_000_000
_MAX_BLOCK_BYTES = 4 << 30
_NEARLY = 1.17
"""Pixels that are this much too coarse once halved would be averaged in twos anyway."""
_SAME_SCALE_M = 200
"""Small files this near each other share one measurement of the CRS's scale."""
_REMOTE_PAUSES_S = (0, 0.2, 1)
_SERVICES = {"WMS", "WMTS", "WCS", "OGCAPI", "STACIT", "STACTA", "KMLSUPEROVERLAY", "DAAS", "EEDAI", "PLMOSAIC", "HTTP"}
"""Drivers that connect to a server which a file names."""
_HEIGHTS = re.compile(r"(?<![a-z])(n?dsm|dtm|dem|dgm|chm|mns|mnt|elevation|heights?)(?![a-z])", re.IGNORECASE)
_LENGTHS = {"m", "metre", "meter", "metres", "meters", "ft", "foot", "feet", "us survey foot"}
_TAKEN = re.compile(
    r"(acquisition|acquired|capture|flight)_?(date_?time|date|time)|EXIF_DateTimeOriginal|NITF_IDATIM", re.IGNORECASE
)
"""Tags that say when a picture was taken. TIFF's and EXIF's plain DateTime say when the file was written."""
_UNSET_CLOCK = "1970-01-01"
_scale = lru_cache(maxsize=1024)(jacobian)


class NotImageryError(SourceError):
    """A file that is fine in itself but is no orthophoto: a logo, an index map, a vector layer."""

    def __init__(self, message: str, what: str = "") -> None:
        """`what` says in a few words what it is. A file that is no raster at all goes without saying."""
        super().__init__(message)
        self.what = what


class NotPlacedError(NotImageryError):
    """A picture without a place: a camera's frame, or an asset that has lost its world file."""

    def __init__(self, name: str, width_px: int, *, is_from_camera: bool) -> None:
        super().__init__(
            f"{name} is not georeferenced. Put its world file or .aux.xml beside it, or georeference it in QGIS.",
            "not georeferenced",
        )
        self.width_px, self.is_from_camera = width_px, is_from_camera


@dataclass(frozen=True)
class Hints:
    """What the caller knows that the files may not say."""

    gsd_m: float
    """The working pixel size."""
    coarsest_m: float
    """The size of the coarsest pixels that an overview may have."""
    crs_wkt: str | None = None
    roles: Sequence[str] | None = None
    sidecars: Sidecars = field(default_factory=Sidecars)


class _Level(NamedTuple):
    """The resolution at which a file is read."""

    overview: int | None
    reduction: int
    height: int
    width: int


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
        raise NotImageryError(
            f"{name} has pixels of {size_m * 100:,.0f} cm on the ground, too coarse to show cars. Use imagery "
            f"of 30 cm or finer; if this is such imagery, its CRS ({crs_name(crs_wkt)}) is wrong.",
            f"pixels over {COARSEST_M * 100:.0f} cm, too coarse to show cars",
        )
    if (size_m := min(across_m, down_m)) < FINEST_M:
        raise SourceError(
            f"{name} has pixels of {size_m * 1000:.2g} mm on the ground, finer than any survey. "
            f"Check that its CRS ({crs_name(crs_wkt)}) is the right one."
        )
    return across_m, down_m


def read_header(entry: Entry, hints: Hints, spare: Settings | None = None) -> Asset:
    """Describe a file, on a `GdalThread`. With `spare` settings, more threads look for a remote one's sidecars."""
    if kind := CLOSED_FORMATS.get(entry.suffix):
        raise SourceError(
            f"{entry.name} is {kind}, which needs a proprietary decoder. Convert it with a GDAL that has one, "
            f"such as QGIS's on Windows: gdal_translate -of COG -co COMPRESS=JPEG in{entry.suffix} out.tif"
        )
    if not entry.is_expected:
        _check_is_raster(entry)
    for pause_s in _REMOTE_PAUSES_S if remote.is_remote(entry.path) else (0,):
        time.sleep(pause_s)
        calls.sign_of_life()
        try:
            if remote.is_remote(entry.path) and (asset := _read_alone(entry, hints, spare)):
                return asset
            with _fetched(entry.path), rasterio.DatasetReader(entry.path) as dataset:
                return _describe(entry, dataset, hints)
        except (*calls.READ_ERRORS, ValueError) as error:
            why = calls.cause(error)
    if entry.suffix == ".gpkg" and capi.is_vector(entry.path):
        raise NotImageryError(f"{entry.name} holds vector layers, not imagery. Give the orthophotos instead.")
    raise UnreadableError(f"{entry.name} could not be opened as imagery: {why}. Check the file, or fetch it again.")


def _read_alone(entry: Entry, hints: Hints, spare: Settings | None) -> Asset | None:
    """Describe a remote GeoTIFF that places itself, unless a sidecar would change what is read.

    Its header stays in GDAL's cache, for the reader.
    """
    if entry.suffix not in (".tif", ".tiff") or archives.outermost(entry.path) != entry.path:
        return None
    remote.forget(entry.path)
    # A signed URL is good for one file only, and a catalogue lists all that belongs to an item.
    suffixes = [".aux.xml", ".msk"] if "?" not in entry.path and not entry.listed else []
    looks: list[Callable[[], bool]] = [partial(capi.is_file, entry.path + each) for each in suffixes]
    looks = [calls.meanwhile(look, spare).result for look in looks] if spare else looks
    with capi.thread_options(remote.NO_SIDECARS):
        capi.prefetch_header(entry.path)
        with rasterio.DatasetReader(entry.path) as dataset:
            if not dataset.crs or dataset.transform.is_identity or not is_on_earth(dataset.crs.to_wkt()):
                return None
            is_fine = max(dataset.res) * nominal_unit_m(dataset.crs.to_wkt()) < hints.gsd_m
            if suffixes and is_fine and not dataset.overviews(1):
                looks.append(partial(capi.is_file, entry.path + ".ovr"))
            return None if any(look() for look in looks) else replace(_describe(entry, dataset, hints), is_alone=True)


def _check_is_raster(entry: Entry) -> None:
    """Ask GDAL about a file that was found in a folder, and whose name says nothing."""
    driver = capi.identify(entry.path)
    if driver in _SERVICES:
        raise NotImageryError(f"{entry.name} describes a web service. Name it to scan that.", "points to a server")
    if not driver:
        is_archive = archives.kind_of(entry.name) in ("7z", "rar")
        raise NotImageryError(f"{entry.name} is no raster. Give orthophotos.", "unpack it first" * is_archive)


@contextlib.contextmanager
def _fetched(path: str) -> Iterator[None]:
    """Have a remote header in GDAL's cache. rasterio would wait for it holding the GIL, where Ctrl-C cannot reach."""
    if not remote.is_remote(path):
        yield
        return
    remote.forget(path)
    try:
        capi.prefetch_header(path)
        yield
    finally:
        remote.forget(path)


def _describe(entry: Entry, dataset: rasterio.DatasetReader, hints: Hints) -> Asset:
    name, (height, width) = entry.name, dataset.shape
    if not dataset.count:
        raise SourceError(f"{name} holds several rasters. Name the one to scan: {', '.join(dataset.subdatasets[:5])}")
    _check_size(entry, dataset)
    files, notes = [] if dataset.driver == "VRT" else dataset.files, list[str]()
    transform = _transform(entry, dataset, hints, files)
    crs_wkt = _crs(entry, dataset, transform, hints, files, notes)
    pixel_m = true_pixel_m(name, crs_wkt, transform, height, width)
    listed = entry.listed
    roles = hints.roles or (listed.roles if listed and len(listed.roles or ()) == dataset.count else None)
    bands = _bands(name, dataset, roles)
    dtype = dataset.dtypes[bands.shown[0] - 1]
    if dtype.startswith("complex"):
        raise NotImageryError(f"{name} holds complex numbers, as radar does. Give optical imagery.", "not optical")
    if dataset.driver in ("GTiff", "NITF") and len(pages := dataset.subdatasets) > 1:
        notes.append(f"only the first of its images is scanned. Name the others, as in {pages[1]}")
    overview, reduction, height, width = _level(entry.path, dataset, max(pixel_m), hints)
    transform @= Affine.scale(dataset.width / width, dataset.height / height)
    flags, is_virtual = dataset.mask_flag_enums[0], dataset.driver in VIRTUAL_DRIVERS
    copyright_ = (dataset.get_tag_item("TIFFTAG_COPYRIGHT") or "").strip()
    asset = Asset(
        name=name,
        origin=entry.path,
        crs_wkt=crs_wkt,
        transform=transform,
        height=height,
        width=width,
        dtype=dtype,
        bands=bands,
        pixel_m=pixel_m,
        nodata=dataset.nodata,
        has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        overview=overview,
        reduction=reduction,
        full_shape=dataset.shape,
        is_jpeg_tiff=_is_jpeg_tiff(dataset),
        is_wavelet=dataset.driver.startswith("JP2") and not any(file.lower().endswith(".ovr") for file in files),
        striped=dataset.block_shapes[0][1] == dataset.width,
        bytes_per_px=dataset.count * np.dtype(dtype).itemsize,
        parts=tuple(map(Part, dict.fromkeys(files or [entry.path]))),
        says_heights=_says_heights(name, dataset),
        notes=tuple(notes),
        bundle=dataset.get_tag_item(BUNDLE_TAG),
        date=(listed and listed.date) or _date_taken(dataset),
        attribution=tuple(dict.fromkeys(filter(None, [*(listed.attribution if listed else ()), copyright_]))),
        is_listed=listed is not None,
    )
    return replace(asset, parts=(*asset.parts, *_member_parts(entry.path, overview))) if is_virtual else asset


def _transform(entry: Entry, dataset: rasterio.DatasetReader, hints: Hints, files: list[str]) -> Affine:
    """Return the file's own geotransform, or else its world file's, which is then added to `files`."""
    suffixes = world_suffixes(entry.path)
    world = next((file for file in files[1:] if file.lower().endswith(tuple(suffixes))), None)
    if not world and not dataset.transform.is_identity:
        return dataset.transform
    if world := world or hints.sidecars.find(entry.path, suffixes):
        files.append(world)
        return read_world_file(world)
    if dataset.gcps[0] or dataset.rpcs:
        raise NotImageryError(
            f"{entry.name} is placed only by control points. Rectify it first, with gdalwarp.", "not rectified"
        )
    is_from_camera = any(dataset.get_tag_item("EXIF_Model", domain) for domain in ("", "EXIF"))
    raise NotPlacedError(entry.name, dataset.width, is_from_camera=is_from_camera)


def _crs(
    entry: Entry, dataset: rasterio.DatasetReader, transform: Affine, hints: Hints, files: list[str], notes: list[str]
) -> str:
    """Return the file's own CRS, or else the user's, or else its .prj's. A local CRS yields to either."""
    own = dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else None
    if own and is_on_earth(own):
        if hints.crs_wkt and not same_crs(own, hints.crs_wkt):
            notes.append(f"its own CRS, {crs_name(own)}, is used, since --crs is for files that have none")
        return own
    if prj := hints.sidecars.find(entry.path, [".prj"]):
        files.append(prj)
        if not hints.crs_wkt:
            return read_prj(prj)
        with contextlib.suppress(UnreadableError):
            if not same_crs(stated := read_prj(prj), hints.crs_wkt):
                notes.append(f"--crs {crs_name(hints.crs_wkt)} is used, but its .prj says {crs_name(stated)}")
    if crs_wkt := hints.crs_wkt or own:
        return crs_wkt
    message = f"{entry.name} has coordinates but no CRS. Give it with --crs, as in --crs EPSG:25832."
    is_companion = abs(transform.a) > _COARSE_IN_ANY_UNIT or _says_heights(entry.name, dataset)
    raise NotImageryError(message, "no CRS") if is_companion else SourceError(message)


def _date_taken(dataset: rasterio.DatasetReader) -> str | None:
    """Return the most exact date among the acquisition tags."""
    with contextlib.suppress(UnicodeError):  # a tag in another encoding costs only the date
        tags = dataset.tags() | dataset.tags(ns="IMAGERY")
        # A time of day alone, such as 2015, would pass for a year.
        texts = [
            text for key, text in tags.items() if _TAKEN.fullmatch(key) and (text[6:] or "time" not in key.lower())
        ]
        dates = [date for text in texts if (date := read_date(text)) and not date.startswith(_UNSET_CLOCK)]
        return max(dates, key=len, default=None)
    return None


def _says_heights(name: str, dataset: rasterio.DatasetReader) -> bool:
    if dataset.count > 1 or dataset.dtypes[0] == "uint8":
        return False
    words = f"{Path(name).name} {dataset.descriptions[0]}"
    return bool(_HEIGHTS.search(words)) or (dataset.units[0] or "").lower() in _LENGTHS


def _level(path: str, dataset: rasterio.DatasetReader, pixel_m: float, hints: Hints) -> _Level:
    """Return the coarsest overview that serves, or else the file's own pixels.

    JPEG tiles are also reduced as they are decoded, but only as far as the working pixel size, since more saves little.
    """
    levels = [_Level(None, 1, *dataset.shape)]
    # The overviews of a plain JPEG are only the decoder's shortcuts, and those of a palette cannot be averages.
    if pixel_m * 2 > hints.coarsest_m * SLACK or dataset.driver == "JPEG" or _has_palette(dataset):
        return levels[0]
    factors = list(enumerate(dataset.overviews(1)))
    for number, factor in sorted(factors, key=lambda each: -each[1]):
        if 1 < factor <= hints.coarsest_m * SLACK / pixel_m:
            with capi.Dataset(path, number) as view:
                shape = view.height, view.width
            if all(abs(full / factor - side) < 1 for full, side in zip(dataset.shape, shape, strict=True)):
                levels.append(_Level(number, factor, *shape))
                break
    if _is_jpeg_tiff(dataset) and (most := min(hints.gsd_m * _NEARLY, hints.coarsest_m * SLACK) / pixel_m) >= 2:
        factor = 2 ** math.floor(math.log2(most))
        levels.append(_Level(None, factor, math.ceil(dataset.height / factor), math.ceil(dataset.width / factor)))
    return max(levels, key=lambda level: level.reduction)


def _has_palette(dataset: rasterio.DatasetReader) -> bool:
    return dataset.colorinterp[0] == ColorInterp.palette


def _is_jpeg_tiff(dataset: rasterio.DatasetReader) -> bool:
    """Tell whether a file is stored as JPEG tiles or strips. A part of one that GDAL names, such as a page, is not."""
    compression = dataset.get_tag_item("COMPRESSION", "IMAGE_STRUCTURE") or ""
    return dataset.driver == "GTiff" and compression.endswith("JPEG") and not dataset.name.startswith("GTIFF_")


def _member_parts(
    path: str, overview: int | None, window: Window | None = None, above: tuple[str, ...] = ()
) -> list[Part]:
    """Return the files behind a virtual raster. Those of a nested one get its window."""
    with capi.Dataset(path, overview) as dataset:
        members = list_members(dataset)
    parts = [Part(path + suffix) for suffix in (".ovr", ".msk") if os.path.exists(path + suffix)]  # noqa: PTH110
    for member in members:
        calls.sign_of_life()
        parts.append(Part(member.path, window or member.window))
        is_virtual = re.search(r"^GTI:|\.(vrt|gti|gti\.gpkg|gti\.fgb)$", member.path.partition("?")[0], re.IGNORECASE)
        if is_virtual and member.path not in above and len(above) < MAX_NESTING:
            with contextlib.suppress(capi.GdalError):  # its ground fails when it is read
                parts += _member_parts(member.path, None, window or member.window, (*above, path))
    return parts


def _check_size(entry: Entry, dataset: rasterio.DatasetReader) -> None:
    pixels = dataset.width * dataset.height
    absurd = max(dataset.shape) > _MAX_SIDE_PX or math.prod(dataset.block_shapes[0]) * dataset.count > _MAX_BLOCK_BYTES
    stored = archives.outermost(entry.path)
    if pixels > 4e9 and dataset.driver not in (*VIRTUAL_DRIVERS, *_SERVICES) and os.path.isfile(stored):  # noqa: PTH113
        absurd |= pixels > 2000 * Path(stored).stat().st_size  # past what any compression achieves
    if absurd:
        raise UnreadableError(
            f"{entry.name} claims {dataset.width:,} × {dataset.height:,} pixels, which cannot be right. "
            "Its header is probably damaged: fetch the file again."
        )


def _bands(name: str, dataset: rasterio.DatasetReader, roles: Sequence[str] | None) -> Bands:
    tags = dataset.colorinterp
    if tags[0] != ColorInterp.palette:
        return choose_bands(name, [tag.name for tag in tags], dataset.descriptions, roles)
    try:
        colours = dataset.colormap(1)
    except ValueError:
        raise NotImageryError(
            f"{name} is marked as having a palette, but has none. Export it again, as RGB.", "its palette is missing"
        ) from None
    return Bands((1,), "palette", palette=bytes(value for index in sorted(colours) for value in colours[index]))
