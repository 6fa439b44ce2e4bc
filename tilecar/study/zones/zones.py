"""The user's zones: which cars belong to each, and how much of each was observed."""

import logging
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.errors import SettingError
from tilecar.core.polygons import shared_area, squares, unions
from tilecar.files.vectors.read import geometries_in
from tilecar.files.vectors.region import Areas
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed, as_points
from tilecar.study.zones.layer import ZoneLayer

log = logging.getLogger(__name__)

MAX_SQUARES = 5_000_000
_SLIVER_SHARE, _SLIVER_M2 = 1e-6, 10
"""Observed ground below both of these is a rounding error along an edge. The area is about one parking space."""
_TIE_DIGITS = 6
"""Distances that agree to the micrometre are a tie."""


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
class _Seen:
    """How much of some shapes was observed."""

    m2: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, ground: np.ndarray, far_m2: np.ndarray | float, observed: Observed) -> "_Seen":
        whole_m2 = np.nan_to_num(shapely.area(ground)) + far_m2
        seen_m2 = shared_area(ground, observed.pieces).astype(float)
        seen_m2[seen_m2 < np.minimum(_SLIVER_SHARE * whole_m2, _SLIVER_M2)] = 0
        share = np.divide(seen_m2, whole_m2, out=np.zeros(len(ground)), where=whole_m2 > 0)
        return cls(seen_m2, np.minimum(share, 1))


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
    far_m2: np.ndarray | float = 0.0
    """The ground of each shape that lies too far from the survey to be in `shapes`."""
    by: str | None = None
    """The column whose values make the rows."""
    row_shapes: np.ndarray | None = None
    """The union of each row's shapes, if that is known already."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of the shapes into the rows."""
        return np.bincount(self.row_of, values, len(self.rows))

    @property
    def _is_grouped(self) -> bool:
        return len(self.rows) < len(self.shapes)

    @cached_property
    def _shape_ground(self) -> np.ndarray:
        return shapely.buffer(self.shapes, self.distance_m, quad_segs=4) if self.distance_m else self.shapes

    @cached_property
    def _row_ground(self) -> np.ndarray:
        if self.row_shapes is not None:
            return self.row_shapes
        return unions(self._shape_ground, self.row_of) if self._is_grouped else self._shape_ground

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.shapes, self.distance_m)

    @cached_property
    def _seen_of_shapes(self) -> _Seen:
        return _Seen.of(self._shape_ground, self.far_m2, self.observed)

    @cached_property
    def _seen_of_rows(self) -> _Seen:
        if not self._is_grouped:
            return self._seen_of_shapes
        return _Seen.of(self._row_ground, self.total(np.broadcast_to(self.far_m2, len(self.shapes))), self.observed)

    @property
    def observed_share(self) -> np.ndarray:
        """Of each row."""
        return self._seen_of_rows.share

    @property
    def observed_m2(self) -> np.ndarray:
        """Of each row."""
        return self._seen_of_rows.m2

    @cached_property
    def observed_capacity(self) -> np.ndarray:
        """Of each row: each shape's capacity times its observed share.

        It is NaN if an observed shape has none, since the row's cars would then stand in more spaces than it names.
        """
        assert self.capacity is not None
        share = self._seen_of_shapes.share
        spaces = self.total(np.where(share > 0, self.capacity * share, 0))
        return np.where(self.total(~np.isnan(self.capacity)) > 0, spaces, np.nan)

    @property
    def ground(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' ground as areas, and the row of each."""
        return self._row_ground, np.arange(len(self.rows))

    def members_at(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of a point and a shape, with each point in each row at most once.

        A point goes to the nearest line, or to every polygon that it is inside. On a border, or halfway between
        lines, it goes to the first that was observed.
        """
        point, shape = self._locator.pairs(xy)
        is_claimed_twice = np.bincount(point, minlength=1)[point] > 1
        undisputed, disputed = np.flatnonzero(~is_claimed_twice), np.flatnonzero(is_claimed_twice)
        kept = np.concatenate([undisputed, disputed[self._settle(xy, point[disputed], shape[disputed])]])
        return point[kept], shape[kept]

    def _settle(self, xy: np.ndarray, point: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """Of the pairs in which several shapes claim one point, return the positions of those that stand."""
        if not len(point):
            return np.empty(0, int)
        points = as_points(xy[point])
        if self.distance_m:
            is_inside = np.zeros(len(point), bool)
            rank = shapely.distance(points, self.shapes[shape]).round(_TIE_DIGITS)
        else:
            is_inside = shapely.contains(self.shapes[shape], points)
            rank = is_inside  # so that the first claim is one from a border, if there is any
        is_unseen = self.observed_share[self.row_of[shape]] == 0
        claims = np.lexsort((shape, is_unseen, rank, point))  # by point, and for each point the best first
        is_best = np.diff(point[claims], prepend=-1) > 0
        claims = claims[is_best | is_inside[claims]]
        point_and_row = point[claims] * len(self.rows) + self.row_of[shape[claims]]
        return claims[np.unique(point_and_row, return_index=True)[1]]


class _AllObserved(Zones):
    """The observed ground as one zone. Its pieces answer for it, since the whole may have a hole for every tree."""

    @cached_property
    def _seen_of_shapes(self) -> _Seen:
        seen_m2 = np.array([shapely.area(self.observed.pieces).sum()])
        return _Seen(seen_m2, (seen_m2 > 0).astype(float))

    @property
    def ground(self) -> tuple[np.ndarray, np.ndarray]:
        """Its pieces."""
        return self.observed.pieces, np.zeros(len(self.observed.pieces), int)

    def members_at(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points on observed ground, each with the one shape."""
        point = np.flatnonzero(self.observed.locator.holds(xy))
        return point, np.zeros(len(point), int)


def make_zones(
    zoning: Zoning, observed: Observed, metric_wkt: str, extent: np.ndarray, usual_distance_m: float | None = None
) -> Zones:
    """Read the user's zones, or lay a grid over `extent`. With neither, all the observed ground is one zone.

    Open lines for which the user gave no distance get `usual_distance_m`, or without that are refused.
    """
    if zoning.zones is not None:
        layer = ZoneLayer.read(
            zoning.zones, zoning.distance_m, metric_wkt, tuple(shapely.total_bounds(extent)), usual_distance_m
        )
        return _zones_of(layer, zoning, observed, metric_wkt)
    kind: type[Zones] = Zones
    if zoning.grid_m is None:
        kind, shapes = _AllObserved, np.array([observed.as_one_shape()], object)
    elif shapely.area(shapely.envelope(extent)).sum() > MAX_SQUARES * zoning.grid_m**2:
        raise SettingError(f"--grid {zoning.grid_m:g} gives more than {MAX_SQUARES:,} squares. Choose larger ones.")
    else:
        shapes = squares(extent, zoning.grid_m)
    rows = gpd.GeoDataFrame({"zone": np.arange(len(shapes)) + 1}, geometry=shapes, crs=metric_wkt)
    return kind(rows, np.arange(len(shapes)), shapes, None, None, observed)


def _zones_of(layer: ZoneLayer, zoning: Zoning, observed: Observed, metric_wkt: str) -> Zones:
    by = layer.column(zoning.by) if zoning.by else None
    spaces = layer.column(zoning.capacity) if zoning.capacity else None
    rows, row_of = (layer.frame, np.arange(len(layer.frame))) if by is None else layer.grouped(by)
    capacity = None if spaces is None else layer.capacity(spaces)
    # Moving the rows takes much less time than joining their shapes a second time.
    is_joined = by is not None and not layer.distance_m and not layer.far_m2.any()
    row_shapes = geometries_in(rows, metric_wkt, layer.name) if is_joined else None
    zones = Zones(rows, row_of, layer.shapes, layer.distance_m, capacity, observed, layer.far_m2, by, row_shapes)
    if capacity is not None and by not in (None, spaces):
        rows[spaces] = zones.total(capacity)  # NaN if that of any shape is
    if not zones.observed_share.any():
        log.warning("No zone of %s lies on observed ground. Check that its CRS is right.", layer.name)
    elif capacity is not None and (is_gap := np.isnan(zones.observed_capacity) & (zones.observed_share > 0)).any():
        log.warning(
            "%s: %d row(s) have no occupancy, since %r is empty for some of their zones, first for feature %d.",
            layer.name,
            is_gap.sum(),
            spaces,
            np.argmax(is_gap[row_of] & np.isnan(capacity)) + 1,
        )
    return zones
