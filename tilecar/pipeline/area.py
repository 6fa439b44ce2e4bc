"""`--aoi` and `--exclude`, as a web service needs them: before its CRS and its bounds are known."""

from functools import partial

import numpy as np

from tilecar.core.errors import VectorError
from tilecar.core.polygons import polygons_of
from tilecar.files.vectors.outlines import as_areas
from tilecar.files.vectors.read import geometries_in, own_crs, read_vector
from tilecar.files.vectors.region import Areas, read_polygons
from tilecar.imagery.services.area import Area


def area_of(aoi: Areas | None, exclude: Areas | None) -> Area:
    """Return the ground that is worth fetching."""
    return Area(
        None if aoi is None else partial(_whole, aoi), None if exclude is None else partial(read_polygons, exclude)
    )


def _whole(areas: Areas) -> tuple[np.ndarray, str]:
    frame, name = read_vector(areas, with_columns=False)
    frame = as_areas(frame, name)
    crs_wkt = own_crs(frame, name)
    if not len(polygons := polygons_of(geometries_in(frame, crs_wkt, name))):
        raise VectorError(f"{name} holds no polygons. Give areas; QGIS's Buffer tool makes them from lines and points.")
    return polygons, crs_wkt
