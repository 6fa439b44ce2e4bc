"""Puts a user's layer on the ground of a survey, and notices one that misses it by mistake."""

import itertools
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely
from pyproj.exceptions import ProjError

from tilecar.core.crs import crs_name, crs_of, nominal_unit_m, same_crs, transformer
from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.files.vectors.read import is_drawn, moved, own_crs, warn_of_blanks

_USUAL_CRS = ("EPSG:4326", "EPSG:3857")
"""Besides the survey's own, what the coordinates of a layer with the wrong CRS are most likely in."""


@dataclass(frozen=True)
class Placed:
    """A layer's shapes, row for row."""

    near: np.ndarray
    """What lies around the survey, in the survey's CRS."""
    far: np.ndarray
    """The rest, in the layer's own CRS, or None."""


def place(frame: gpd.GeoDataFrame, name: str, crs_wkt: str, bounds: Bounds, margin_m: float) -> Placed:
    """Split a layer at `margin_m` around a survey's `bounds`.

    The cut is made in the layer's own CRS, since the far end of a country may not exist in the survey's.
    """
    own_wkt = own_crs(frame, name)
    whole = np.array(frame.geometry.values)
    near, far = whole.copy(), np.full(len(whole), None)
    grown = shapely.box(*bounds).buffer(margin_m / nominal_unit_m(crs_wkt)).bounds
    if window := _window(grown, crs_wkt, own_wkt):
        shapely.prepare(window)
        west, south, east, north = shapely.bounds(whole).T
        is_within = shapely.intersects_xy(window, west, south) & shapely.intersects_xy(window, east, north)
        is_cut = is_drawn(whole) & ~is_within
        whole[is_cut] = moved(whole[is_cut], own_wkt, own_wkt, name)  # which makes them valid, as a cut needs
        crosses = is_cut & shapely.intersects(window, whole)
        near[is_cut], far[is_cut] = None, whole[is_cut]
        near[crosses] = shapely.intersection(whole[crosses], window)
        far[crosses] = shapely.difference(whole[crosses], window)
    near = moved(near, own_wkt, crs_wkt, name)
    is_lost = shapely.is_missing(near)
    far[is_lost] = whole[is_lost]
    warn_of_blanks(np.where(is_drawn(near), near, far), name)
    if not _reaches(near, shapely.box(*bounds)):
        _refuse_if_misplaced(whole, own_wkt, name, crs_wkt, bounds)
    return Placed(near, far)


def _window(bounds: Bounds, crs_wkt: str, other_wkt: str) -> shapely.Geometry | None:
    """Return the surroundings of `bounds` in another CRS, or None if they do not exist there."""
    try:
        ends = bounds if same_crs(crs_wkt, other_wkt) else transformer(crs_wkt, other_wkt).transform_bounds(*bounds)
    except ProjError:
        return None
    if not np.isfinite(ends).all():
        return None
    west, south, east, north = ends
    if not (other := crs_of(other_wkt)).is_geographic:
        return shapely.box(*ends) if west < east else None
    # Longitudes repeat: the window may cross 180°, and a layer may count from 0° to 360°.
    turn = 2 * np.pi / other.axis_info[0].unit_conversion_factor
    turns = np.array([-turn, 0, turn])
    return shapely.union_all(shapely.box(west + turns, south, east + turn * (east < west) + turns, north))


def _reaches(shapes: np.ndarray, window: shapely.Geometry) -> bool:
    shapely.prepare(window)
    return bool(shapely.intersects(window, shapes).any())


def _refuse_if_misplaced(shapes: np.ndarray, own_wkt: str, name: str, crs_wkt: str, bounds: Bounds) -> None:
    """Refuse a layer that misses the survey, but would hit it with its axes swapped or in another CRS.

    That is no coincidence. Any other layer may truly lie elsewhere.
    """
    for wkt, is_swapped in itertools.product((own_wkt, crs_wkt, *_USUAL_CRS), (False, True)):
        is_own = same_crs(wkt, own_wkt)
        window = _window(bounds, crs_wkt, wkt)
        if window is None or (is_own and not is_swapped):
            continue
        if is_swapped:
            window = shapely.transform(window, np.fliplr)
        if not _reaches(shapes, window):
            continue
        causes = ["its x and y are swapped"] * is_swapped + [
            f"its coordinates are in {crs_name(wkt)}, and not in {crs_name(own_wkt)} as it says"
        ] * (not is_own)
        remedies = ["run Swap X and Y Coordinates"] * is_swapped + ["assign that CRS"] * (not is_own)
        raise VectorError(
            f"{name} misses the surveyed ground, evidently because {' and '.join(causes)}. "
            f"In QGIS, {' and '.join(remedies)}, and save it again."
        )
