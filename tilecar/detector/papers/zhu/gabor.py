"""The Gabor filters of Eq. 4, run as pairs of one-dimensional filters."""

import math
from functools import cache

import cv2
import numpy as np

from tilecar.detector.stage import View, grey


def frequency(scale: int) -> float:
    """Return k for the scale v."""
    return math.pi * 2 ** (-(scale + 2) / 2)


@cache
def _factors(sigma: float, scale: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the even and odd factors along an axis that takes `share` of the frequency, out to 3 deviations."""
    k = frequency(scale)
    x = np.arange(-math.ceil(3 * sigma / k), math.ceil(3 * sigma / k) + 1)
    wave = k * np.exp(-((k * x / sigma) ** 2) / 2 + 1j * k * share * x)
    return wave.real.astype(np.float32), wave.imag.astype(np.float32)


def odd_responses(view: View, sigma: float) -> list[np.ndarray]:
    """Return the odd responses at 0° and 90°, on the finest scale. Call it through `View.once`."""
    odd, bell = _factors(sigma, 0, 1)[1], _factors(sigma, 0, 0)[0]
    return [cv2.sepFilter2D(view.once(grey), cv2.CV_32F, *pair) for pair in ((odd, bell), (bell, odd))]


def even_responses(image: np.ndarray, sigma: float) -> list[np.ndarray]:
    """Return the even responses at 45° and 135°, on three scales, with zeros beyond the image."""
    responses = []
    for scale in range(3):
        both_even, both_odd = (
            cv2.sepFilter2D(image, cv2.CV_32F, factor, factor, borderType=cv2.BORDER_CONSTANT)
            for factor in _factors(sigma, scale, math.sqrt(0.5))
        )
        responses += [both_even - both_odd, both_even + both_odd]
    return responses
