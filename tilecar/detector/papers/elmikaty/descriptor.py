"""The gradient, colour and texture descriptors (section 3.2)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tilecar.detector.papers.elmikaty.cells import REACH_PX, Responses, grey_histograms, measure_cells, placements
from tilecar.detector.papers.elmikaty.eigenvalues import COLUMNS, add_gram_matrices, eigenvalues
from tilecar.detector.papers.elmikaty.gradients import BINS
from tilecar.detector.papers.elmikaty.lanes import LANES, dot, shared
from tilecar.detector.papers.elmikaty.layouts import COARSE, FINE, Layout, layout
from tilecar.detector.papers.elmikaty.pixel_sums import PixelSums, pixel_sums
from tilecar.detector.papers.kernel import inlined, kernel
from tilecar.detector.stage import Candidates, Stage, View

_GREY_BINS = LANES


def sizes(*, with_greys: bool) -> dict[str, int]:
    """Return the parts of the descriptor, in order, with their lengths."""
    coarse, fine = layout(*COARSE), layout(*FINE)
    return {
        "gradient": len(coarse.blocks) * BINS,
        "colour": sum(len(each.pairs) + len(each.blocks) * _GREY_BINS for each in (coarse, fine)),
        "texture": len(coarse.blocks) * 2 * BINS,
        "greys": with_greys * (coarse.areas.shape[1] * _GREY_BINS + 2 * fine.areas.shape[1]),
    }


@inlined
def _intersections(histograms: np.ndarray, pairs: np.ndarray, out: np.ndarray, at: int) -> int:
    """Write Eq. 1 for cells that lie side by side, L2-normalised, and return where it ends."""
    values, square = out[at : at + len(pairs)], np.float32(1e-12)
    for pair in range(len(values)):
        values[pair] = shared(histograms, pairs[pair, 0] * LANES, pairs[pair, 1] * LANES)
        square += values[pair] * values[pair]
    values *= np.float32(1) / np.sqrt(square)
    return at + len(pairs)


@inlined
def _spread(values: np.ndarray, first: int, blocks: int, size: int, out: np.ndarray, at: int) -> int:
    """Write `size` eigenvalues for each block, of which all but four are zero, and return where they end."""
    for block in range(blocks):
        for k in range(4):
            out[np.uint64(at + block * size + k)] = values[k, np.uint64(first + block)]
    return at + blocks * size


@inlined
def _own_levels(fine: np.ndarray, out: np.ndarray) -> None:
    """Write each fine cell's mean grey bin, standardised over the window, and then its magnitude."""
    cells = len(fine) - 1  # the last row numbers the bins
    total = square = np.float32(0)
    for cell in range(cells):
        out[cell] = dot(fine, cell * LANES, cells * LANES)
        total, square = total + out[cell], square + out[cell] * out[cell]
    mean = total / np.float32(cells)
    gain = np.float32(1 / (np.sqrt(abs(square / cells - mean * mean)) + 0.25))
    for cell in range(cells):
        out[cell] = (out[cell] - mean) * gain
        out[cells + cell] = abs(out[cell])


@kernel
def _describe(
    work: PixelSums, coarse: Layout, fine: Layout, cells: Responses, windows: np.ndarray, out: np.ndarray
) -> None:
    blocks, small = len(coarse.blocks), fine.areas.shape[1]
    counts, greys = np.empty((small, LANES), np.uint8), np.empty_like(cells.mean)
    numbered = np.empty((small + 1, LANES), np.float32)
    fine_greys, numbered[small] = numbered[:small], np.arange(LANES)
    grams = np.empty((10, COLUMNS), np.float32)
    for n in range(len(windows)):
        top, left, turn = windows[n, 0], windows[n, 1], windows[n, 2]
        measure_cells(work, coarse, turn, top, left, cells)
        grey_histograms(work, coarse, turn, top, left, counts, greys)
        grey_histograms(work, fine, turn, top, left, counts, fine_greys)

        grams.reshape(-1)[:] = 0
        add_gram_matrices(cells.gradient, coarse.blocks, grams, 0)
        add_gram_matrices(cells.mean, coarse.blocks, grams, blocks)
        add_gram_matrices(cells.energy, coarse.blocks, grams, blocks)
        add_gram_matrices(greys, coarse.blocks, grams, 2 * blocks)
        add_gram_matrices(fine_greys, fine.blocks, grams, 3 * blocks)
        eigenvalues(grams)

        row = out[windows[n, 3]]
        at = _spread(grams, 0, blocks, BINS, row, 0)
        at = _intersections(greys, coarse.pairs, row, at)
        at = _spread(grams, 2 * blocks, blocks, _GREY_BINS, row, at)
        at = _intersections(fine_greys, fine.pairs, row, at)
        at = _spread(grams, 3 * blocks, len(fine.blocks), _GREY_BINS, row, at)
        at = _spread(grams, blocks, blocks, 2 * BINS, row, at)
        if at < len(row):
            np.sqrt(greys.reshape(-1), row[at : at + greys.size])
            _own_levels(numbered, row[at + greys.size :])


@dataclass(frozen=True, eq=False)
class CellDescriptor(Stage):
    """Describes each window over the cell layouts nearest its orientation."""

    with_greys: bool
    """A departure: also keep the cells' own grey levels. Likeness of neighbours cannot say which is the darker."""

    batch: ClassVar[int] = 256

    @property
    def reach_px(self) -> int:
        return REACH_PX

    def run(self, view: View, found: Candidates) -> Candidates:
        features = np.zeros((len(found), sum(sizes(with_greys=self.with_greys).values())), np.float32)
        coarse, fine = layout(*COARSE), layout(*FINE)
        _describe(
            view.once(pixel_sums),
            coarse,
            fine,
            Responses.for_layout(coarse),
            placements(view, found),
            features,
        )
        return found.described(features)
