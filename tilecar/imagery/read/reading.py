"""What comes of reading a geobox of the mosaic: the image, the ground that was lost, and which file shows what."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine

from tilecar.core.grid import apply
from tilecar.core.image import Image


class Failure(NamedTuple):
    """Ground whose pixels one asset could not give."""

    number: int
    why: str
    ground: shapely.Geometry


@dataclass(frozen=True)
class Claim:
    """How surely one of several overlapping assets shows the ground, over a window of the geobox."""

    number: int
    grades: np.ndarray
    to_grades: Affine

    @classmethod
    def of(cls, number: int, grades: np.ndarray, to_grades: Affine, step: int) -> "Claim":
        """Keep every `step`-th grade, so that fine imagery is never held whole."""
        return cls(number, grades[::step, ::step].copy(), Affine.scale(1 / step) @ to_grades)

    def at(self, points_px: np.ndarray) -> np.ndarray:
        """Return the grade at points (n, 2) of the geobox, and 0 outside the window."""
        col, row = np.floor(apply(self.to_grades, points_px)).astype(int).T
        inside = (row >= 0) & (row < self.grades.shape[0]) & (col >= 0) & (col < self.grades.shape[1])
        return self.grades[row * inside, col * inside] * inside


@dataclass(frozen=True)
class Reading:
    """One geobox, as far as it could be read."""

    image: Image
    failures: list[Failure]
    claims: list[Claim]
    """Empty unless assets overlap in the geobox."""

    def outranked(self, points_px: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Tell, for pairs of a point and an asset, whether another asset shows that point more surely."""
        own, best = np.zeros((2, len(points_px)), np.uint8)
        for claim in self.claims:
            grades = claim.at(points_px)
            own, best = np.maximum(own, grades * (numbers == claim.number)), np.maximum(best, grades)
        return own < best
