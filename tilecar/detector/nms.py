"""Non-maximum suppression of oriented boxes."""

import numpy as np
import shapely

from tilecar.core import boxes as box

_BATCH = 8192
"""The most boxes whose neighbours are looked at together. Their overlaps then stay in the processor's cache."""


def best_first(boxes: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return the order of falling scores. Ties go by position, so the order of the input does not matter."""
    order = np.argsort(-score, kind="stable")
    is_tie = np.diff(score[order]) == 0
    ties = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))
    tied = order[ties]
    order[ties] = tied[np.lexsort((*boxes[tied].reshape(-1, 6).T[::-1], -score[tied]))]
    return order


def envelopes_of(boxes: np.ndarray) -> np.ndarray:
    """Return the lowest and the highest x and y of each box, as (n, 2, 2)."""
    centre, extent = boxes[:, 0], np.abs(boxes[:, 1]) + np.abs(boxes[:, 2])
    return np.stack([centre - extent, centre + extent], 1)


def suppress(boxes: np.ndarray, score: np.ndarray, max_overlap: float) -> np.ndarray:
    """Return the indices of the boxes that no better surviving box overlaps by more than `max_overlap` (IoU).

    They come best first.
    """
    return suppress_so_far(boxes, score, max_overlap, np.empty((0, 2, 2)))[0]


def suppress_so_far(
    boxes: np.ndarray, score: np.ndarray, max_overlap: float, to_come: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Do the same while more boxes are still to come, each within one of the envelopes `to_come`.

    Returns the indices of the boxes that survive whatever comes, and of those that are undecided: one that reaches
    into such an envelope, or that a better undecided one overlaps. Given again with the next boxes, those end as
    they would in one suppression of all, however long the chain that decides them.
    """
    order = best_first(boxes, score)
    boxes = boxes[order]
    envelopes = shapely.linestrings(envelopes_of(boxes))
    tree = shapely.STRtree(envelopes)
    alive, undecided = np.ones(len(boxes), bool), np.zeros(len(boxes), bool)
    if len(to_come):
        undecided[tree.query(shapely.linestrings(to_come))[1]] = True
    start, size = 0, 64  # the best boxes clear most of a crowd, so the batches start small
    while start < len(boxes):
        batch = start + np.flatnonzero(alive[start : start + size])
        better, worse = tree.query(envelopes[batch])
        better = batch[better]
        near = (better < worse) & alive[worse]
        better, worse = better[near], worse[near]
        clash = box.overlap(boxes[better], boxes[worse]) > max_overlap
        for winner, loser in zip(better[clash].tolist(), worse[clash].tolist(), strict=True):
            if not alive[winner]:
                continue
            if undecided[winner]:
                undecided[loser] = True
            else:
                alive[loser] = False
        start, size = start + size, min(4 * size, _BATCH)
    return order[alive & ~undecided], order[alive & undecided]
