"""The two sets of cell layouts, each turned to nine orientations so that the image need not be (section 3.2)."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tilecar.detector.papers.elmikaty.gradients import BINS
from tilecar.detector.papers.elmikaty.window_tests import WINDOW_PX
from tilecar.detector.papers.runs import runs_of

_RADIUS_PX = 31
COARSE, FINE = (50, 8, 10), (52, 4, 4)
"""The mask's width, and a cell's length and width, in pixels."""


class Layout(NamedTuple):
    """One set of cells, numbered alike in every orientation."""

    cells: np.ndarray
    """(orientation, row, col): the cell of each pixel of the window, or -1."""
    runs: np.ndarray
    """As `runs_of` gives them, orientation after orientation."""
    run_ends: np.ndarray
    areas: np.ndarray
    """(orientation, cell), in pixels."""
    pairs: np.ndarray
    """(n, 2): cells that lie side by side."""
    blocks: np.ndarray
    """(n, 4): cells that form a square."""


@cache
def layout(width_px: int, cell_length_px: int, cell_width_px: int) -> Layout:
    """Build a layout. Rounding the mask drops the pixels past its radius, and the cells whose centres are."""
    along = np.arange(cell_length_px / 2, WINDOW_PX, cell_length_px) - WINDOW_PX / 2
    across = np.arange(cell_width_px / 2, width_px, cell_width_px) - width_px / 2
    kept = np.hypot(along, across[:, None]) <= _RADIUS_PX
    number = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1)

    y, x = np.mgrid[:WINDOW_PX, :WINDOW_PX] + 0.5 - WINDOW_PX / 2
    angle = np.arange(BINS)[:, None, None] * np.pi / BINS
    col = ((x * np.cos(angle) + y * np.sin(angle) + WINDOW_PX / 2) // cell_length_px).astype(int)
    row = ((y * np.cos(angle) - x * np.sin(angle) + width_px / 2) // cell_width_px).astype(int)
    inside = (np.hypot(x, y) <= _RADIUS_PX) & (row >= 0) & (row < len(across))
    cells = np.where(inside, number[row * inside, col * inside], -1)

    masks = cells[:, None] == np.arange(kept.sum())[:, None, None]
    runs = [runs_of(each) for each in masks]

    def groups(*members: np.ndarray) -> np.ndarray:
        stacked = np.stack(members, -1).reshape(-1, len(members))
        return stacked[(stacked >= 0).all(1)].astype(np.uint32)

    return Layout(
        cells,
        np.concatenate(runs),
        np.cumsum([0, *map(len, runs)]).astype(np.uint32),
        masks.sum((2, 3)).astype(np.float32),
        np.concatenate([groups(number[:, :-1], number[:, 1:]), groups(number[:-1], number[1:])]),
        groups(number[:-1, :-1], number[:-1, 1:], number[1:, :-1], number[1:, 1:]),
    )
