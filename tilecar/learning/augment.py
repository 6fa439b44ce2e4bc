"""Makes training pictures look as if other cameras had taken them, in other light."""

import math

import cv2
import numpy as np

from tilecar.core.patches import rotations

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DARK_LEVEL, _SHADED_SHARE = 65, 0.2
_LEVELS = np.arange(256) / 255
_GRAIN = np.random.default_rng(0).standard_normal((384, 384, 3), np.float32)
"""Cutting a window out of this is much quicker than drawing each pixel's noise."""


def _grain(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return white noise (rows, cols, 3)."""
    rows, cols = shape[:2]
    if max(rows, cols) >= len(_GRAIN):
        return rng.standard_normal((rows, cols, 3), np.float32)
    top, left = int(rng.random() * (len(_GRAIN) - rows)), int(rng.random() * (len(_GRAIN) - cols))
    return _GRAIN[top : top + rows, left : left + cols]


def false_colour(pixels: np.ndarray, vigour: float = 1.0) -> np.ndarray:
    """Imitate near-infrared, red and green, taking greenness for vegetation."""
    mix = np.array([[-0.5, 1, -0.5], _LUMA, _LUMA / 2 + (0.5, 0, 0)], np.float32)
    greenness, luma, bare = cv2.split(cv2.transform(pixels.astype(np.float32), mix))
    vegetation = np.clip(cv2.blur(greenness / (luma + 20), (3, 3)) * 12 - 0.2, 0, 1)
    nir = cv2.convertScaleAbs(bare + vegetation * vigour * (luma * 0.9 + 35))
    return cv2.merge([nir, pixels[..., 0], pixels[..., 1]])


def coarsen(pixels: np.ndarray, factor: float, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Imitate pixels `factor` times as large, resampled to the present size."""
    rows, cols = pixels.shape[:2]
    small = cv2.resize(pixels, (round(cols / factor), round(rows / factor)), interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (cols, rows), interpolation=interpolation)


def _shade(pixels: np.ndarray, gsd_m: float, rng: np.random.Generator) -> np.ndarray:
    """Cast the bluish shadow of bare branches (dappled), a crown (ragged) or a building (straight)."""
    rows, cols = pixels.shape[:2]
    knot_px = (0.6, 2.5, 15, 15)[int(rng.random() * 4)] / gsd_m
    knots = rng.standard_normal((2 + int(rows / knot_px), 2 + int(cols / knot_px)), np.float32)
    field = cv2.resize(knots, (cols, rows), interpolation=cv2.INTER_LINEAR)
    shadow = np.clip(field * (knot_px * gsd_m * 2) + 0.5, 0, 1)
    depth = rng.uniform(0.22, 0.6) if knot_px * gsd_m > 1 else rng.uniform(0.45, 0.8)
    dark = cv2.transform(pixels, np.column_stack([np.diag([0.9, 1, 1.2]) * depth, np.full(3, rng.uniform(0, 25))]))
    return cv2.blendLinear(dark, pixels, shadow, 1 - shadow)


def is_foliage(pixels: np.ndarray) -> bool:
    """Tell whether a patch is mostly green and rough, as a tree's crown is."""
    red, green, blue = pixels[::4, ::4].astype(int).transpose(2, 0, 1)
    return bool(np.mean((green > red + 2) & (green > blue + 6)) > 0.75 and green.std() > 10)


def overhang(pixels: np.ndarray, leaves: np.ndarray, gsd_m: float, rng: np.random.Generator) -> np.ndarray:
    """Let a ragged crown of `leaves` reach in from one side, to about the middle of a patch."""
    rows, cols = pixels.shape[:2]
    y, x = ((np.arange(side, dtype=np.float32) - side / 2) * gsd_m for side in (rows, cols))
    radius_m, bearing = rng.uniform(2, 4), rng.uniform(0, 2 * np.pi)
    centre = (radius_m + rng.uniform(-0.2, 1.2)) * np.array([np.cos(bearing), np.sin(bearing)])
    ragged = cv2.resize(rng.standard_normal((rows // 4, cols // 4), np.float32), (cols, rows)) * 0.4
    cover = np.clip((radius_m - np.hypot(x - centre[0], y[:, None] - centre[1]) + ragged) * 2, 0, 1).astype(np.float32)
    return cv2.blendLinear(leaves, pixels, cover, 1 - cover)


def _recolour(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the bands, the saturation and the white balance."""
    kind, shuffle = rng.random(2)
    if kind < 0.18:
        pixels = false_colour(pixels, rng.uniform(0.5, 1.8))
    saturation = 0 if kind > 0.88 else math.exp(rng.uniform(-0.8, 0.7))
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    if saturation:
        mix *= np.exp(rng.normal(0, 0.06, (3, 1)))
    return cv2.transform(pixels, mix[rng.permutation(3)] if shuffle < 0.2 else mix)


def _retone(pixels: np.ndarray, rng: np.random.Generator, *, gently: bool) -> np.ndarray:
    """Change the exposure, the contrast and the haze. `gently` keeps what detail the shadows have."""
    gamma, exposure, contrast, haze = rng.random(4)
    tones = np.minimum(_LEVELS ** math.exp(gamma * (0.6 if gently else 0.95) - 0.5) * math.exp(exposure * 0.6 - 0.3), 1)
    if contrast < 0.15:  # as a display stretch does: black cars lose their windows, and white ones their edges
        low, high = 0 if gently else rng.uniform(0, 0.12), rng.uniform(0.75, 1)
        tones = np.clip((tones - low) / (high - low), 0, 1)
    if haze < 0.3:
        tones += rng.uniform(0, 0.25 if gently else 0.5) * (rng.uniform(0.2, 0.8) - tones)
    return cv2.LUT(pixels, (tones * 255 + 0.5).astype(np.uint8))


def _refocus(pixels: np.ndarray, gsd_m: float, source_m: float, rng: np.random.Generator) -> np.ndarray:
    """Blur, sharpen or coarsen. Imagery that is soft already is seldom made softer."""
    kind, colour = rng.random(2)
    room = 1 if source_m < 0.18 else 0.25
    if kind < 0.22 * room:
        interpolation = (cv2.INTER_LINEAR, cv2.INTER_CUBIC)[int(rng.random() * 2)]
        pixels = coarsen(pixels, max(1, rng.uniform(0.18, 0.34) / gsd_m), interpolation)
    elif kind < 0.42 * room:
        along, across = rng.uniform(0.05, 0.18) * np.exp(rng.normal(0, 0.25, 2)) / gsd_m
        pixels = cv2.GaussianBlur(pixels, (0, 0), along, sigmaY=across)
    if rng.random() < 0.25:
        amount, soft = rng.uniform(0.3, 1.6), cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.1, 0.3) / gsd_m)
        pixels = cv2.addWeighted(pixels, 1 + amount, soft, -amount, 0)
    if colour < 0.12:  # pan-sharpening: the colour is coarser than the brightness
        soft = cv2.cvtColor(cv2.blur(pixels, (5, 5)), cv2.COLOR_RGB2YCrCb)
        soft[..., 0] = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        pixels = cv2.cvtColor(soft, cv2.COLOR_YCrCb2RGB)
    return pixels


def vary(pixels: np.ndarray, gsd_m: float, source_m: float, rng: np.random.Generator) -> np.ndarray:
    """Return uint8 pixels (row, col, 3) with their light, colour and sharpness changed at random.

    `gsd_m` is the size of these pixels, and `source_m` that of the imagery's own. What is dark already is only
    brightened: a car that the changes hid would teach that a blank is a car.
    """
    shade, noise, jpeg = rng.random(3)
    rows, cols = pixels.shape[:2]
    is_dark = sum(cv2.mean(pixels[rows // 4 : -rows // 4, cols // 4 : -cols // 4])) / 3 < _DARK_LEVEL
    if is_shaded := shade < _SHADED_SHARE and not is_dark:
        pixels = _shade(pixels, gsd_m, rng)
    pixels = _retone(_recolour(pixels, rng), rng, gently=is_dark or is_shaded)
    if noise < 0.2:
        mix = np.eye(3) if noise < 0.06 else np.full((3, 3), 3**-0.5)  # coloured or grey
        mix *= rng.uniform(0.5, 2.5 if is_dark or is_shaded else 6)
        pixels = cv2.add(pixels, cv2.transform(_grain(pixels.shape, rng), mix), dtype=cv2.CV_8U)
    pixels = _refocus(pixels, gsd_m, source_m, rng)
    if jpeg < 0.08:
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 92))])[1]
        pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return pixels


def random_axes(angle: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return matrices (n, 2, 2) that turn by each angle, after a random change of scale, a shear and a mirroring."""
    count = len(angle)
    scale = np.exp(np.clip(rng.normal(0, 0.1, (count, 1)), -0.25, 0.25) + rng.normal(0, 0.04, (count, 2)))
    shear = np.eye(2) + rng.normal(0, 0.04, (count, 1, 1)) * [[0, 1], [0, 0]]
    return rotations(angle) @ shear * (scale * (rng.integers(0, 2, (count, 2)) * 2 - 1))[:, None]
