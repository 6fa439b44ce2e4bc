"""Non-maximum suppression of oriented boxes."""

import numpy as np
import shapely

from tilecar.core import boxes as box

_BATCH = 100_000


def suppress(boxes: np.ndarray, score: np.ndarray, max_overlap: float) -> np.ndarray:
    """Return the indices of the boxes that no better surviving box overlaps by more than `max_overlap` (IoU).

    They come best first. Ties go by position, so the order of the input does not matter.
    """
    order = np.lexsort((*boxes.reshape(-1, 6).T[::-1], -score))
    boxes = boxes[order]
    centre, extent = boxes[:, 0], np.abs(boxes[:, 1:]).sum(1)
    envelopes = shapely.linestrings(np.stack([centre - extent, centre + extent], 1))
    tree = shapely.STRtree(envelopes)
    alive = np.ones(len(boxes), bool)
    start, size = 0, 64  # the best boxes clear most of a crowd, so the batches start small
    while start < len(boxes):
        batch = start + np.flatnonzero(alive[start : start + size])
        better, worse = tree.query(envelopes[batch])
        better = batch[better]
        near = (better < worse) & alive[worse]
        better, worse = better[near], worse[near]
        clash = box.overlap(boxes[better], boxes[worse]) > max_overlap
        for winner, loser in zip(better[clash].tolist(), worse[clash].tolist(), strict=True):
            if alive[winner]:
                alive[loser] = False
        start, size = start + size, min(4 * size, _BATCH)
    return order[alive]
