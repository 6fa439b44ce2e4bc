"""Black and white padding that a file may not declare. No rule here changes a pixel."""

import cv2
import numpy as np

_COLLAR_M = 4.0
"""Blank ground is a collar where a square of this side fits in it. None fits inside a car."""


def _blank(pixels: np.ndarray, tolerance: int) -> np.ndarray:
    black = cv2.inRange(pixels, (0, 0, 0), (tolerance,) * 3)
    return black | cv2.inRange(pixels, (255 - tolerance,) * 3, (255, 255, 255))


def _wide(mask: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((side_px | 1, side_px | 1), np.uint8))


def collar(pixels: np.ndarray, pixel_m: float) -> np.ndarray:
    """Return where the mosaic is too blank to show any ground, as bool."""
    return _wide(_blank(pixels, 2), round(_COLLAR_M / pixel_m)) > 0


def suspect(pixels: np.ndarray) -> np.ndarray:
    """Return, as 255, the pixels of one file that should give way to an overlapping file's.

    Giving way costs nothing, so this is generous: all that is nearly blank and either wide or joined to the
    window's edge, with the fringe that JPEG leaves around it.
    """
    blank = _blank(pixels, 12)
    flooded = cv2.copyMakeBorder(blank, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=255)
    cv2.floodFill(flooded, None, (0, 0), 1, flags=8)
    joined = cv2.inRange(flooded[1:-1, 1:-1], 1, 1)
    return cv2.dilate(joined | _wide(blank, 31), np.ones((9, 9), np.uint8))
