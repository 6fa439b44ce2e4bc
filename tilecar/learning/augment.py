"""Makes training pictures look as if other cameras had taken them, in other light."""

import cv2
import numpy as np

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LEVELS = np.arange(256) / 255


def false_colour(pixels: np.ndarray, vigour: float = 1.0) -> np.ndarray:
    """Imitate near-infrared, red and green, taking greenness for vegetation."""
    greenness = cv2.transform(pixels.astype(np.float32), np.array([[-0.5, 1, -0.5]], np.float32))
    luma = cv2.transform(pixels.astype(np.float32), _LUMA[None])
    vegetation = np.clip(cv2.blur(greenness / (luma + 20), (3, 3)) * 12 - 0.2, 0, 1)
    nir = luma * 0.5 + pixels[..., 0] * 0.5 + vegetation * vigour * (luma * 0.9 + 35)
    return cv2.merge([np.clip(nir, 0, 255).astype(np.uint8), pixels[..., 0], pixels[..., 1]])


def coarsen(pixels: np.ndarray, factor: float) -> np.ndarray:
    """Imitate pixels `factor` times as large, resampled to the present size."""
    rows, cols = pixels.shape[:2]
    small = cv2.resize(pixels, (round(cols / factor), round(rows / factor)), interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (cols, rows), interpolation=cv2.INTER_LINEAR)


def _shade(pixels: np.ndarray, gsd_m: float, rng: np.random.Generator) -> np.ndarray:
    """Cast the bluish shadow of a building (straight) or a tree (ragged)."""
    rows, cols = pixels.shape[:2]
    knot_px = (2.5 if rng.random() < 0.5 else 15) / gsd_m
    knots = rng.standard_normal((2 + int(rows / knot_px), 2 + int(cols / knot_px)), np.float32)
    field = cv2.resize(knots, (cols, rows), interpolation=cv2.INTER_LINEAR)
    shadow = np.clip(field * knot_px * gsd_m * 2 + 0.5, 0, 1)
    depth = rng.uniform(0.2, 0.6)
    dark = cv2.transform(pixels, np.column_stack([np.diag([0.9, 1, 1.2]) * depth, np.full(3, rng.uniform(0, 18))]))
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


def vary(pixels: np.ndarray, gsd_m: float, rng: np.random.Generator) -> np.ndarray:
    """Return uint8 pixels (row, col, 3) with their light, colour and sharpness changed at random."""
    shade, colour, shuffle, haze, focus, noise, jpeg = rng.random(7)
    if shade < 0.2:
        pixels = _shade(pixels, gsd_m, rng)
    if colour < 0.15:
        pixels = false_colour(pixels, rng.uniform(0.5, 1.6))
    saturation = 0 if colour > 0.88 else rng.uniform(0.5, 1.5)
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    if saturation:
        mix *= np.exp(rng.normal(0, 0.05, (3, 1)))
    pixels = cv2.transform(pixels, mix[rng.permutation(3)] if shuffle < 0.15 else mix)

    tones = np.minimum(_LEVELS ** np.exp(rng.uniform(-0.5, 0.3)) * np.exp(rng.uniform(-0.3, 0.3)), 1)
    if haze < 0.35:
        tones += rng.uniform(0, 0.45) * (rng.uniform(0.3, 0.8) - tones)
    pixels = cv2.LUT(pixels, (tones * 255 + 0.5).astype(np.uint8))

    if focus < 0.25:
        pixels = coarsen(pixels, max(1, rng.uniform(0.18, 0.33) / gsd_m))
    elif focus < 0.45:
        softness = rng.uniform(-1, 1)  # below zero it sharpens
        pixels = cv2.addWeighted(pixels, 1 - softness, cv2.GaussianBlur(pixels, (0, 0), 0.12 / gsd_m), softness, 0)
    if noise < 0.2:
        grain = rng.standard_normal(pixels.shape[:2], np.float32) * rng.uniform(1, 6)
        pixels = cv2.add(pixels, cv2.merge([grain] * 3), dtype=cv2.CV_8U)
    if jpeg < 0.1:
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 90))])[1]
        pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return pixels


def random_axes(angle: float, rng: np.random.Generator) -> np.ndarray:
    """Return a 2×2 matrix that turns by `angle`, after a random change of scale and a mirroring."""
    cos, sin = np.cos(angle), np.sin(angle)
    scale = np.exp(np.clip(rng.normal(0, 0.1), -0.25, 0.25) + rng.normal(0, 0.03, 2))
    return np.array([[cos, -sin], [sin, cos]]) * scale * (rng.integers(0, 2, 2) * 2 - 1)
