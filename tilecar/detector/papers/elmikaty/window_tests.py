"""The three window tests and the orientation (section 3.1).

Windows lie on the lattice of 4×4 cells, so each test sums values that are worked out once for each cell.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.detector.papers.elmikaty.gradients import BINS, gradients, vote
from tilecar.detector.papers.kernel import kernel
from tilecar.detector.papers.windows import origins
from tilecar.detector.stage import Candidates, Stage, View, grey, require

WINDOW_PX, CELL_PX = 64, 4
_CELLS = WINDOW_PX // CELL_PX
_PAIRS = BINS * (BINS + 1) // 2


def first_cells(view: View, found: Candidates, side_px: int = WINDOW_PX) -> tuple[np.ndarray, np.ndarray]:
    """Return the first cell of the square of `side_px` in the middle of each window."""
    row, col = ((origins(view, found, (WINDOW_PX, WINDOW_PX)) + (WINDOW_PX - side_px) // 2) // CELL_PX).T.copy()
    return row, col


def _box_sums(cells: np.ndarray, side: int, depth: int = -1) -> np.ndarray:
    return cv2.boxFilter(cells, depth, (side, side), anchor=(0, 0), normalize=False, borderType=cv2.BORDER_CONSTANT)


@kernel
def _cell_histograms(image: np.ndarray) -> np.ndarray:
    counts = np.zeros((image.shape[0] // CELL_PX, image.shape[1] // CELL_PX, 32), np.uint8)
    for row in range(counts.shape[0] * CELL_PX):
        for col in range(counts.shape[1] * CELL_PX):
            counts[row // CELL_PX, col // CELL_PX, image[row, col] >> 3] += 1
    return counts


@kernel
def _manhattan(whole: np.ndarray, centre: np.ndarray) -> np.ndarray:
    distance, inset = np.zeros(whole.shape[:2], np.float32), _CELLS // 4
    for row in range(whole.shape[0] - inset):
        for col in range(whole.shape[1] - inset):
            total = np.int32(0)
            for k in range(32):
                total += abs(np.int32(whole[row, col, k]) - 4 * np.int32(centre[row + inset, col + inset, k]))
            distance[row, col] = total
    return distance


def _histogram_distances(view: View) -> np.ndarray:
    counts = _cell_histograms(view.once(grey))
    return _manhattan(_box_sums(counts, _CELLS, cv2.CV_16U), _box_sums(counts, _CELLS // 2, cv2.CV_16U))


@dataclass(frozen=True, eq=False)
class HistogramTest(Stage):
    """Drops windows whose middle has much the same grey levels as the whole."""

    least: float

    def measure(self, view: View, found: Candidates) -> np.ndarray:
        """Return the Manhattan distance between the two 32-bin histograms, both brought to 4,096 pixels."""
        return view.once(_histogram_distances)[first_cells(view, found)]

    def run(self, view: View, found: Candidates) -> Candidates:
        return found[self.measure(view, found) >= self.least]


@kernel
def _cell_contrasts(image: np.ndarray) -> np.ndarray:
    contrast = np.zeros((image.shape[0] // CELL_PX, image.shape[1] // CELL_PX))
    for row in range(contrast.shape[0]):
        for col in range(contrast.shape[1]):
            total = bright_total = bright = np.int64(0)
            for i in range(16):
                total += image[row * CELL_PX + i // 4, col * CELL_PX + i % 4]
            for i in range(16):
                value = np.int64(image[row * CELL_PX + i // 4, col * CELL_PX + i % 4])
                bright += 16 * value > total
                bright_total += value * (16 * value > total)
            if bright:
                contrast[row, col] = bright_total / bright - (total - bright_total) / (16 - bright)
    return contrast


def _texture_deviations(view: View) -> np.ndarray:
    contrast = _cell_contrasts(view.once(grey))
    mean, square = (_box_sums(values, _CELLS) / _CELLS**2 for values in (contrast, contrast**2))
    return np.sqrt(np.maximum(square - mean**2, 0))


@dataclass(frozen=True, eq=False)
class TextureTest(Stage):
    """Drops windows that are too rough to be a car and, if `least` is set, those that are too even."""

    most: float
    least: float = 0.0

    def measure(self, view: View, found: Candidates) -> np.ndarray:
        """Return the deviation, over the cells, of the gap between each cell's bright and dark pixels."""
        return view.once(_texture_deviations)[first_cells(view, found)]

    def run(self, view: View, found: Candidates) -> Candidates:
        deviation = self.measure(view, found)
        return found[(deviation >= self.least) & (deviation <= self.most)]


@kernel
def _cell_moments(magnitude: np.ndarray, degrees: np.ndarray, epsilon: float) -> np.ndarray:
    """Return for each cell its normalised histogram g, and then the upper triangle of g gᵀ."""
    moments = np.zeros((magnitude.shape[0] // CELL_PX, magnitude.shape[1] // CELL_PX, BINS + _PAIRS), np.float32)
    for row in range(moments.shape[0]):
        for col in range(moments.shape[1]):
            cell = moments[row, col]
            for i in range(16):
                y, x = row * CELL_PX + i // 4, col * CELL_PX + i % 4
                vote(cell, magnitude[y, x], degrees[y, x])
            square = np.float32(epsilon * epsilon)
            for i in range(BINS):
                square += cell[i] * cell[i]
            for i in range(BINS):
                cell[i] /= np.sqrt(square)
            slot = BINS
            for i in range(BINS):
                for j in range(i, BINS):
                    cell[slot] = cell[i] * cell[j]
                    slot += 1
    return moments


def cell_moments(view: View, epsilon: float) -> np.ndarray:
    """Return (row, col, 54): each cell's normalised histogram and its products. Call it through `View.once`."""
    return _cell_moments(*view.once(gradients), 255 * epsilon)


def _window_moments(view: View, epsilon: float, side_px: int) -> np.ndarray:
    return _box_sums(view.once(cell_moments, epsilon), side_px // CELL_PX)


@kernel
def _leading(
    sums: np.ndarray, rows: np.ndarray, cols: np.ndarray, cells: int, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each covariance's top eigenvalue and the largest bin of its eigenvector, by power iteration."""
    values, bins = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
    matrix, vector, product = (
        np.zeros((BINS, 16), np.float32),
        np.empty(16, np.float32),
        np.empty(16, np.float32),
    )
    for n in range(len(rows)):
        moments, slot, share = sums[rows[n], cols[n]], BINS, np.float32(1 / cells)
        for i in range(BINS):
            for j in range(i, BINS):
                outer = moments[i] * moments[j] * share if centred else np.float32(0)
                matrix[i, j] = matrix[j, i] = (moments[slot] - outer) * share
                slot += 1
            vector[i] = matrix[i, i] ** 2
        for _ in range(200):
            product[:] = 0
            for i in range(BINS):
                for j in range(16):
                    product[j] += matrix[i, j] * vector[i]
            square = np.float32(0)
            for j in range(16):
                square += product[j] * product[j]
            values[n], change = np.sqrt(square), np.float32(0)
            scale = np.float32(1 / (values[n] + 1e-30))
            for j in range(BINS):
                change += abs(product[j] * scale - vector[j])
                vector[j] = product[j] * scale
            if change < 1e-3:
                break
        for i in range(BINS):
            if abs(vector[i]) > abs(vector[bins[n]]):
                bins[n] = i
    return values, bins


@dataclass(frozen=True, eq=False)
class CovarianceTest(Stage):
    """Drops windows without a dominant gradient direction, and turns the others across that direction."""

    least: float
    epsilon: float = 0.01
    """In the normalisation of each cell, with white as 1."""
    side_px: int = WINDOW_PX
    """The square in the middle of the window whose cells are used."""
    centred: bool = False

    def __post_init__(self) -> None:
        require(
            self.side_px in range(8, WINDOW_PX + 1, 8) and self.epsilon > 0,
            "the covariance test does not fit",
        )

    def measure(self, view: View, found: Candidates) -> tuple[np.ndarray, np.ndarray]:
        """Return the top eigenvalue of each window, and its orientation in radians: a multiple of 20°."""
        sums = view.once(_window_moments, self.epsilon, self.side_px)
        values, bins = _leading(
            sums, *first_cells(view, found, self.side_px), (self.side_px // CELL_PX) ** 2, self.centred
        )
        return values, (bins + 5) % BINS * np.pi / BINS

    def run(self, view: View, found: Candidates) -> Candidates:
        values, angle = self.measure(view, found)
        found, angle = found[values >= self.least], angle[values >= self.least]
        return replace(found, boxes=boxes.from_pose(found.boxes[:, 0], angle, boxes.sizes(found.boxes)))
