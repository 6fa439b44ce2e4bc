"""Pixels with their mask."""

from dataclasses import dataclass

import numpy as np

MASK_CELL_PX = 4
"""The side of the cells in which an image's mask is kept."""


@dataclass(frozen=True)
class Image:
    """What the detector is shown."""

    pixels: np.ndarray
    """uint8 (row, col, 3): red, green and blue, or what stands in for them. Black where there is no data."""

    mask: np.ndarray
    """bool, one value for each cell of `MASK_CELL_PX` pixels: true where it shows ground."""

    @classmethod
    def whole(cls, pixels: np.ndarray) -> "Image":
        """Wrap pixels that all show ground."""
        height, width = pixels.shape[:2]
        return cls(pixels, np.ones((-(-height // MASK_CELL_PX), -(-width // MASK_CELL_PX)), bool))

    def is_valid_at(self, points: np.ndarray) -> np.ndarray:
        """Tell which points (n, 2), as x and y in pixels, lie on ground that the image shows."""
        col, row = np.floor(points / MASK_CELL_PX).astype(np.intp).T
        inside = (row >= 0) & (row < self.mask.shape[0]) & (col >= 0) & (col < self.mask.shape[1])
        return inside & self.mask[row * inside, col * inside]
