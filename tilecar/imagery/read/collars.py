"""Padding that a file may not declare. No rule here changes a pixel."""

import cv2
import numpy as np

_COLLAR_M = 4.0
"""Blank ground is a collar where a square of this side fits in it. None fits inside a car."""
_FILL_M = 16.0
"""The same for a colour other than black or white. A smooth roof, once compressed, may be of one colour too."""
_NOISY_PIXEL, _NOISY_MEAN, _NOISY_RELIEF = 20, 10, 3
"""How many levels from black or white a noisy collar's pixels and their local mean may be, and how much that varies."""
_LONG_PX = 100
PRESENT, NOT_PADDING, NOT_SUSPECT = 1, 2, 3


def _blank(pixels: np.ndarray, tolerance: int) -> np.ndarray:
    black = cv2.inRange(pixels, (0, 0, 0), (tolerance,) * 3)
    return black | cv2.inRange(pixels, (255 - tolerance,) * 3, (255, 255, 255))


def _square(side_px: int) -> np.ndarray:
    return np.ones((side_px | 1, side_px | 1), np.uint8)


def _wide(mask: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, _square(side_px))


def collar(pixels: np.ndarray, pixel_m: float) -> np.ndarray:
    """Return where the mosaic is too blank to show any ground, as bool. Where it has no files, it is black."""
    side_px = max(3, round(_COLLAR_M / pixel_m) | 1)
    stride = max(1, side_px // 2)  # even a square that the image's edge cuts holds one of these pixels
    few, found = pixels[::stride, ::stride], np.zeros(pixels.shape[:2], np.uint8)
    if _blank(few, _NOISY_PIXEL).any():
        found = _wide(_blank(pixels, 2), side_px)
        found |= _noisy_collar(pixels, found, side_px)
    if (_one_colour(few, 1) & ~found[::stride, ::stride]).any():
        found |= _one_colour(pixels, round(_FILL_M / pixel_m))
    return found > 0


def _noisy_collar(pixels: np.ndarray, pure: np.ndarray, side_px: int) -> np.ndarray:
    """Return what lossy compression has made of black or white padding.

    Unlike a shadow or a roof, that is flat once its noise is averaged, and the photograph does not enclose it.
    """
    nearly = _blank(pixels, _NOISY_PIXEL)
    if not (cv2.erode(nearly, _square(side_px)) & ~pure).any():
        return np.zeros_like(pure)
    mean = cv2.blur(pixels, (side_px // 2, side_px // 2))
    relief = cv2.morphologyEx(cv2.cvtColor(mean, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, _square(side_px))
    core = cv2.erode(nearly & _blank(mean, _NOISY_MEAN), _square(side_px)) & cv2.inRange(relief, 0, _NOISY_RELIEF)
    found = cv2.dilate(core, _square(side_px + side_px // 2 + 3)) & nearly
    _, parts = cv2.connectedComponents(found | pure)
    outside = np.concatenate([parts[pure > 0], parts[[0, -1]].ravel(), parts[:, [0, -1]].ravel()])
    return found * np.isin(parts, np.unique(outside))


def _one_colour(pixels: np.ndarray, side_px: int) -> np.ndarray:
    """Return where a fill of any one colour holds a square of this side."""
    is_flat = cv2.inRange(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _square(3)), (0, 0, 0), (0, 0, 0))
    return cv2.dilate(_wide(is_flat, side_px), _square(3))


def _suspect(pixels: np.ndarray) -> np.ndarray:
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


def grade(pixels: np.ndarray, present: np.ndarray | None) -> np.ndarray:
    """Return how surely each pixel of one file shows ground: 0 if it is masked, up to `NOT_SUSPECT`."""
    grades = np.full(pixels.shape[:2], NOT_SUSPECT, np.uint8)
    grades[_suspect(pixels) > 0] = NOT_PADDING
    grades[_wide(_blank(pixels, 2), 15) > 0] = PRESENT  # surely padding, which is still better than nothing
    return grades if present is None else grades & present
