"""The gradient at each pixel, shared between two of nine unsigned orientation bins (section 3.1)."""

import cv2
import numpy as np

from tilecar.detector.papers.kernel import inlined
from tilecar.detector.stage import View, grey

BINS = 9
"""Their centres are 10°, 30°, … 170°."""


def gradients(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return the magnitude, in grey levels, and the direction in degrees, by the filter [-1 0 1]."""
    image = view.once(grey)
    dx, dy = (cv2.Sobel(image, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))
    return cv2.cartToPolar(dx, dy, angleInDegrees=True)


@inlined
def vote(histogram: np.ndarray, magnitude: float, degrees: float) -> None:
    """Add a gradient to the two bins nearest its direction."""
    position = degrees * np.float32(BINS / 180) + np.float32(BINS - 0.5)
    lower = np.uint32(position)
    share = (position - np.float32(lower)) * magnitude
    histogram[lower % np.uint32(BINS)] += magnitude - share
    histogram[(lower + np.uint32(1)) % np.uint32(BINS)] += share
