"""How much the files of a delivery cover each other, and what they leave out."""

from dataclasses import dataclass

import numpy as np
import shapely


@dataclass(frozen=True)
class Overlap:
    """Shares of the delivery's ground."""

    share: float
    """Covered more than once."""
    redundant_share: float
    """Under files that add next to nothing of their own."""
    example: tuple[int, int] | None
    """The two assets that share the most."""

    @property
    def is_heavy(self) -> bool:
        """Whether this looks like two surveys, and not like the margins of one."""
        return self.share > 0.6 or self.redundant_share > 0.25


def measure_overlap(footprints: np.ndarray, ground: shapely.Geometry) -> Overlap:
    """Measure the overlap between footprints whose union is `ground`."""
    areas = shapely.area(footprints)
    if areas.sum() < 1.0001 * ground.area:
        return Overlap(0.0, 0.0, None)
    tree = shapely.STRtree(footprints)
    if areas.sum() > 8 * ground.area:  # the pairs would be quadratic, and the verdict is plain
        largest = int(areas.argmax())
        others = [int(i) for i in tree.query(footprints[largest]) if i != largest]
        return Overlap(1.0, 1.0, (largest, others[0]) if others else None)
    first, second = tree.query(footprints, predicate="intersects")
    first, second = first[first != second], second[first != second]
    shared = shapely.intersection(footprints[first], footprints[second])
    sizes = shapely.area(shared)
    owners, starts = np.unique(first, return_index=True)
    covered = np.array([shapely.union_all(group[shapely.area(group) > 0]) for group in np.split(shared, starts[1:])])
    redundant = covered[shapely.area(covered) > 0.8 * areas[owners]]
    worst = sizes.argmax()
    return Overlap(
        shapely.union_all(covered).area / ground.area,
        shapely.union_all(redundant).area / ground.area,
        (int(first[worst]), int(second[worst])),
    )


def gaps(ground: shapely.Geometry) -> list[shapely.Polygon]:
    """Return the holes that the footprints enclose."""
    return [shapely.Polygon(ring) for part in shapely.get_parts(ground) for ring in part.interiors]
