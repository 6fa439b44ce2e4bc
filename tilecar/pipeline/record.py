"""What is kept of each detection. A column that is added to `COLUMNS` reaches the journal and every format."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilecar.core import boxes
from tilecar.detector.stage import Candidates


@dataclass(frozen=True)
class Column:
    """One number for each car."""

    name: str
    decimals: int
    measure: Callable[[Candidates, np.ndarray], np.ndarray]
    """From what the model found, and the same boxes in true metres east and north."""
    period: float | None = None
    """For an angle: where it comes back to 0."""

    def written(self, records: np.ndarray) -> np.ndarray:
        """Return the values as users see them."""
        values = records[self.name].astype(float).round(self.decimals)
        return (values % self.period).round(self.decimals) if self.period else values


SCORE = Column("score", 4, lambda found, on_ground: found.score)
COLUMNS = (
    SCORE,
    Column("length_m", 2, lambda found, on_ground: boxes.sizes(on_ground)[:, 0]),
    Column("width_m", 2, lambda found, on_ground: boxes.sizes(on_ground)[:, 1]),
    Column("azimuth_deg", 1, lambda found, on_ground: 90 - np.degrees(boxes.angles(on_ground)), period=180),
)

RECORD = np.dtype([("box", "<f8", (3, 2)), ("skipped_files", "<u2"), *((column.name, "<f4") for column in COLUMNS)])
"""`box` is in map coordinates. `skipped_files` hold the car and take precedence, but have only a collar there."""


def records_of(found: Candidates, on_map: np.ndarray, to_ground: np.ndarray) -> np.ndarray:
    """Return detections as records, given their boxes in map coordinates and the map's scale there."""
    records, on_ground = np.zeros(len(found), RECORD), on_map @ to_ground.T
    records["box"] = on_map
    for column in COLUMNS:
        records[column.name] = column.measure(found, on_ground)
    return records
