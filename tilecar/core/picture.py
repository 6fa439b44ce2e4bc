"""Pixels with their mask."""

from dataclasses import dataclass

import numpy as np

CELL_PX = 4
"""The side of the cells in which a picture's mask is kept."""


@dataclass(frozen=True)
class Picture:
    """What the detector is shown."""

    pixels: np.ndarray
    """uint8 (row, col, 3): red, green and blue, or what stands in for them. Black where there is no data."""

    seen: np.ndarray
    """bool, one value for each cell of `CELL_PX` pixels: whether it shows ground."""

    @classmethod
    def whole(cls, pixels: np.ndarray) -> "Picture":
        """Wrap pixels that all show ground."""
        height, width = pixels.shape[:2]
        return cls(pixels, np.ones((-(-height // CELL_PX), -(-width // CELL_PX)), bool))

    def sees(self, points: np.ndarray) -> np.ndarray:
        """Tell which points (n, 2), as x and y in pixels, lie on ground that the picture shows."""
        col, row = np.floor(points / CELL_PX).astype(np.intp).T
        inside = (row >= 0) & (row < self.seen.shape[0]) & (col >= 0) & (col < self.seen.shape[1])
        return inside & self.seen[row * inside, col * inside]
