"""A departure from the paper: the coarse cells' own gradients and Gabor energies.

Eigenvalues cannot say which way an edge runs, so a car and a roof of the same busyness look alike. These values
can, and they are cheap enough for a first SVM that spares most windows the full descriptor.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tilecar.detector.papers.elmikaty.cells import REACH_PX, Responses, measure_cells, placements
from tilecar.detector.papers.elmikaty.gradients import BINS
from tilecar.detector.papers.elmikaty.layouts import COARSE, Layout, layout
from tilecar.detector.papers.elmikaty.pixel_sums import GRADIENT_UNIT, PixelSums, pixel_sums
from tilecar.detector.papers.kernel import kernel
from tilecar.detector.stage import Candidates, Stage, View

_CELL_PX = 80


@kernel
def _describe(work: PixelSums, coarse: Layout, cells: Responses, windows: np.ndarray, out: np.ndarray) -> None:
    totals, gradient, _, energy = cells
    count = len(totals)
    for n in range(len(windows)):
        turn, row = windows[n, 2], out[windows[n, 3]]
        measure_cells(work, coarse, turn, windows[n, 0], windows[n, 1], cells)
        # The window's contrast is taken out, with one grey level added so that flat windows stay flat.
        all_edges, all_energy = np.float32(count * _CELL_PX / GRADIENT_UNIT), np.float32(count * BINS)
        for cell in range(count):
            for k in range(BINS):
                all_edges, all_energy = all_edges + np.float32(totals[cell, k]), all_energy + energy[cell, k]
        per_edge, per_energy = np.float32(count) / all_edges, np.float32(count) / all_energy
        for k in range(BINS):
            turned = np.uint64((k + turn) % BINS)
            for cell in range(count):
                at = np.uint64(k * count + cell)
                row[at] = gradient[cell, turned] ** 2
                row[at + np.uint64(BINS * count)] = np.float32(totals[cell, turned]) * per_edge
                row[at + np.uint64(2 * BINS * count)] = energy[cell, turned] * per_energy
        for i in range(len(row)):
            row[i] = np.sqrt(row[i])


@dataclass(frozen=True, eq=False)
class OrientedCells(Stage):
    """For each bin, counted from the car's direction, and each cell: the normalised gradient, its share of the
    window's, and the share of Gabor energy."""

    batch: ClassVar[int] = 1024

    @property
    def reach_px(self) -> int:
        return REACH_PX

    def run(self, view: View, found: Candidates) -> Candidates:
        coarse = layout(*COARSE)
        features = np.empty((len(found), 3 * BINS * coarse.areas.shape[1]), np.float32)
        _describe(view.once(pixel_sums), coarse, Responses.for_layout(coarse), placements(view, found), features)
        return found.described(features)
