"""Draws vehicles, and boxes of their size, as lit height fields with true shadows.

Sharp pictures of black cars and of vans are scarce in the open imagery. The boxes are drawn in the same way, so that
looking drawn says nothing about being a car.
"""

from typing import NamedTuple

import cv2
import numpy as np

_PIXEL_M = 0.05
_Y, _X = (np.mgrid[:144, :208].astype(np.float32) - [[[71.5]], [[103.5]]]).astype(np.float32) * _PIXEL_M
_SPRITE_M = 2 * _PIXEL_M


class _Body(NamedTuple):
    length_m: tuple[float, float]
    roof_m: tuple[float, float]
    stations: tuple[float, float, float, float]
    """Where the rear window starts and ends, and the windscreen, as shares of the length from the tail."""


_SALOON = _Body((4.2, 5.1), (1.38, 1.5), (0.14, 0.31, 0.58, 0.74))
_HATCHBACK = _Body((3.4, 4.5), (1.42, 1.6), (0.02, 0.13, 0.58, 0.78))
_ESTATE = _Body((4.3, 5.1), (1.45, 1.8), (0.02, 0.10, 0.59, 0.74))
_VAN = _Body((4.4, 6.8), (1.85, 2.6), (-0.02, 0.0, 0.74, 0.87))
_PICKUP = _Body((4.9, 6.0), (1.7, 1.9), (0.35, 0.38, 0.64, 0.76))
_BODIES = (_SALOON, _SALOON, _HATCHBACK, _HATCHBACK, _ESTATE, _ESTATE, _VAN, _VAN, _PICKUP)


class Sprite(NamedTuple):
    """Something to lay on the ground, along the x axis."""

    pixels: np.ndarray
    """uint8 (rows, cols, 4): the colour that it adds, and how much of the ground it and its shadow take away."""
    size_m: np.ndarray
    is_car: bool


def _paint(rng: np.random.Generator, *, white_share: float, black_share: float) -> np.ndarray:
    """Return a reflectance for red, green and blue."""
    kind = rng.random()
    if kind < white_share:
        return np.full(3, rng.uniform(0.6, 1.1))
    if kind > 1 - black_share:
        return rng.uniform(0.004, 0.04) * np.exp(rng.normal(0, 0.25, 3))
    return np.minimum(np.exp(rng.uniform(-3, -0.7) + rng.normal(0, rng.choice([0.06, 0.8]), 3)), 0.9)


def _vehicle(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the height, the reflectance and the size."""
    body = _BODIES[rng.integers(len(_BODIES))]
    length, roof, belt = rng.uniform(*body.length_m), rng.uniform(*body.roof_m), rng.uniform(0.9, 1.05)
    half = (1.15 + 0.14 * length + rng.normal(0, 0.05)) / 2
    across = np.abs(_Y) / half
    outline = np.abs(_X / (length / 2)) ** (30 if body is _VAN else rng.uniform(6, 12)) + across ** rng.uniform(3.5, 6)
    bowed = (_X + np.sign(_X) * np.minimum(np.abs(_X) * 4, 1) * rng.uniform(0.1, 0.3) * across**2) / length + 0.5
    a, b, c, d = np.array(body.stations) + rng.normal(0, 0.012)
    cabin = np.minimum(
        np.interp(bowed, (a, b, c, d), (0, 1, 1, 0)), (1 - across) * half / (0.08 if body is _VAN else 0.3)
    )
    cabin = cabin.clip(0, 1)
    height = (
        belt + cabin * (roof - belt) - 0.09 * across**2 - 0.35 * outline.clip(0, 1) ** 3 - 0.6 * (bowed - d).clip(0)
    )
    colour = np.ones((*_X.shape, 1)) * _paint(rng, white_share=0.5 if body is _VAN else 0.12, black_share=0.4)
    is_glass = (cabin > 0.1) & (cabin < 0.92) & ((bowed > c - 0.1) | (body is not _VAN))
    is_glass &= np.abs(np.interp(bowed, (a, b, c, d), (0, 1, 1, 0)) - (1 - across) * half / 0.3) > 0.15  # the pillars
    if rng.random() < 0.25:
        is_glass |= (across < 0.45) & (bowed < c - 0.04) & (bowed > c - rng.uniform(0.12, 0.35))  # a sunroof
    colour[is_glass] = rng.uniform(0.005, 0.07) * np.array([0.8, 1, rng.uniform(1, 1.5)])
    if body is _VAN:
        height += 0.012 * np.sin((_Y * 22, _X * 9)[rng.integers(2)]) * (bowed < c - 0.1)
    if body is _PICKUP:
        height[is_bed := (across < 0.85) & (bowed > 0.03) & (bowed < a - 0.02)] = 0.6
        colour[is_bed] *= rng.uniform(0.05, 1)
    is_mirror = (np.abs(_X - (d - 0.57) * length) < 0.06) & (np.abs(_Y) < half + 0.14)
    return np.where(outline < 1, height, belt * is_mirror), colour, np.array([length, 2 * half])


def _box(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a container, a dormer, a skip or a row of panels."""
    size = np.array([rng.uniform(2.8, 6.5), rng.uniform(1.4, 2.8)])
    along, across = np.abs(2 * _X / size[0]), np.abs(2 * _Y / size[1])
    height = np.full(_X.shape, rng.uniform(0.3, 2.4))
    colour = np.ones((*_X.shape, 1)) * _paint(rng, white_share=0.25, black_share=0.25)
    kind = rng.integers(4)
    if kind == 0:
        height += 0.02 * np.sin(_X * rng.uniform(8, 25))
    elif kind == 1:
        height += rng.uniform(0.1, 0.7) * (1 - np.maximum(across, 3 * along - 2))
    elif kind == 2:
        height[is_load := (along < 0.93) & (across < 0.85)] *= 0.5
        colour[is_load] *= cv2.resize(rng.uniform(0.1, 1.5, (18, 26, 1)), _X.shape[::-1])[is_load, None]
    else:
        colour[(across < 0.92) & (np.cos(_X * rng.uniform(3.5, 7)) < 0.93)] = rng.uniform(0.01, 0.1) * np.array(
            [0.8, 1, 1.5]
        )
    return height * (np.maximum(along, across) < 1), colour, size


def _sunlit(height: np.ndarray, sun: np.ndarray) -> np.ndarray:
    """Return 1 where the sun reaches, and 0 in shadow."""
    horizon, flat = np.zeros_like(height), np.hypot(*sun[:2])
    for distance in np.arange(0.1, min(3.0, height.max() * flat / sun[2]), 0.1):
        shift = np.column_stack([np.eye(2), -sun[:2] / flat * distance / _PIXEL_M])
        horizon = np.maximum(horizon, cv2.warpAffine(height, shift, height.shape[::-1]) - distance * sun[2] / flat)
    return cv2.blur((horizon <= height + 0.03).astype(np.float32), (3, 3))


def draw_sprite(rng: np.random.Generator, *, is_car: bool) -> Sprite:
    """Draw a vehicle or a box under a random sky."""
    height, colour, size_m = (_vehicle if is_car else _box)(rng)
    height, is_body = height.astype(np.float32), height > 0
    bearing, elevation = rng.uniform(0, 2 * np.pi), rng.uniform(0.55, 1.2)
    sun = np.array([np.cos(bearing) * np.cos(elevation), np.sin(bearing) * np.cos(elevation), np.sin(elevation)])
    direct = rng.uniform(0.5, 0.88) if rng.random() < 0.7 else 0.1  # the sun's share of the light
    dy, dx = np.gradient(cv2.GaussianBlur(height, (0, 0), 1), _PIXEL_M)
    normal = np.dstack([-dx, -dy, np.ones_like(dx)]) / np.sqrt(dx**2 + dy**2 + 1)[..., None]
    lit = _sunlit(height, sun)
    light = (1 - direct) * (0.5 + normal[..., 2] / 2) + direct * lit * (normal @ sun).clip(0) / sun[2]
    halfway = (sun + np.array([0, 0, 1])) / np.linalg.norm(sun + np.array([0, 0, 1]))
    glint = direct * lit * (normal @ halfway).clip(0) ** 120 * rng.uniform(0, 1.5) * is_car
    sky = rng.uniform(0.003, 0.03) * normal[..., 2:] ** 4 * np.array([0.75, 1, 1.45])
    shown = (colour * light[..., None] + glint[..., None] + sky).clip(0, 1) ** (1 / 2.2) * is_body[..., None]
    nearby = cv2.GaussianBlur(is_body.astype(np.float32), (0, 0), 0.25 / _PIXEL_M)
    ground = ((1 - direct) * (1 - nearby) + direct * lit).clip(0) ** (1 / 2.2) * ~is_body
    pixels = cv2.resize(np.dstack([shown, 1 - ground]), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return Sprite(cv2.convertScaleAbs(pixels, alpha=255), size_m, is_car)


def lay(sprite: Sprite, patch: np.ndarray, to_patch: np.ndarray, gsd_m: float, source_m: float) -> np.ndarray:
    """Return a patch of `gsd_m` with a sprite on it, as soft as imagery of `source_m` and as bright as its ground.

    `to_patch` (2, 3) takes metres from the sprite's centre to metres from the patch's.
    """
    slope = to_patch[:, :2] * _SPRITE_M / gsd_m
    centres = [(np.array(each.shape[1::-1]) - 1) / 2 for each in (sprite.pixels, patch)]
    matrix = np.column_stack([slope, centres[1] + to_patch[:, 2] / gsd_m - slope @ centres[0]])
    layer = cv2.warpAffine(sprite.pixels, matrix, patch.shape[1::-1]).astype(np.float32)
    layer = cv2.GaussianBlur(layer, (0, 0), 0.6 * source_m / gsd_m)
    brightness = min(1, 0.15 + sum(cv2.mean(patch)) / 3 / 130)
    return cv2.convertScaleAbs(
        patch * (1 - layer[..., 3:] / 255) + (layer[..., :3] * 0.93 + layer[..., 3:] * 0.07) * brightness
    )
