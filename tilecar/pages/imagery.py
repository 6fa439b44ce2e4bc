"""The imagery behind a result."""

import numpy as np

from tilecar.core.crs import reproject
from tilecar.core.errors import SourceError
from tilecar.core.polygons import touched
from tilecar.files.metadata import ScanMetadata
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.imagery.prepare import Imagery, prepare


def reopen_imagery(
    scanned: ScanMetadata,
    source: Source | None,
    ground: np.ndarray,
    ground_wkt: str,
    name: str,
    gsd_m: float | None = None,
) -> Imagery:
    """Open the imagery over some `ground`. `source` says where it is, if not where the scan found it."""
    options = ImageryOptions.parse(scanned.settings.bands, scanned.settings.crs, allow_overlap=True)
    imagery = prepare(scanned.sources if source is None else source, options, gsd_m or scanned.grid.pixel_m).stretched(
        scanned.stretch
    )
    catalog = imagery.catalog
    if catalog.blockers:
        raise SourceError(f"The imagery of {name} is not at hand: {catalog.blockers[0]} Say where it is with --source.")
    if not touched(catalog.footprints, reproject(ground, ground_wkt, catalog.crs_wkt)).any():
        raise SourceError(
            f"{catalog.assets[0].name} shows none of the ground of {name}. Give its imagery with --source."
        )
    return imagery
