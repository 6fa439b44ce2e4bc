"""Closed lines, which is how CAD draws areas, as polygons."""

from functools import reduce

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.crs import nominal_unit_m
from tilecar.core.polygons import polygons_of
from tilecar.files.vectors.read import is_drawn, own_crs, with_shapes

_GAP_M = 0.05
"""Ends this near to each other were meant to meet. It is less than a pixel of most orthophotos."""


def as_areas(frame: gpd.GeoDataFrame, name: str) -> gpd.GeoDataFrame:
    """Return a layer in which each feature that consists of closed lines is the area inside them."""
    shapes = np.array(frame.geometry.values)
    is_line = (shapely.get_dimensions(shapes) == 1) & is_drawn(shapes)
    if not is_line.any():
        return frame
    gap = _GAP_M / nominal_unit_m(own_crs(frame, name))
    shapes[is_line] = [_enclosed(lines, gap) or lines for lines in shapes[is_line]]
    return with_shapes(frame, shapes)


def _enclosed(lines: shapely.Geometry, gap: float) -> shapely.Geometry | None:
    """Return what lines enclose, or None if one of them is open. A ring inside a ring is a hole."""
    insides = []
    for line in shapely.get_parts(shapely.line_merge(lines)):
        xy = shapely.get_coordinates(line)
        if len(xy) < 4 or np.hypot(*(xy[0] - xy[-1])) > gap:  # a triangle has four points, its first one twice
            return None
        insides.append(shapely.make_valid(shapely.Polygon(xy), method="structure", keep_collapsed=False))
    parts = polygons_of(reduce(shapely.symmetric_difference, insides, shapely.Polygon()))
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(list(parts))
