"""The sliding window that both papers start from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from affine import Affine

from tilecar.core.grid import corners
from tilecar.core.image import MASK_CELL_PX, Image
from tilecar.detector.papers.kernel import kernel
from tilecar.detector.stage import Candidates, Stage, View, grey, require


def origins(view: View, found: Candidates, shape: tuple[int, ...]) -> np.ndarray:
    """Return the top-left (row, col) of a window around each candidate. Kernels rely on it lying in the view."""
    room = np.subtract(view.image.pixels.shape[:2], shape)
    require((room >= 0).all(), "a window is larger than the picture")
    rows = (found.boxes[:, 0, 1] - (shape[0] / 2 - 0.5)).astype(np.intp).clip(0, room[0])
    return np.column_stack([rows, (found.boxes[:, 0, 0] - (shape[1] / 2 - 0.5)).astype(np.intp).clip(0, room[1])])


@kernel
def weighted_sums(image: np.ndarray, windows: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Return (windows, filters): the image's sum under each of `filters` (n, rows, cols), at each origin."""
    sums, (count, rows, cols) = np.empty((len(windows), len(filters)), np.float32), filters.shape
    patch, flat = np.empty(rows * cols, np.float32), filters.reshape(count, -1)
    for n in range(len(windows)):
        for row in range(rows):
            line, start = image[windows[n, 0] + row, windows[n, 1] :], np.uint64(row * cols)
            for col in range(np.uint64(cols)):
                patch[start + col] = line[col]
        for j in range(count):
            total = np.float32(0)
            for i in range(len(patch)):
                total += patch[i] * flat[j, i]
            sums[n, j] = total
    return sums


def _warp(image: np.ndarray, to_image: Affine, shape: tuple[int, int], interpolation: int) -> np.ndarray:
    matrix = Affine.translation(-0.5, -0.5) @ to_image @ Affine.translation(0.5, 0.5)
    return cv2.warpAffine(
        image, np.reshape(matrix[:6], (2, 3)), shape[::-1], flags=interpolation | cv2.WARP_INVERSE_MAP
    )


@dataclass(frozen=True, eq=False)
class SlidingWindows(Stage):
    """Proposes every window on seen ground, in a grey image that may be turned and mirrored."""

    shape: tuple[int, int]
    """Rows and columns."""
    step: tuple[int, int]
    car_px: tuple[float, float]
    """The length and width of the box that stands for a window."""
    turns: int = 1
    """In how many directions, spread over 180°, the window lies."""
    mirrored: bool = False
    """Whether the image is also scanned from right to left."""

    def __post_init__(self) -> None:
        require(min(*self.shape, *self.step, *self.car_px) >= 1 and 1 <= self.turns <= 72, "the windows are empty")

    @property
    def reach_px(self) -> int:
        # With room for the filters under the window.
        return math.ceil((math.hypot(*self.shape) if self.turns > 1 else max(self.shape)) / 2) + 16

    def views(self, view: View) -> Iterator[View]:
        pixels, seen = view.once(grey), view.image.mask.astype(np.uint8)
        for turn in range(self.turns):
            extent = corners(rotation := Affine.rotation(-180 * turn / self.turns), *pixels.shape)
            width, height = (math.ceil(side - 1e-6) for side in np.ptp(extent, axis=0))
            upright = ~rotation @ Affine.translation(*extent.min(0))
            for to_view in [upright, upright @ Affine(-1, 0, width, 0, 1, 0)][: 1 + self.mirrored]:
                to_cells = Affine.scale(1 / MASK_CELL_PX) @ to_view @ Affine.scale(MASK_CELL_PX)
                cells = _warp(
                    seen, to_cells, (height // MASK_CELL_PX + 1, width // MASK_CELL_PX + 1), cv2.INTER_NEAREST
                )
                turned = pixels if to_view.is_identity else _warp(pixels, to_view, (height, width), cv2.INTER_LINEAR)
                yield View(Image(turned, cells.view(bool)), view.to_image @ to_view)

    def run(self, view: View, found: Candidates) -> Candidates:
        y, x = (
            np.arange(0, size - side + 1, step) + side / 2
            for size, side, step in zip(view.image.pixels.shape[:2], self.shape, self.step, strict=True)
        )
        row, col = np.nonzero(view.image.mask[np.ix_((y // MASK_CELL_PX).astype(int), (x // MASK_CELL_PX).astype(int))])
        windows = np.zeros((len(row), 3, 2))
        windows[:, 0, 0], windows[:, 0, 1] = x[col], y[row]
        windows[:, 1, 0], windows[:, 2, 1] = self.car_px[0] / 2, self.car_px[1] / 2
        return Candidates.at(windows)
