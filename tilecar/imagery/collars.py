"""Black and white padding that a file may not declare. No rule here changes a pixel."""

import cv2
import numpy as np

_COLLAR_M = 4.0
"""Blank ground is a collar where a square of this side fits in it. None fits inside a car."""
_LONG_PX = 100


def _blank(pixels: np.ndarray, tolerance: int) -> np.ndarray:
    black = cv2.inRange(pixels, (0, 0, 0), (tolerance,) * 3)
    return black | cv2.inRange(pixels, (255 - tolerance,) * 3, (255, 255, 255))


def _wide(mask: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((side_px | 1, side_px | 1), np.uint8))


def collar(pixels: np.ndarray, pixel_m: float) -> np.ndarray:
    """Return where the mosaic is too blank to show any ground, as bool."""
    side_px = round(_COLLAR_M / pixel_m)
    stride = max(1, side_px // 2)  # even a square that the picture's edge cuts holds one of these pixels
    if not _blank(pixels[::stride, ::stride], 2).any():
        return np.zeros(pixels.shape[:2], bool)
    return _wide(_blank(pixels, 2), side_px) > 0


def suspect(pixels: np.ndarray) -> np.ndarray:
    """Return, as 255, the pixels of one file that should give way to an overlapping file's.

    This is generous: all that is nearly blank and either wide, or long and joined to the window's edge, with the
    fringe that JPEG leaves around it.
    """
    blank = _blank(pixels, 12)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(blank)
    start, size, shape = stats[:, :2], stats[:, 2:4], blank.shape[::-1]
    is_collar = ((start == 0) | (start + size == shape)).any(1) & (size >= np.minimum(_LONG_PX, shape)).any(1)
    is_collar[0] = False  # the label of all that is not blank
    joined = np.where(is_collar, 255, 0).astype(np.uint8)[parts] if is_collar.any() else 0
    return cv2.dilate(joined | _wide(blank, 31), np.ones((9, 9), np.uint8))


def padding(pixels: np.ndarray) -> np.ndarray:
    """Return, as 255, what is surely padding. It decides between files whose pixels are all suspect."""
    return _wide(_blank(pixels, 2), 15)
