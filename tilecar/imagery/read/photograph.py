"""Judges from sampled patches whether rasters are photographs that can show cars, and what stretch they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tilecar.imagery.read.patches import Patch, Sampler
from tilecar.imagery.read.stretch import DULL_RANGE, Stretch, fit_stretch, lift_dull

_FEW, _MANY = 32, 200
"""Patches for a first look, and before a survey is called dull or useless."""
_FINE_M = 0.6
_COARSE_LAGS = 4
_BLURRED, _SOFT, _SHARP = 0.23, 0.32, 0.4
"""Bounds on `_sharpness`. Its median is about 0.18 for pixels enlarged from 1.5 m, 0.27 from 1 m, and over 0.4 for
most surveys."""
_BOLD = 0.15
"""The curvature, as a share of the survey's range, of something as plain as a car. One sharp patch that has it makes
a photograph, since a town may lie in a coarse backdrop."""
_LEAST_JUDGED = 4
_VISIBLE = 0.012
"""Curvature below this share of the survey's range is rounding or compression."""
_BLOCKY_M = 0.7
_SMOOTH_AS_HEIGHTS = 0.001
"""The grain, as a share of the range, below which one band is no photograph."""
_NEAR_BLACK = 0.04
"""As a share of the survey's white."""
_NEAR_WHITE = 240
_GREY = np.full((1, 3), 1 / 3, np.float32)

BLANK = "blank, or all of one value"
ENLARGED = "it has no detail as small as a car, as when coarser pixels are enlarged"
SOFT = "it is as blurred as if its pixels measured a metre, so expect many cars to be missed"
HEIGHTS = "its one band looks like a height model"


@dataclass(frozen=True)
class Verdict:
    """What a sample says."""

    fault: str | None = None
    """Why this is no usable photograph."""
    stretch: Stretch | None = None
    is_soft: bool = False
    """Whether it shows cars, but barely."""


def judge(sampler: Sampler, *, is_8_bit: bool, is_one_band: bool, is_costly: bool = False) -> Verdict:
    """Look at as few patches as will settle it. Ordinary 8-bit imagery takes four or eight.

    If patches are costly, the first look is the only one.
    """
    patches: list[Patch] = []
    for count in (_FEW,) if is_costly else (_FEW, _MANY):
        for patch in sampler.patches(count):
            patches.append(patch)
            is_due = len(patches).bit_count() == 1  # at 1, 2, 4 and so on, so that judging stays cheap
            if is_8_bit and is_due and _Sample(patches, is_8_bit).is_ordinary:
                return Verdict()
        if not patches:  # nothing could be read, which the scan will report
            return Verdict(stretch=None if is_8_bit else Stretch(0, 255))
        sample = _Sample(patches, is_8_bit)
        verdict = sample.verdict(is_one_band)
        if not verdict.fault and not (is_8_bit and sample.is_dull):
            break
    return verdict


class _Sample:
    """Patches without their fill."""

    def __init__(self, patches: Sequence[Patch], is_8_bit: bool) -> None:
        patches, self._is_8_bit = _without_fill(patches, is_8_bit), is_8_bit
        self._values = _present(patches)
        self._greys = [Patch(cv2.transform(patch.values, _GREY), patch.pixel_m) for patch in patches]
        greys = self._values @ _GREY[0] if len(self._values) else [0]
        self._low, self._high = np.percentile(greys, [0.1, 99.9], method="nearest").tolist()

    @property
    def is_dull(self) -> bool:
        """Whether 8-bit imagery has a narrow range."""
        return self._high - self._low < DULL_RANGE

    @property
    def is_ordinary(self) -> bool:
        """Whether 8-bit imagery is fit to be scanned as it is."""
        return not self.is_dull and self._usual_sharpness > _SHARP

    def verdict(self, is_one_band: bool) -> Verdict:
        if not len(self._values):
            return Verdict(BLANK)
        if self._is_8_bit:
            stretch = lift_dull(self._values) if self.is_dull and self._has_shapes() else None
            if not stretch and (self._high < 255 - _NEAR_WHITE or self._low > _NEAR_WHITE):
                return Verdict(BLANK)
        elif is_one_band and self._is_like_heights():
            return Verdict(HEIGHTS)
        else:
            stretch = fit_stretch(self._values)
        if self._usual_sharpness < _BLURRED and not self._has_bold_detail():
            return Verdict(ENLARGED)
        return Verdict(stretch=stretch, is_soft=self._usual_sharpness < _SOFT)

    @cached_property
    def _sharpness(self) -> np.ndarray:
        """Of each patch that shows enough to tell."""
        found = (_sharpness(grey, _VISIBLE * (self._high - self._low)) for grey in self._greys)
        return np.array([each for each in found if each is not None])

    @property
    def _usual_sharpness(self) -> float:
        return float(np.median(self._sharpness)) if len(self._sharpness) >= _LEAST_JUDGED else np.nan

    def _has_bold_detail(self) -> bool:
        found = (_sharpness(grey, _BOLD * (self._high - self._low)) for grey in self._greys)
        return any(each and each > _SHARP for each in found)

    @cached_property
    def _grain(self) -> float:
        """The usual curvature from pixel to pixel."""
        some = self._greys[:: len(self._greys) // _FEW + 1]
        return float(np.median(np.concatenate([[0], *(_curvature(grey.values, 1) for grey in some)])))

    def _has_shapes(self) -> bool:
        """Tell a faint picture from mere noise, which averages out."""
        means = np.ravel([cv2.resize(grey.values, (8, 8), interpolation=cv2.INTER_AREA) for grey in self._greys])
        means = means[~np.isnan(means)]
        return len(means) > 0 and float(np.ptp(means)) > 2 + 2 * self._grain

    def _is_like_heights(self) -> bool:
        """Heights lack the grain of a photograph, or are fractions that stand far above their own range."""
        is_altitude = self._low > max(255, self._high - self._low) and bool((self._values % 1).any())
        return is_altitude or self._grain < _SMOOTH_AS_HEIGHTS * (self._high - self._low)


def _present(patches: Sequence[Patch]) -> np.ndarray:
    return np.concatenate([np.empty((0, 3), np.float32), *(patch.present for patch in patches)])


def _without_fill(patches: Sequence[Patch], is_8_bit: bool) -> list[Patch]:
    """Take out undeclared fill values and collars, which would set the range."""
    patches = [patch for patch in patches if (patch.present != patch.present[:1]).any()]
    for is_outermost in (True, False, False):  # a survey may have several fill values, beyond each other
        levels = np.unique(_present(patches)[:, 0]).tolist()
        if len(levels) < 4:
            break
        for end, neighbour in (levels[:2], levels[:-3:-1]):
            if abs(end - neighbour) > (levels[-2] - levels[1]) / 10 or (is_outermost and not is_8_bit):
                patches = [_blanked(patch, end, end) for patch in patches]
    if not len(values := _present(patches)):
        return []
    black = _NEAR_BLACK * float(np.percentile(values, 99.9))
    for low, high in [(_NEAR_WHITE, 255)] * is_8_bit + [(-black, black)]:
        rest = [_blanked(patch, low, high) for patch in patches]
        if sum(len(patch.present) for patch in rest) > len(values) / 20:  # or else the picture itself is so
            patches = rest
    return patches


def _blanked(patch: Patch, low: float, high: float) -> Patch:
    """Return a patch without any area in this range, nor the fringe that resampling and JPEG leave around it."""
    is_fill = cv2.inRange(patch.values, (low,) * 3, (high,) * 3)
    area = cv2.erode(is_fill, np.ones((5, 5), np.uint8))
    if not area.any():
        return patch
    fringe = cv2.dilate(area, np.ones((13, 13), np.uint8)) | is_fill
    return Patch(np.where(fringe[..., None], np.float32(np.nan), patch.values), patch.pixel_m)


def _curvature(grey: np.ndarray, lag: int) -> np.ndarray:
    """Return the size of the second differences down the columns and along the rows, where there are values."""
    both = [np.ravel(each[2 * lag :] + each[: -2 * lag] - 2 * each[lag:-lag]) for each in (grey, grey.T)]
    values = np.abs(np.concatenate(both)).astype(float)
    return values[~np.isnan(values)]


def _sharpness(grey: Patch, least: float) -> float | None:
    """Return a patch's curvature over `_FINE_M` against that over a few times as far, if it has at least `least`."""
    lag = max(1, round(_FINE_M / grey.pixel_m))
    fine, coarse = _curvature(grey.values, lag), _curvature(grey.values, _COARSE_LAGS * lag)
    if len(coarse) < grey.values.size / 4:
        return None
    fine_rms, coarse_rms = (float(np.sqrt(np.mean(each**2))) for each in (fine, coarse))
    is_fine_the_evidence = fine_rms > _SHARP * coarse_rms
    if not coarse_rms or (fine_rms if is_fine_the_evidence else coarse_rms) <= least:
        return None
    return 0.0 if _is_blocky(grey) else fine_rms / coarse_rms


def _is_blocky(grey: Patch) -> bool:
    """Tell whether coarse pixels were enlarged by repeating them, so that few rows or columns differ from the next."""
    steps = [np.abs(np.diff(each, axis=0)) for each in (grey.values, grey.values.T)]
    shares = [(each > 0).any(1).sum() / max(1, (each >= 0).any(1).sum()) for each in steps]
    return max(shares) * _BLOCKY_M < grey.pixel_m
