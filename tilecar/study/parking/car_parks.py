"""Car parks, with their cars and spaces."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from tilecar.core.grid import Bounds
from tilecar.core.polygons import shared_area
from tilecar.files.vectors.region import Areas
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed
from tilecar.study.parking.areas import SPACE_M2, read_areas, sides, without_doubles
from tilecar.study.parking.inputs import given_spaces, rows_of
from tilecar.study.parking.intervals import firsts
from tilecar.study.parking.spaces import Spaces, SpaceSizes, whole
from tilecar.study.parking.tags import Tags
from tilecar.study.zones.layer import ZoneLayer

_DOUBLE_SHARE = 0.9
_NARROWEST_AISLED_M = 7.0
_COVERED = ("underground", "multi", "garage_boxes", "carports", "sheds")
"""Values of OpenStreetMap's `parking`, such as multi-storey, whose spaces do not show from the air."""


@dataclass(frozen=True)
class CarParks:
    """The user's car parks, each once."""

    layer: ZoneLayer
    given: np.ndarray
    observed_share: np.ndarray
    is_covered: np.ndarray
    """Such a one is unseen, and takes no cars."""

    @classmethod
    def read(
        cls, source: Areas, metric_wkt: str, bounds: Bounds, observed: Observed, capacity: str | None
    ) -> "CarParks":
        """Read them for a survey within `bounds`."""
        drawn = read_areas(source, metric_wkt, bounds)
        given, is_covered = given_spaces(drawn, capacity), Tags(drawn.frame).is_any("parking", *_COVERED)
        kept = without_doubles(drawn.shapes, 2 * is_covered + np.isnan(given), _DOUBLE_SHARE, of_larger=True)
        layer = rows_of(drawn, kept)
        share = (shared_area(layer.shapes, observed.pieces) / shapely.area(layer.shapes)).clip(0, 1).round(6)
        return cls(layer, given[kept], share * ~is_covered[kept], is_covered[kept])

    def __len__(self) -> int:
        return len(self.given)

    def holding(self, xy: np.ndarray) -> np.ndarray:
        """Return the car park that each point is in, or -1. Where several overlap, it is the smallest."""
        in_view, found = np.flatnonzero(~self.is_covered), np.full(len(xy), -1)
        shapes = self.layer.shapes[in_view]
        point, park = Locator(shapes).pairs(xy)
        best = firsts(point, shapely.area(shapes)[park].round(3), park)
        found[point[best]] = in_view[park[best]]
        return found

    def spaces(self, bays: Spaces, park_of_bay: np.ndarray, sizes: SpaceSizes) -> Spaces:
        """Return them from the column, or else from the bays inside, or else as estimated from the area."""
        shapes = self.layer.shapes
        is_counted = (park_of_bay >= 0) & np.isnan(self.given[park_of_bay])
        from_bays = replace(bays, owner=park_of_bay)[is_counted]
        space_m2 = np.where(sides(shapes)[1] < _NARROWEST_AISLED_M, SPACE_M2, sizes.car_park_m2)
        is_estimated = np.isnan(self.given)
        number = np.where(is_estimated, whole(shapely.area(shapes) / space_m2).clip(1), self.given)
        xy = shapely.get_coordinates(shapely.point_on_surface(shapes))
        own = Spaces(xy, np.arange(len(self)), number, number * self.observed_share, is_estimated)
        return Spaces.joined([from_bays, own[~np.isin(own.owner, from_bays.owner) & ~(is_estimated & self.is_covered)]])
