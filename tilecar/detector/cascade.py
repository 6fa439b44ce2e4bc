"""Runs stages one after another over an image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from affine import Affine

from tilecar.core import boxes
from tilecar.core.image import MASK_CELL_PX, Image
from tilecar.detector.stage import Candidates, Stage, View

_ALIGN_PX = 32

Watcher = Callable[[int, np.ndarray], None]
"""Is told a stage's number and the boxes, in the image's pixels, of each batch that passes it."""


def _cropped(image: Image, reach_px: int) -> View | None:
    """Return the part of an image that shows ground, with room around it."""
    left, top, width, height = (MASK_CELL_PX * side for side in cv2.boundingRect(image.mask.view(np.uint8)))
    if not width:
        return None
    row, col = (max(0, (start - reach_px) // _ALIGN_PX * _ALIGN_PX) for start in (top, left))
    bottom, right = (math.ceil((stop + reach_px) / _ALIGN_PX) * _ALIGN_PX for stop in (top + height, left + width))
    seen = image.mask[row // MASK_CELL_PX : bottom // MASK_CELL_PX, col // MASK_CELL_PX : right // MASK_CELL_PX]
    return View(Image(image.pixels[row:bottom, col:right], seen), Affine.translation(col, row))


def run_stages(stages: Sequence[Stage], image: Image, watch: Watcher | None = None) -> Candidates:
    """Return the candidates that pass every stage, in the image's pixels."""

    def descend(view: View, number: int, given: Candidates) -> Iterator[Candidates]:
        found = stages[number].run(view, given)
        if not len(found):
            return
        if watch:
            watch(number, boxes.transformed(found.boxes, view.to_image))
        if number + 1 == len(stages):
            yield replace(found, boxes=boxes.transformed(found.boxes, view.to_image))
            return
        for start in range(0, len(found), size := stages[number + 1].batch):
            yield from descend(view, number + 1, found[start : start + size])

    whole = _cropped(image, max(stage.reach_px for stage in stages))
    views = stages[0].views(whole) if whole else ()
    return Candidates.joined([found for view in views for found in descend(view, 0, Candidates.none())])
