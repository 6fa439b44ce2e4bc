"""The imagery behind a scan, opened again as the scan read it."""

from dataclasses import replace

import numpy as np

from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds, GeoBox
from tilecar.core.image import Image
from tilecar.core.polygons import polygons_of, touched
from tilecar.core.urls import is_url
from tilecar.files.metadata import ScanMetadata
from tilecar.files.scan import Scan
from tilecar.files.vectors.read import moved
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.imagery.prepare import Imagery, prepare
from tilecar.imagery.services.area import CONTEXT_M, Area

_CONTEXT_M = CONTEXT_M - 0.25
"""A little less than the scan fetched around its ground, so that rounding asks for no further tile."""


def _prepare(scanned: ScanMetadata, source: Source, area: Area, gsd_m: float | None = None) -> Imagery:
    settings, scanned_m = scanned.settings, scanned.grid.pixel_m
    options = ImageryOptions.parse(settings.bands, settings.crs, allow_overlap=True, layer=settings.layer)
    options = replace(options, area=area, scanned_gsd_m=scanned_m)
    return prepare(source, options, gsd_m or scanned_m).stretched(scanned.stretch)


def local_files(scan: Scan) -> list[str]:
    """Return the local files that a scan was made from, such as the members of a VRT."""
    sources = [each for each in scan.metadata.sources if not is_url(each)]
    return (
        sources
        + _prepare(
            scan.metadata, sources, Area(lambda: (scan.ground("scanned", scan.crs_wkt), scan.crs_wkt))
        ).catalog.inputs
    )


def imagery_of(scan: Scan, source: Source | None) -> Imagery:
    """Open a scan's imagery. `source` says where it is, if not where the scan found it."""
    return reopen_imagery(scan.metadata, source, scan.ground("scanned", scan.crs_wkt), scan.crs_wkt, scan.name)


def reopen_imagery(
    scanned: ScanMetadata,
    source: Source | None,
    ground: np.ndarray,
    ground_wkt: str,
    name: str,
    gsd_m: float | None = None,
) -> Imagery:
    """Open the imagery behind the result called `name`, to read the polygons of `ground`.

    `gsd_m` is by default the scan's. A service gives the tiles that the scan fetched, from the cache.
    """
    area = Area(lambda: (polygons_of(ground), ground_wkt), context_m=_CONTEXT_M)
    imagery = _prepare(scanned, scanned.sources if source is None else source, area, gsd_m)
    catalog = imagery.catalog
    if catalog.blockers:
        raise SourceError(f"The imagery of {name} is not at hand: {catalog.blockers[0]} Say where it is with --source.")
    if not touched(catalog.footprints, moved(ground, ground_wkt, catalog.crs_wkt, name)).any():
        raise SourceError(
            f"{catalog.assets[0].name} shows none of the ground of {name}. Give its imagery with --source."
        )
    return imagery


def cut(imagery: Imagery, bounds: Bounds, margin_m: float) -> tuple[Image, GeoBox]:
    """Return the image over `bounds`, which are in the imagery's CRS, and a margin."""
    geobox = imagery.grid(round(margin_m / imagery.gsd_m)).geobox(bounds)
    reading = imagery.mosaic.read(geobox)
    if reading.failures and not reading.image.mask.any():
        raise SourceError(f"{reading.failures[0].why} Say where sound imagery is with --source.")
    return reading.image, geobox
