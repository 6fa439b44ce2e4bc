"""One linear stretch for a survey's data of more than 8 bits."""

from dataclasses import dataclass

import cv2
import numpy as np

_FULL_SCALES = (1, 255, 1023, 2047, 4095, 8191, 16383, 32767, 65535)


@dataclass(frozen=True)
class Stretch:
    """`low` becomes black and `high` white."""

    low: float
    high: float

    def apply(self, plane: np.ndarray) -> np.ndarray:
        """Return one band as uint8."""
        if plane.dtype not in (np.uint16, np.int16, np.float32):
            with np.errstate(over="ignore"):
                plane = plane.astype(np.float32)
        if plane.dtype == np.float32:
            plane = np.clip(plane, self.low, self.high)  # OpenCV turns huge values black
        gain = 255 / (self.high - self.low)
        return cv2.addWeighted(plane, gain, plane, 0, -self.low * gain, dtype=cv2.CV_8U)


def is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    """Tell where every band of `values` (band, ...) holds the nodata value."""
    with np.errstate(over="ignore"):
        return (values == nodata).all(0)


def fit_stretch(values: np.ndarray) -> Stretch:
    """Choose a stretch from a sample (band, n) of pixels that have data.

    Imagery that fills a usual range, such as 0–4095, keeps its tones. Other imagery is stretched between
    percentiles, with the median no darker than a fifth of white.
    """
    values = values[:, np.isfinite(values).all(0) & (values != 0).any(0)]
    if not values.size:
        return Stretch(0, 255)
    scene = values[:, values.min(0) < values.max()]  # without a white collar
    low, median, high = np.percentile(scene if scene.size else values, [0.1, 50, 99.9], method="nearest").tolist()
    full = next((scale for scale in _FULL_SCALES if scale >= high), np.inf)
    if 0 <= low < 0.4 * full and high > 0.55 * full and median > 0.1 * full:
        return Stretch(0, full)
    spread = high - low or abs(high) or 1
    low = 0 if 0 <= low < 0.25 * high else low - 0.05 * spread
    high = low + min(max(high - low, spread), 5 * (median - low) or spread)
    digits = 1 - int(np.floor(np.log10(high - low)))
    return Stretch(round(low, digits), round(high, digits))
