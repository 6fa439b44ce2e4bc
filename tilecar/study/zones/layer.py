"""A user's layer of zones: its shapes in metres, its capacities, and its grouping into rows."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import jacobian
from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.core.polygons import polygons_of, unions
from tilecar.files.vectors.columns import as_text, is_compound
from tilecar.files.vectors.outlines import as_areas
from tilecar.files.vectors.placement import place
from tilecar.files.vectors.read import geometries_in, is_drawn, read_vector, with_shapes
from tilecar.files.vectors.region import Areas

_MARGIN_M = 200_000
"""This far around the survey its metric CRS measures zones well. What lies beyond is measured where it is."""
_DIGITS = 6
"""Coordinates are rounded to micrometres, as cars are, so that a car placed on a border is exactly on it."""


@dataclass(frozen=True)
class ZoneLayer:
    """One entry for each feature."""

    frame: gpd.GeoDataFrame
    name: str
    shapes: np.ndarray
    """In metres, as far as they lie around the survey."""
    far_m2: np.ndarray
    """The ground of the rest."""
    distance_m: float | None
    """Set for lines and points."""

    @classmethod
    def read(
        cls,
        zones: Areas,
        distance_m: float | None,
        metric_wkt: str,
        bounds: Bounds,
        usual_distance_m: float | None = None,
    ) -> "ZoneLayer":
        """Read areas, or with `distance_m` lines and points, for a survey within `bounds`."""
        frame, name = read_vector(zones)
        if not distance_m:
            closed = as_areas(frame, name)
            if usual_distance_m and _are_thin(frame.geometry.values) and not _are_areas(closed.geometry.values):
                distance_m = usual_distance_m  # streets, of which a few may be rings
            else:
                frame = closed
        _check_kinds(frame.geometry.values, distance_m, name)
        placed = place(frame, name, metric_wkt, bounds, _MARGIN_M)
        shapes = placed.near
        if not distance_m:
            shapes = _areas_alone(shapes)
            frame = with_shapes(frame, _areas_alone(frame.geometry.values))
        far_m2 = _ground_m2(placed.far, frame.crs.to_wkt(), distance_m)
        return cls(frame, name, shapely.transform(shapes, lambda xy: xy.round(_DIGITS)), far_m2, distance_m)

    def column(self, wanted: str) -> str:
        """Return the name of a column, which the user may have typed in another case."""
        columns = [column for column in self.frame.columns if column != self.frame.geometry.name]
        alike = [column for column in columns if str(column).strip().lower() == wanted.strip().lower()]
        if wanted not in columns and len(alike) != 1:
            choice = f"Choose one of: {', '.join(map(str, columns))}" if columns else "It has only shapes"
            raise VectorError(f"{self.name} has no column {wanted!r}. {choice}.")
        return wanted if wanted in columns else alike[0]

    def capacity(self, column: str) -> np.ndarray:
        """Return each feature's number of spaces, or NaN for an empty cell."""
        cells = self.frame[column]
        text = as_text(cells).str.strip().replace("", pd.NA)
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
        is_bad = text.notna().to_numpy() & ~((numbers >= 0) & (numbers < np.inf))
        if cells.dtype.kind not in "iuf":  # as text, 1.200 is twelve hundred in half the world
            is_bad |= text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").to_numpy(bool, na_value=False)
        if is_bad.any():
            row = int(is_bad.argmax())
            raise VectorError(
                f"{self.name}: feature {row + 1} has {text.iloc[row]!r} in {column!r}, which is not plainly a number "
                "of spaces. Use digits alone, or leave it empty."
            )
        return numbers

    def grouped(self, by: str) -> tuple[gpd.GeoDataFrame, np.ndarray]:
        """Return a row for each value of a column, with the columns that never vary within one, and each one's row."""
        frame = self.frame
        if (holds_several := frame[by].map(is_compound).to_numpy(bool)).any():
            raise VectorError(
                f"{self.name}: feature {holds_several.argmax() + 1} has a list or JSON object in {by!r}, so it does "
                "not belong to one group. Give --by a column with one value for each zone."
            )
        key = as_text(frame[by]).str.strip().str.normalize("NFC").fillna("")  # an accent can be typed in two ways
        row_of = pd.factorize(key)[0]
        table = pd.DataFrame(frame.drop(columns=frame.geometry.name))
        kept = [
            name
            for name, cells in table.items()
            if name == by or as_text(cells).groupby(row_of).nunique(dropna=False).max() == 1
        ]
        first = table.loc[np.unique(row_of, return_index=True)[1], kept].reset_index(drop=True)
        shapes = unions(geometries_in(frame, frame.crs.to_wkt(), self.name), row_of)
        return gpd.GeoDataFrame(first, geometry=shapes, crs=frame.crs), row_of


def _are_thin(shapes: np.ndarray) -> bool:
    return bool((shapely.get_dimensions(shapes[is_drawn(shapes)]) < 2).all())


def _are_areas(shapes: np.ndarray) -> bool:
    return bool((shapely.get_dimensions(shapes[is_drawn(shapes)]) == 2).all())


def _check_kinds(shapes: np.ndarray, distance_m: float | None, name: str) -> None:
    """Refuse anything but areas without a distance, or lines and points with one."""
    is_there = is_drawn(shapes)
    is_area = is_there & (shapely.get_dimensions(shapes) == 2)
    is_thin = is_there & ~is_area
    if not is_there.any():
        raise VectorError(f"{name} holds no shapes. Give polygons, or lines with --distance.")
    if is_area.any() and is_thin.any():
        raise VectorError(
            f"{name} mixes areas with points or open lines, first feature {is_thin.argmax() + 1}. Close or delete "
            "those, or give lines alone with --distance."
        )
    if is_area.any() and distance_m:
        raise VectorError(f"{name} holds polygons, and --distance is for lines. Leave it out.")
    if is_thin.any() and not distance_m:
        raise VectorError(
            f"{name} holds points or open lines. Say how far from them cars stand, as in --distance 8. If the lines "
            "are the edges of areas, join them with QGIS's Polygonize."
        )


def _areas_alone(shapes: np.ndarray) -> np.ndarray:
    """Take the lines and points out of collections that also hold areas."""
    shapes = np.array(shapes, object)
    for i in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        shapes[i] = shapely.union_all(polygons_of(shapely.make_valid(polygons_of(shapes[i]))))
    return shapes


def _ground_m2(shapes: np.ndarray, crs_wkt: str, distance_m: float | None) -> np.ndarray:
    """Return the true area of polygons, or roughly that within `distance_m` of lines, in their own CRS."""
    areas, is_there = np.zeros(len(shapes)), is_drawn(shapes)
    if not is_there.any():
        return areas
    shapes = shapes[is_there]
    x, y = shapely.get_coordinates(shapely.centroid(shapes)).T
    unit_m2 = np.nan_to_num(np.abs(np.linalg.det(jacobian(crs_wkt, x, y))))
    if distance_m:
        areas[is_there] = 2 * distance_m * shapely.length(shapes) * np.sqrt(unit_m2) + np.pi * distance_m**2
    else:
        areas[is_there] = shapely.area(shapes) * unit_m2
    return areas
