"""Oriented boxes as plain arrays.

A set of boxes is (n, 3, 2): the centre, the vector to the middle of the front, and the vector to the middle
of one side. That form survives any affine map, so it serves in pixels, metres and degrees alike.
"""

import numpy as np
import shapely
from affine import Affine

from tilecar.core.grid import linear

_CORNERS = np.array([(1, 1, 1), (1, -1, 1), (1, -1, -1), (1, 1, -1)], float)


def from_pose(centre: np.ndarray, angle: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Build boxes from centres (n, 2), radians from the x axis towards y, and (length, width)."""
    cos, sin = np.cos(angle), np.sin(angle)
    half = np.asarray(size) / 2
    along, across = np.stack([cos, sin], -1) * half[..., :1], np.stack([-sin, cos], -1) * half[..., 1:]
    return np.stack([centre, along, across], 1, dtype=float)


def angles(boxes: np.ndarray) -> np.ndarray:
    """Return each box's direction in radians from the x axis towards y."""
    return np.arctan2(boxes[:, 1, 1], boxes[:, 1, 0])


def sizes(boxes: np.ndarray) -> np.ndarray:
    """Return each box's length and width, as (n, 2)."""
    return 2 * np.hypot(boxes[:, 1:, 0], boxes[:, 1:, 1])


def transformed(boxes: np.ndarray, transform: Affine) -> np.ndarray:
    """Send boxes through an affine transform."""
    moved = boxes @ linear(transform).T
    moved[:, 0] += (transform.c, transform.f)
    return moved


def corners(boxes: np.ndarray) -> np.ndarray:
    """Return the corners, as (n, 4, 2), in order around each box."""
    return _CORNERS @ boxes


def polygons(boxes: np.ndarray) -> np.ndarray:
    """Return the boxes as shapely polygons."""
    return shapely.polygons(corners(boxes))


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the exact intersection over union of boxes, pair by pair."""
    # In coordinates where the first box is the unit square, the shared area is the integral of
    # clamp(y, 0, 1) dx around the second box, over 0 <= x <= 1. Each edge has a closed form.
    relative = second.copy()
    relative[:, 0] -= first[:, 0]
    relative = relative @ np.linalg.inv(2 * first[:, 1:])
    start = corners(relative) + 0.5
    step = np.roll(start, -1, 1) - start
    x0, x1 = np.clip(start[..., 0], 0, 1), np.clip(start[..., 0] + step[..., 0], 0, 1)
    slope = np.divide(step[..., 1], step[..., 0], out=np.zeros_like(x0), where=np.abs(x1 - x0) > 1e-12)
    y0, y1 = (start[..., 1] + slope * (x - start[..., 0]) for x in (x0, x1))

    def integral(y: np.ndarray) -> np.ndarray:
        return np.clip(y, 0, 1) ** 2 / 2 + np.maximum(y - 1, 0)

    sloped = np.abs(y1 - y0) > 1e-9
    mean_y = np.divide(integral(y1) - integral(y0), y1 - y0, out=np.clip(y0, 0, 1), where=sloped)
    shared = np.abs(np.sum((x1 - x0) * mean_y, 1))
    return shared / (1 + 4 * np.abs(np.linalg.det(relative[:, 1:])) - shared)
