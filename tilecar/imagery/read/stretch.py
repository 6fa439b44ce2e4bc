"""One stretch for a whole survey: for data of more than 8 bits, and for dull 8-bit imagery."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

DULL_RANGE = 80
"""8-bit imagery whose greys span fewer levels than this is stretched."""
_FULL_SCALES = (1, 255, 1023, 2047, 4095, 8191, 16383, 32767, 65535)
_KNEES = (0.08, 0.88)
"""The shares of the way from black to white between which an 8-bit stretch is straight."""
_MOST_GAIN = 16


@dataclass(frozen=True)
class Stretch:
    """A straight line on which `low` is black and `high` white."""

    low: float
    high: float

    def apply(self, plane: np.ndarray) -> np.ndarray:
        """Return one band as uint8."""
        if plane.dtype == np.uint8:
            return cv2.LUT(plane, self._table)
        if plane.dtype not in (np.uint16, np.int16, np.float32):
            with np.errstate(over="ignore"):
                plane = plane.astype(np.float32)
        if plane.dtype == np.float32:
            plane = np.clip(plane, self.low, self.high)  # OpenCV turns huge values black
        gain = 255 / (self.high - self.low)
        return cv2.addWeighted(plane, gain, plane, 0, -self.low * gain, dtype=cv2.CV_8U)

    @cached_property
    def _table(self) -> np.ndarray:
        """The line bends towards its ends, so that a bright town which the sample missed is not clipped to white."""
        knees = np.clip(self.low + np.multiply(_KNEES, self.high - self.low), 0.5, 254.5)
        tones = np.clip((knees - self.low) / (self.high - self.low) * 255, 0, 255)
        return np.interp(np.arange(256), [0, *knees, 255], [0, *tones, 255]).round().astype(np.uint8)


def is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    """Tell where every band of `values` (band, ...) holds the nodata value."""
    with np.errstate(over="ignore"):
        return (values == nodata).all(0)


def fit_stretch(values: np.ndarray) -> Stretch:
    """Choose a stretch for data of more than 8 bits from a sample of its values.

    Imagery that fills a usual range, such as 0–4095, keeps its tones. Other imagery is stretched between
    percentiles, with the median no darker than a fifth of white.
    """
    low, median, high = np.percentile(values, [0.1, 50, 99.9], method="nearest").tolist()
    full = next((scale for scale in _FULL_SCALES if scale >= high), np.inf)
    if 0 <= low < 0.4 * full and high > 0.55 * full and median > 0.1 * full and high - low > DULL_RANGE / 255 * full:
        return Stretch(0, full)
    spread = high - low or abs(high) or 1
    low = 0 if 0 <= low < 0.25 * high else low - 0.05 * spread
    high = low + min(max(high - low, spread), 5 * (median - low) or spread)
    digits = 1 - int(np.floor(np.log10(high - low)))
    return Stretch(round(low, digits), round(high, digits))


def lift_dull(values: np.ndarray) -> Stretch | None:
    """Choose the stretch that lays a sample of 8-bit values between the knees. None if that would gain little."""
    low, high = np.percentile(values, [0.02, 99.98], method="nearest").tolist()
    span = max((high - low) / (_KNEES[1] - _KNEES[0]), 255 / _MOST_GAIN)
    black = (low + high) / 2 - span * sum(_KNEES) / 2
    return Stretch(round(black), round(black + span)) if span < 255 / 1.5 else None
