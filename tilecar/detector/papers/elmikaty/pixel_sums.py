"""Running sums along each row of everything that the descriptors add up over cells.

A whole block of them would take hundreds of megabytes. Windows come from the top down, so only the last 128 rows
are kept, and each row is still worked out once. The sums are integers, so they are exact and may wrap around.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from tilecar.detector.papers.elmikaty.gradients import BINS, gradients, vote
from tilecar.detector.papers.elmikaty.window_tests import WINDOW_PX
from tilecar.detector.papers.kernel import inlined, kernel
from tilecar.detector.stage import View, grey

SLOTS = 128
CHANNELS = 32
"""Nine gradient bins, nine Gabor responses, their nine squares, and padding."""
GRADIENT_UNIT, GABOR_UNIT = 1 / 64, 1 / 2
"""In grey levels."""
_WAVELENGTH_PX, _VARIANCE, _ASPECT = 10, 13.671, 10
_REACH_PX = 12


@cache
def gabor_kernels() -> np.ndarray:
    """Return the real parts of Eq. 2 at 10°, 30°, … 170°, without the taps under 1% of the envelope's peak."""
    y, x = np.mgrid[-_REACH_PX : _REACH_PX + 1, -_REACH_PX : _REACH_PX + 1]
    angle = np.radians(np.arange(10, 180, 20))[:, None, None]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    envelope = np.exp(-(along**2 + _ASPECT**2 * across**2) / (2 * _VARIANCE))
    return np.where(envelope > 0.01, envelope * np.sin(2 * np.pi * along / _WAVELENGTH_PX), 0)


class PixelSums(NamedTuple):
    """The inputs of a view, and the rows that are at hand."""

    padded: np.ndarray
    magnitude: np.ndarray
    degrees: np.ndarray
    taps: np.ndarray
    """(n, 3): kernel, row and column. The kernels are odd, so each tap also stands for its opposite."""
    tap_weights: np.ndarray
    held: np.ndarray
    """The row of the view that each slot holds."""
    sums: np.ndarray
    """(slot, col, channel)"""
    counts: np.ndarray
    """uint8 (slot, col, 16): the bins of grey."""


def _on_cache_lines(shape: tuple[int, ...]) -> np.ndarray:
    """Return int32 zeros that start on a multiple of 64 bytes, so that reading 16 of them touches one line."""
    room = np.zeros(math.prod(shape) + 16, np.int32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def pixel_sums(view: View) -> PixelSums:
    """Set up a view's sums, with no row worked out yet."""
    image, kernels = view.once(grey), gabor_kernels()
    taps = np.argwhere(kernels > 0)
    return PixelSums(
        cv2.copyMakeBorder(image, *[_REACH_PX] * 4, cv2.BORDER_REFLECT_101).astype(np.float32),
        *view.once(gradients),
        taps,
        (kernels[kernels > 0] / GABOR_UNIT).astype(np.float32),
        np.full(SLOTS, -1),
        _on_cache_lines((SLOTS, image.shape[1] + 1, CHANNELS)),
        np.zeros((SLOTS, image.shape[1] + 1, 16), np.uint8),
    )


@kernel
def _fill_row(work: PixelSums, row: int) -> None:
    width = work.magnitude.shape[1]
    responses = np.zeros((BINS, width), np.float32)
    for tap in range(len(work.taps)):
        number, y, x = work.taps[tap]
        response, weight = responses[number], work.tap_weights[tap]
        ahead, behind = work.padded[row + y, x:], work.padded[row + 2 * _REACH_PX - y, 2 * _REACH_PX - x :]
        for col in range(width):
            response[col] += weight * (ahead[col] - behind[col])
    sums, counts = work.sums[row % SLOTS], work.counts[row % SLOTS].view(np.uint64)
    values = np.zeros((width, CHANNELS), np.float32)
    for col in range(width):
        vote(values[col], work.magnitude[row, col] * np.float32(1 / GRADIENT_UNIT), work.degrees[row, col])
        for k in range(BINS):
            values[col, BINS + k], values[col, 2 * BINS + k] = responses[k, col], responses[k, col] ** 2
        level = work.padded[row + _REACH_PX, col + _REACH_PX]
        counts[col + 1, 0], counts[col + 1, 1] = counts[col, 0], counts[col, 1]
        work.counts[row % SLOTS, col + 1, np.uint64(level) >> np.uint64(4)] += 1
    flat_sums, flat_values = sums.reshape(-1), values.reshape(-1)
    for i in range(width * CHANNELS):
        flat_sums[i + CHANNELS] = flat_sums[i] + np.int32(np.rint(flat_values[i]))


@inlined
def hold_rows(work: PixelSums, top: int) -> None:
    """Make sure that the rows of a window are at hand."""
    held = work.held
    for row in range(top, top + WINDOW_PX):
        if held[row % SLOTS] != row:
            _fill_row(work, row)
            held[row % SLOTS] = row
