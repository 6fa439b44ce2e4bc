"""The ground from which a sample was drawn. It cannot speak for any other."""

import numpy as np
import shapely

from tilecar.core.crs import reproject
from tilecar.core.polygons import polygons_of, shared_area, squares, subdivide, touched
from tilecar.files.labels import metadata_of
from tilecar.files.vectors.read import FilePath

_PRECISION_M = 0.05
_LEAST_CELL_M2 = 1


def cells_of(ground: np.ndarray, size_m: float) -> np.ndarray:
    """Return the squares among which plots are drawn."""
    cells = squares(ground, size_m)
    return cells[shared_area(cells, ground) > _LEAST_CELL_M2]


def ground_item(ground: np.ndarray, metric_wkt: str) -> dict[str, str]:
    """Return the metadata item in which a sample records its ground."""
    outline = shapely.multipolygons(shapely.simplify(ground, _PRECISION_M))
    return {"crs": metric_wkt, "wkt": shapely.to_wkt(outline, rounding_precision=2)}


def recorded_ground(path: FilePath, metric_wkt: str) -> np.ndarray | None:
    """Return the polygons that a sample has recorded. The item is optional, and is lost when layers are exported."""
    if not (item := metadata_of(path).sampled_ground):
        return None
    polygons = reproject(polygons_of(shapely.from_wkt(item["wkt"])), item["crs"], metric_wkt)
    return polygons_of(shapely.make_valid(polygons))


def inferred_ground(plots: np.ndarray, weight: np.ndarray, size_m: float, scanned: np.ndarray) -> np.ndarray:
    """Work out which of the `scanned` ground a sample was drawn from, by its plots alone.

    The weights add up to the number of cells in the draw. Those cells lie among and around the plots.
    """
    pieces = subdivide(scanned)
    cells, is_on = cells_of(pieces, size_m), shared_area(plots, pieces) > _LEAST_CELL_M2
    # How many of the cells lie off this scan is only estimated, so it gets two standard errors of leeway.
    leeway = 2 * np.sqrt(np.sum((weight * (weight - 1))[~is_on]))
    count = round(weight[is_on].sum() + leeway)
    if len(cells) > count:
        distance_m = shapely.distance(shapely.centroid(cells), shapely.convex_hull(shapely.geometrycollections(plots)))
        if (distance_m == 0).sum() > count:  # the ground had holes or several parts, and where is not known
            return plots
        cells = cells[np.argsort(distance_m, kind="stable")[:count]]
    # A plot that is less than its square shows where the ground ended.
    is_drawn = touched(shapely.buffer(cells, _PRECISION_M, join_style="mitre"), plots, "covered_by")
    return np.concatenate([cells[~is_drawn], plots])
