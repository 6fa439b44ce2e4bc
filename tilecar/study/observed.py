"""The ground on which cars are counted: scanned, and not excluded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from tilecar.core.polygons import dissolve, overlay, pieces_outside, polygons_of, shared_pieces, subdivide
from tilecar.files.scan import Scan
from tilecar.files.vectors.region import Areas, read_polygons
from tilecar.study.locator import Locator

VISIBLE = "cars visible from above at the moment of the flight, moving ones included"


@dataclass(frozen=True)
class Observed:
    """Polygons in metres."""

    pieces: np.ndarray
    """Small, and not overlapping."""
    scanned: np.ndarray
    """The same, before anything was excluded."""
    excluded: np.ndarray
    is_common: bool
    """Whether it is what several flights share."""

    @classmethod
    def by(cls, scans: Sequence[Scan], exclude: Areas | None) -> "Observed":
        """Return what all of the scans observed, in the first one's metric CRS."""
        wkt = scans[0].metric_wkt
        pieces, *others = (subdivide(scan.ground("scanned", wkt)) for scan in scans)
        for other in others:
            pieces = polygons_of(shared_pieces(pieces, other)[1])
        if exclude is None or not len(pieces):
            return cls(pieces, pieces, np.empty(0, object), len(scans) > 1)
        excluded = read_polygons(exclude, wkt, tuple(shapely.total_bounds(pieces)))
        return cls(pieces_outside(pieces, excluded), pieces, excluded, len(scans) > 1)

    def as_one_shape(self) -> shapely.Geometry:
        """Return all of it. Cutting the holes afresh takes much less time than joining the pieces."""
        parts = polygons_of(overlay(dissolve(self.scanned), dissolve(self.excluded), keep_inside=False))
        return shapely.MultiPolygon(list(parts)) if len(parts) != 1 else parts[0]

    @cached_property
    def locator(self) -> Locator:
        """Of the pieces."""
        return Locator(self.pieces)

    @cached_property
    def _excluded(self) -> Locator:
        return Locator(self.excluded)

    def holds_at(self, xy: np.ndarray) -> np.ndarray:
        """Tell at which places cars count. In a single scan that includes cars drawn in beyond its coverage."""
        wanted = self.locator.holds(xy) if self.is_common else np.ones(len(xy), bool)
        return wanted & ~self._excluded.holds(xy)


def as_points(xy: np.ndarray) -> np.ndarray:
    """Return metres as shapely points, rounded so that a car placed on a border is exactly on it."""
    return shapely.points(xy.round(6))
