"""The imagery behind a scan, opened again as the scan read it."""

from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds, GeoBox
from tilecar.core.image import Image
from tilecar.core.polygons import touched
from tilecar.core.urls import is_url
from tilecar.files.scan import Scan
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.imagery.prepare import Imagery, prepare


def _prepare(scan: Scan, source: Source) -> Imagery:
    settings = scan.metadata.settings
    options = ImageryOptions.parse(settings.bands, settings.crs, allow_overlap=True)
    return prepare(source, options, scan.metadata.grid.pixel_m).stretched(scan.metadata.stretch)


def local_files(scan: Scan) -> list[str]:
    """Return the local files that a scan was made from, such as the members of a VRT."""
    sources = [each for each in scan.metadata.sources if not is_url(each)]
    return sources + _prepare(scan, sources).catalog.inputs


def imagery_of(scan: Scan, source: Source | None) -> Imagery:
    """Open a scan's imagery. `source` says where it is, if not where the scan found it."""
    imagery = _prepare(scan, scan.metadata.sources if source is None else source)
    catalog = imagery.catalog
    if catalog.blockers:
        raise SourceError(
            f"The imagery of {scan.name} is not at hand: {catalog.blockers[0]} Say where it is with --source."
        )
    if not touched(catalog.footprints, scan.ground("scanned", catalog.crs_wkt)).any():
        raise SourceError(
            f"{catalog.assets[0].name} shows none of the ground of {scan.name}. Give its imagery with --source."
        )
    return imagery


def cut(imagery: Imagery, bounds: Bounds, margin_m: float) -> tuple[Image, GeoBox]:
    """Return the image over `bounds`, which are in the imagery's CRS, and a margin."""
    geobox = imagery.grid(round(margin_m / imagery.gsd_m)).geobox(bounds)
    reading = imagery.mosaic.read(geobox)
    if reading.failures and not reading.image.mask.any():
        raise SourceError(f"{reading.failures[0].why} Replace the file, or say where a good one is with --source.")
    return reading.image, geobox
