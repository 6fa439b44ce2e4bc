"""Draws a car as it looks from the air."""

import cv2
import numpy as np

_SPRITE_M = 0.025
_PAINTS = np.array(
    [(232, 232, 230), (228, 230, 234), (176, 180, 186), (150, 154, 160), (96, 100, 108), (46, 48, 54),
     (170, 36, 40), (40, 70, 140), (196, 184, 160), (70, 110, 150), (206, 208, 212)]
)  # fmt: skip


def _rounded(rows: int, cols: int, half_length: float, half_width: float, shift: float = 0) -> np.ndarray:
    """Return how far out each pixel lies in a rounded rectangle: below 1 inside."""
    y, x = (np.mgrid[:rows, :cols] - np.array([rows - 1, cols - 1])[:, None, None] / 2) * _SPRITE_M
    return (np.abs((x - shift) / half_length) ** 5 + np.abs(y / half_width) ** 4) ** 0.25


def _sprite(size_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a car that faces right, as float RGBA with its colour multiplied by its opacity."""
    length_m, width_m = size_m
    rows, cols = round(width_m / _SPRITE_M) + 8, round(length_m / _SPRITE_M) + 8
    body = _rounded(rows, cols, length_m / 2, width_m / 2)
    tail = rng.uniform(0.3, 0.43) * length_m  # a saloon's cabin ends sooner than a hatchback's
    nose = 0.25 * length_m
    cabin = _rounded(rows, cols, (nose + tail) / 2, width_m * 0.44, (nose - tail) / 2)
    roof = _rounded(rows, cols, (nose + tail) / 2 - 0.6, width_m * 0.34, (nose - tail) / 2 - 0.15)
    paint = _PAINTS[rng.integers(len(_PAINTS))] * rng.uniform(0.92, 1.05)
    colour = paint * (1 - 0.3 * np.clip(body, 0, 1) ** 5)[..., None]
    colour[cabin < 1] = np.array([30, 36, 44]) * rng.uniform(0.7, 1.4)
    colour[roof < 1] = paint * 1.04 + 12
    opacity = (body < 1)[..., None]
    return np.dstack([colour * opacity, opacity]).astype(np.float32)


def draw_car(canvas: np.ndarray, box_px: np.ndarray, gsd_m: float, rng: np.random.Generator) -> None:
    """Paint a car and its shadow into a box (3, 2) on a uint8 canvas."""
    centre, half_axes = box_px[0], box_px[1:]
    half_px = np.hypot(*half_axes.T)
    sprite = cv2.GaussianBlur(_sprite(2 * half_px * gsd_m, rng), (0, 0), 0.35 * gsd_m / _SPRITE_M)
    reach = half_px[0] + 1.2 / gsd_m
    (left, top), (right, bottom) = np.maximum(centre - reach, 0).astype(int), (centre + reach).astype(int)
    window = canvas[top:bottom, left:right]
    if not window.size:
        return
    axes = (half_axes / half_px[:, None]).T * _SPRITE_M / gsd_m

    def placed(offset_m: tuple[float, float]) -> np.ndarray:
        shift = centre - 0.5 - (left, top) + np.divide(offset_m, gsd_m) - axes @ (np.array(sprite.shape[1::-1]) - 1) / 2
        return cv2.warpAffine(sprite, np.column_stack([axes, shift]), window.shape[1::-1])

    car, shadow = placed((0, 0)), np.maximum(placed((0.2, -0.25)), placed((0.45, -0.5)))[..., 3:]
    window[:] = np.clip(window * (1 - 0.62 * shadow) * (1 - car[..., 3:]) + car[..., :3], 0, 255)
