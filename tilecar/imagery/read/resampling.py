"""Resampling from an asset's pixels to a geobox's, the same however the ground was cut into files.

Over one geobox the relation between the two is affine. It is rounded to binary fractions, which has two
effects. Files that share a pixel grid get the very same numbers, so they can be pasted together before
they are resampled. And OpenCV's arithmetic on coordinates is exact, so cropping changes no pixel.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from affine import Affine
from rasterio.windows import Window

from tilecar.core import windows
from tilecar.core.crs import same_crs, transformer
from tilecar.core.grid import GeoBox, affine, apply, linear, rounded

_SLOPE_STEP, _SHIFT_STEP = 1 / 2048, 1 / 32
_SHRINK_EARLY = 0.2937
"""Pixels 1.7 times too fine are already averaged in twos, since interpolation alone would alias them. The odd
digits keep real ratios off the limit."""
_PROBE_PX = 256
_IDENTITY = (1.0, 0.0, 0.0, 1.0)


def geobox_to_crs(geobox: GeoBox, crs_wkt: str) -> Affine:
    """Return the affine transform from a geobox's pixels to the map coordinates of any CRS."""
    if same_crs(geobox.crs_wkt, crs_wkt):
        return geobox.transform
    centre = np.array([geobox.width, geobox.height]) / 2
    points = apply(geobox.transform, centre + _PROBE_PX * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]))
    moved = np.column_stack(transformer(geobox.crs_wkt, crs_wkt).transform(*points.T))
    slope = (moved[:2] - moved[2:]).T / (2 * _PROBE_PX)
    return affine(slope, moved.mean(0) - slope @ centre)


@dataclass(frozen=True)
class Resampling:
    """How a geobox is made from one grid of source pixels, counted from an origin near the geobox's centre."""

    shrink: tuple[int, int]
    """How many source rows and columns are averaged into one before interpolating."""
    to_averaged: Affine
    """From the geobox's pixels to the averaged ones."""

    @classmethod
    def of(cls, geobox: GeoBox, to_asset: Affine) -> tuple["Resampling", tuple[int, int]]:
        """Return the resampling of an asset, and the asset's row and column at the origin."""
        shrink = np.maximum(1, np.floor(np.hypot(*linear(to_asset).T) + _SHRINK_EARLY))
        slope = rounded(linear(to_asset) / shrink[:, None], _SLOPE_STEP)
        centre = np.array([geobox.width // 2, geobox.height // 2], float)
        # Pixels of the right size are moved by up to half of one, not blurred.
        position = rounded(apply(to_asset, centre), 1 if tuple(slope.flat) == _IDENTITY else _SHIFT_STEP)
        origin = np.floor(position)
        shift = rounded((position - origin) / shrink, _SHIFT_STEP) - slope @ centre
        return cls((int(shrink[1]), int(shrink[0])), affine(slope, shift)), (int(origin[1]), int(origin[0]))

    @property
    def to_source(self) -> Affine:
        """From the geobox's pixels to the source's."""
        return Affine.scale(*self.shrink[::-1]) @ self.to_averaged

    @property
    def _is_shift(self) -> bool:
        return tuple(linear(self.to_averaged).flat) == _IDENTITY

    def _averaged_window(self, target: Window) -> Window:
        return windows.transformed(target, self.to_averaged, 0 if self._is_shift else 1)

    def source_window(self, target: Window) -> Window:
        """Return the source pixels that a window of the geobox is made from."""
        (left, top, width, height), (rows, cols) = self._averaged_window(target).flatten(), self.shrink
        return Window(left * cols, top * rows, width * cols, height * rows)

    def target_window(self, source: Window) -> Window:
        """Return the window of the geobox on which some source pixels have any effect."""
        to_geobox = ~self.to_averaged @ Affine.scale(1 / self.shrink[1], 1 / self.shrink[0])
        margin = 0 if self._is_shift else 2 * np.abs(linear(~self.to_averaged)).sum(1).max()
        return windows.transformed(source, to_geobox, margin)

    def resample(self, pixels: np.ndarray, target: Window) -> np.ndarray:
        """Turn the pixels of `source_window(target)` into those of `target`."""
        averaged = self._averaged_window(target)
        if self.shrink != (1, 1):
            pixels = cv2.resize(pixels, (averaged.width, averaged.height), interpolation=cv2.INTER_AREA)
        if self._is_shift:
            return pixels
        # OpenCV puts whole coordinates at the centres of pixels.
        matrix = (
            Affine.translation(-averaged.col_off - 0.5, -averaged.row_off - 0.5)
            @ self.to_averaged
            @ Affine.translation(target.col_off + 0.5, target.row_off + 0.5)
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, np.reshape(matrix[:6], (2, 3)), (target.width, target.height), flags=flags)
