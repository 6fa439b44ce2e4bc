"""What comes of reading a frame of the mosaic: the picture, the ground that was lost, and which file shows what."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine

from tilecar.core.grid import apply
from tilecar.core.picture import Picture


class Failure(NamedTuple):
    """Ground whose pixels one tile could not give."""

    number: int
    why: str
    ground: shapely.Geometry


@dataclass(frozen=True)
class Claim:
    """How surely one of several overlapping tiles shows the ground, over a window of the frame."""

    number: int
    grades: np.ndarray
    from_frame: Affine

    @classmethod
    def of(cls, number: int, grades: np.ndarray, from_frame: Affine, step: int) -> "Claim":
        """Keep every `step`-th grade, so that fine imagery is never held whole."""
        return cls(number, grades[::step, ::step].copy(), Affine.scale(1 / step) @ from_frame)

    def at(self, points_px: np.ndarray) -> np.ndarray:
        """Return the grade at points (n, 2) of the frame, and 0 outside the window."""
        col, row = np.floor(apply(self.from_frame, points_px)).astype(int).T
        inside = (row >= 0) & (row < self.grades.shape[0]) & (col >= 0) & (col < self.grades.shape[1])
        return self.grades[row * inside, col * inside] * inside


@dataclass(frozen=True)
class Reading:
    """One frame, as far as it could be read."""

    picture: Picture
    failures: list[Failure]
    claims: list[Claim]
    """Empty unless tiles overlap in the frame."""

    def outranked(self, points_px: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Tell, for pairs of a point and a tile, whether another tile shows that point more surely."""
        own, best = np.zeros((2, len(points_px)), np.uint8)
        for claim in self.claims:
            grades = claim.at(points_px)
            own, best = np.maximum(own, grades * (numbers == claim.number)), np.maximum(best, grades)
        return own < best
