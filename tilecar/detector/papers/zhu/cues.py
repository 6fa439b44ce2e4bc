"""The edge and corner maps (section 2.1)."""

import cv2
import numpy as np

from tilecar.detector.stage import View, grey

_WEAK, _STRONG = 40, 90
"""Canny's thresholds on the Sobel magnitude of the smoothed image."""
_HYSTERESIS_PX = 6
_HARRIS_K, _HARRIS_LEAST = 0.04, 2e-6


def gradient(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return the Sobel derivatives of the smoothed image."""
    return cv2.spatialGradient(cv2.GaussianBlur(view.once(grey), (5, 5), 1))


def edges(view: View) -> np.ndarray:
    """Return Canny's edges as 0 and 1. A weak edge counts only within a few steps of a strong one.

    Unbounded hysteresis would let a pixel depend on ground at any distance.
    """
    dx, dy = view.once(gradient)
    weak, strong = (cv2.Canny(dx, dy, least, least, L2gradient=True) for least in (_WEAK, _STRONG))
    for _ in range(_HYSTERESIS_PX):
        strong = cv2.bitwise_and(cv2.dilate(strong, None), weak)
    return strong & 1


def corners(view: View) -> np.ndarray:
    """Return the local maxima of Harris's measure as 0 and 1. The threshold is fixed, not the image's own."""
    measure = cv2.cornerHarris(view.once(grey), 3, 3, _HARRIS_K)
    return ((measure > _HARRIS_LEAST) & (measure == cv2.dilate(measure, None))).view(np.uint8)
