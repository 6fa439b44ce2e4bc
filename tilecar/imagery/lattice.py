"""Resampling from a tile's pixels to a frame's, the same however the ground was cut into files.

Over one frame the relation between the two is affine. It is rounded to binary fractions, which has two
effects. Files that share a pixel lattice get the very same numbers, so they can be pasted together before
they are resampled. And OpenCV's arithmetic on coordinates is exact, so cropping changes no pixel.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from affine import Affine

from tilecar.core.grid import Frame, affine, apply, linear
from tilecar.core.ground import same_crs, transformer
from tilecar.imagery.tile import Span

_SLOPE_STEPS, _SHIFT_STEPS = 2048, 32
_TIE = 0.4937  # not 0.5, where the round numbers of real grids would fall either way
_IDENTITY = (1.0, 0.0, 0.0, 1.0)


def _rounded(values: np.ndarray, steps: int) -> np.ndarray:
    return np.floor(values * steps + _TIE) / steps


def frame_to_crs(frame: Frame, crs_wkt: str) -> Affine:
    """Return the affine transform from a frame's pixels to the map coordinates of any CRS."""
    if same_crs(frame.crs_wkt, crs_wkt):
        return frame.to_map
    centre, step = np.array([frame.width, frame.height]) / 2, 256
    points = apply(frame.to_map, centre + step * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]))
    moved = np.column_stack(transformer(frame.crs_wkt, crs_wkt).transform(*points.T))
    slope = (moved[:2] - moved[2:]).T / (2 * step)
    shift = moved.mean(0) - slope @ centre
    return affine(slope, shift)


def intersection(first: Span, second: Span) -> Span | None:
    """Return what two windows share."""
    rows, cols = ((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(first, second, strict=True))
    return (rows, cols) if rows[0] < rows[1] and cols[0] < cols[1] else None


def within(span: Span, outer: Span) -> tuple[slice, slice]:
    """Return the index of `span` in an array that holds `outer`."""
    rows, cols = (slice(a[0] - b[0], a[1] - b[0]) for a, b in zip(span, outer, strict=True))
    return rows, cols


def shape_of(span: Span) -> tuple[int, int]:
    """Return a window's height and width."""
    return span[0][1] - span[0][0], span[1][1] - span[1][0]


def _reach(transform: Affine, span: Span, margin: float) -> Span:
    """Return the window that holds `span` once transformed, with a margin."""
    points = apply(transform, np.array([(col, row) for row in span[0] for col in span[1]], float))
    (left, top), (right, bottom) = points.min(0) - margin, points.max(0) + margin
    return (math.floor(top), math.ceil(bottom)), (math.floor(left), math.ceil(right))


@dataclass(frozen=True)
class Lattice:
    """Source pixels as a frame sees them, counted from an origin near the frame's centre."""

    shrink: tuple[int, int]
    """How many source rows and columns are averaged into one before interpolating."""
    from_frame: Affine
    """From the frame's pixels to the averaged ones."""

    @classmethod
    def of(cls, frame: Frame, to_source: Affine) -> tuple["Lattice", tuple[int, int]]:
        """Return the lattice of a tile, and the tile's row and column at the lattice's origin."""
        shrink = np.maximum(1, np.floor(np.hypot(*linear(to_source).T) + 0.2937))
        slope = _rounded(linear(to_source) / shrink[:, None], _SLOPE_STEPS)
        centre = np.array([frame.width // 2, frame.height // 2], float)
        # Pixels of the right size are moved by up to half of one, not blurred.
        position = _rounded(apply(to_source, centre), 1 if tuple(slope.flat) == _IDENTITY else _SHIFT_STEPS)
        origin = np.floor(position)
        shift = _rounded((position - origin) / shrink, _SHIFT_STEPS) - slope @ centre
        lattice = cls((int(shrink[1]), int(shrink[0])), affine(slope, shift))
        return lattice, (int(origin[1]), int(origin[0]))

    @property
    def _is_shift(self) -> bool:
        return tuple(linear(self.from_frame).flat) == _IDENTITY

    def source_span(self, target: Span) -> Span:
        """Return the source pixels that a window of the frame is made from."""
        span = _reach(self.from_frame, target, 0 if self._is_shift else 1)
        rows, cols = ((start * k, stop * k) for (start, stop), k in zip(span, self.shrink, strict=True))
        return rows, cols

    def target_span(self, source: Span) -> Span:
        """Return the window of the frame on which some source pixels have any effect."""
        to_frame = ~self.from_frame @ Affine.scale(1 / self.shrink[1], 1 / self.shrink[0])
        margin = 0 if self._is_shift else 2 * np.abs(linear(~self.from_frame)).sum(1).max()
        return _reach(to_frame, source, margin)

    def resample(self, image: np.ndarray, target: Span) -> np.ndarray:
        """Turn an image of `source_span(target)` into one of `target`."""
        (top, _), (left, _) = self.source_span(target)
        rows, cols = self.shrink
        if (rows, cols) != (1, 1):
            image = cv2.resize(image, (image.shape[1] // cols, image.shape[0] // rows), interpolation=cv2.INTER_AREA)
        if self._is_shift:
            return image
        # OpenCV puts whole coordinates at the centres of pixels.
        matrix = (
            Affine.translation(-left // cols - 0.5, -top // rows - 0.5)
            @ self.from_frame
            @ Affine.translation(target[1][0] + 0.5, target[0][0] + 0.5)
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, np.reshape(matrix[:6], (2, 3)), shape_of(target)[::-1], flags=flags)
