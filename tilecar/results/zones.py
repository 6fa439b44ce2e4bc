"""The user's zones: which cars belong to each, and how much of each was observed."""

import logging
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import SettingError, VectorError
from tilecar.results.observed import Observed
from tilecar.results.polygons import dissolve, polygons_of, shared_area, shared_pieces, squares, subdivide
from tilecar.results.region import Areas
from tilecar.results.vectors import geometries_in, read_vector

log = logging.getLogger(__name__)

MAX_SQUARES = 5_000_000
_UNSEEN = 1e-6
"""An observed share below this is a rounding error at an edge."""


@dataclass(frozen=True)
class Zoning:
    """How the user asks for zones."""

    zones: Areas | None = None
    grid_m: float | None = None
    distance_m: float | None = None
    by: str | None = None
    capacity: str | None = None

    def __post_init__(self) -> None:
        if self.zones is not None and self.grid_m is not None:
            raise SettingError("Give either --zones or --grid, not both.")
        if self.zones is None and (self.distance_m is not None or self.by or self.capacity):
            raise SettingError("--distance, --by and --capacity describe the file given with --zones. Give that too.")
        for name, value in (("--grid", self.grid_m), ("--distance", self.distance_m)):
            if value is not None and not 0 < value < np.inf:
                raise SettingError(f"{name} {value}: give a number of metres above 0.")


@dataclass(frozen=True)
class Zones:
    """Shapes, each of which belongs to one row of the result. With `--by`, a row has several."""

    rows: gpd.GeoDataFrame
    """The user's columns and geometry."""
    row_of: np.ndarray
    shapes: np.ndarray
    """In metres: polygons, or lines if `distance_m` is set."""
    distance_m: float | None
    capacity: np.ndarray | None
    """Of each shape; NaN where it is not known."""
    observed: Observed

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of the shapes into the rows."""
        return np.bincount(self.row_of, values, len(self.rows))

    @cached_property
    def _ground(self) -> np.ndarray:
        return shapely.buffer(self.shapes, self.distance_m, quad_segs=4) if self.distance_m else self.shapes

    @cached_property
    def _shape_areas(self) -> tuple[np.ndarray, np.ndarray]:
        return np.nan_to_num(shapely.area(self._ground)), shared_area(self._ground, self.observed.pieces)

    @cached_property
    def _row_ground(self) -> np.ndarray:
        return _unions(self._ground, self.row_of) if len(self.rows) < len(self.shapes) else self._ground

    @cached_property
    def _row_areas(self) -> tuple[np.ndarray, np.ndarray]:
        if len(self.rows) == len(self.shapes):
            return self._shape_areas
        return shapely.area(self._row_ground), shared_area(self._row_ground, self.observed.pieces)

    @cached_property
    def all_ground(self) -> np.ndarray:
        """The ground of all the zones together, as separate polygons."""
        return dissolve(polygons_of(self._row_ground))

    @property
    def all_observed_m2(self) -> float:
        """What was observed of that."""
        return float(shared_area(subdivide(self.all_ground), self.observed.pieces).sum())

    def overlaps(self, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the polygon and the area in common, for each pair that shares ground."""
        parts, row = shapely.get_parts(self._row_ground, return_index=True)
        part, polygon = shapely.STRtree(polygons).query(parts, "intersects")
        shapely.prepare(parts)
        areas, cut = shapely.area(polygons[polygon]), ~shapely.covers(parts[part], polygons[polygon])
        areas[cut] = shapely.area(shapely.intersection(parts[part[cut]], polygons[polygon[cut]]))
        return row[part[areas > 0]], polygon[areas > 0], areas[areas > 0]

    def areas_in(self, polygons: np.ndarray) -> pd.Series:
        """Return the area of each row that reaches into some polygons, and under -1 that of all rows together."""
        polygons = polygons_of(polygons)
        near = np.unique(self._rows_index.query(polygons, "intersects")[1])
        row, common = shared_pieces(self._row_ground[near], polygons)
        areas = (
            pd.Series([*shapely.area(common), shapely.union_all(common).area], [*near[row], -1]).groupby(level=0).sum()
        )
        return areas[areas > 1]  # a rounding error along a common edge is less

    @cached_property
    def _rows_index(self) -> shapely.STRtree:
        return shapely.STRtree(self._row_ground)

    @cached_property
    def observed_share(self) -> np.ndarray:
        """Of each row."""
        share = np.minimum(self._row_areas[1] / np.maximum(self._row_areas[0], 1e-12), 1)
        return np.where(share < _UNSEEN, 0, share)

    @property
    def observed_m2(self) -> np.ndarray:
        """Of each row."""
        return np.where(self.observed_share > 0, self._row_areas[1], 0)

    @cached_property
    def observed_capacity(self) -> np.ndarray:
        """Of each row: each shape's capacity times its observed share. NaN if none of its shapes has one."""
        assert self.capacity is not None
        whole, seen = self._shape_areas
        spaces = self.total(np.nan_to_num(self.capacity) * np.minimum(seen / np.maximum(whole, 1e-12), 1))
        return np.where(self.total(~np.isnan(self.capacity)) > 0, spaces, np.nan)

    def members(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of a point and a shape, with each point in each row at most once.

        A point goes to the nearest line, or to every polygon that it is inside. On a border, or halfway between
        lines, it goes to the first.
        """
        shape, point = shapely.STRtree(points).query(
            self.shapes, *(("dwithin", self.distance_m) if self.distance_m else ("intersects",))
        )
        if not (is_shared := np.bincount(point, minlength=1)[point] > 1).any():
            return point, shape
        single, (point, shape) = (point[~is_shared], shape[~is_shared]), (point[is_shared], shape[is_shared])
        if self.distance_m:
            rank, is_inside = (
                shapely.distance(points[point], self.shapes[shape]).round(6),
                np.zeros(len(point), bool),
            )
        else:
            shapely.prepare(self.shapes)
            is_inside = shapely.contains(self.shapes[shape], points[point])
            rank = is_inside.astype(float)
        order = np.lexsort((shape, self.observed_share[self.row_of[shape]] == 0, rank, point))
        order = order[is_inside[order] | (np.diff(point[order], prepend=-1) > 0)]
        order = order[np.unique(point[order] * len(self.rows) + self.row_of[shape[order]], return_index=True)[1]]
        return np.concatenate([single[0], point[order]]), np.concatenate([single[1], shape[order]])


def _unions(shapes: np.ndarray, row_of: np.ndarray) -> np.ndarray:
    groups = np.split(shapes[np.argsort(row_of, kind="stable")], np.cumsum(np.bincount(row_of))[:-1])
    return np.array([shapely.union_all(group) for group in groups], object)


def make_zones(zoning: Zoning, observed: Observed, metric_wkt: str, extent: np.ndarray) -> Zones:
    """Read the user's zones, or lay a grid over `extent`. With neither, all the observed ground is one zone."""
    if zoning.zones is not None:
        return _read_zones(zoning, observed, metric_wkt)
    if zoning.grid_m is None:
        shapes = np.array([shapely.union_all(observed.pieces)], object)
    elif shapely.area(shapely.envelope(extent)).sum() > MAX_SQUARES * zoning.grid_m**2:
        raise SettingError(f"--grid {zoning.grid_m:g} gives more than {MAX_SQUARES:,} squares. Choose larger ones.")
    else:
        shapes = squares(extent, zoning.grid_m)
    rows = gpd.GeoDataFrame({"zone": np.arange(len(shapes)) + 1}, geometry=shapes, crs=metric_wkt)
    return Zones(rows, np.arange(len(shapes)), shapes, None, None, observed)


def _read_zones(zoning: Zoning, observed: Observed, metric_wkt: str) -> Zones:
    assert zoning.zones is not None
    frame, name = read_vector(zoning.zones, keep_empty=True)
    frame = frame.reset_index(drop=True)
    shapes = geometries_in(frame, metric_wkt, name)
    kinds = set(shapely.get_dimensions(shapes[shapely.get_num_coordinates(shapes) > 0]).tolist())
    if not kinds:
        raise VectorError(f"{name} holds no shapes. Give polygons, or lines with --distance.")
    if 2 in kinds and len(kinds) > 1:
        raise VectorError(f"{name} mixes polygons with lines or points. Give polygons alone, or lines with --distance.")
    if 2 in kinds and zoning.distance_m:
        raise VectorError(f"{name} holds polygons, and --distance is for lines. Leave it out.")
    if 2 not in kinds and not zoning.distance_m:
        raise VectorError(f"{name} holds lines or points. Say how far from them cars stand, as in --distance 8.")
    if len(blank := np.flatnonzero(shapely.get_num_coordinates(shapes) == 0)):
        log.warning(
            "%s: %d feature(s), first number %d, have no usable shape, so they count as unseen. Draw them again.",
            name,
            len(blank),
            blank[0] + 1,
        )
    for i in (
        np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION) if 2 in kinds else ()
    ):
        shapes[i] = shapely.union_all(polygons_of(shapes[i]))
        frame.loc[i, frame.geometry.name] = shapely.multipolygons(polygons_of(frame.geometry[i]))
    shapes = shapely.transform(shapes, lambda xy: xy.round(6))

    capacity_column = zoning.capacity and _column(frame, zoning.capacity, name)
    capacity = _capacity(frame[capacity_column], name) if capacity_column else None
    rows, row_of = (
        _grouped(frame, _column(frame, zoning.by, name), name) if zoning.by else (frame, np.arange(len(frame)))
    )
    zones = Zones(rows, row_of, shapes, zoning.distance_m, capacity, observed)
    if zoning.by and capacity is not None and capacity_column != _column(frame, zoning.by, name):
        rows[capacity_column] = np.where(
            zones.total(~np.isnan(capacity)) > 0, zones.total(np.nan_to_num(capacity)), np.nan
        )
    if not zones.observed_share.any():
        log.warning("No zone of %s lies on observed ground. Check that its CRS is right.", name)
    return zones


def _column(frame: gpd.GeoDataFrame, wanted: str, name: str) -> str:
    columns = [column for column in frame.columns if column != frame.geometry.name]
    alike = [wanted] if wanted in columns else [c for c in columns if str(c).strip().lower() == wanted.strip().lower()]
    if len(alike) != 1:
        raise VectorError(f"{name} has no column {wanted!r}. Choose one of: {', '.join(map(str, columns))}.")
    return alike[0]


def _capacity(column: pd.Series, name: str) -> np.ndarray:
    text = column.astype("string").str.strip().replace("", pd.NA)
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
    is_bad = text.notna().to_numpy() & ~((numbers >= 0) & (numbers < np.inf))
    if column.dtype.kind not in "iuf":  # as text, 1.200 is twelve hundred in half the world
        is_bad |= text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").to_numpy(bool, na_value=False)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise VectorError(
            f"{name}: feature {row + 1} has {column.iloc[row]!r} in {column.name!r}, which is not plainly a number of "
            "spaces. Use digits alone, or leave it empty."
        )
    return numbers


def _grouped(frame: gpd.GeoDataFrame, by: str, name: str) -> tuple[gpd.GeoDataFrame, np.ndarray]:
    """Return a row for each value of a column, with the columns that never vary within one."""
    row_of = pd.factorize(
        frame[by].map(lambda value: value.strip() if isinstance(value, str) else value), use_na_sentinel=False
    )[0]
    table = pd.DataFrame(frame.drop(columns=frame.geometry.name))
    steady = table.astype("string").groupby(row_of).nunique(dropna=False).max() == 1
    first = table.loc[np.unique(row_of, return_index=True)[1], steady | (table.columns == by)].reset_index(drop=True)
    shapes = _unions(geometries_in(frame, frame.crs.to_wkt(), name), row_of)
    return gpd.GeoDataFrame(first, geometry=shapes, crs=frame.crs), row_of
