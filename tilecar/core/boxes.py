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
    # In batches, since shapely first builds every ring, which doubles the memory.
    return np.concatenate([shapely.polygons(corners(each)) for each in np.array_split(boxes, len(boxes) // 50_000 + 1)])


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the exact intersection over union of boxes, pair by pair."""
    # In coordinates where the first box is the unit square, the shared area is the integral of
    # clamp(y, 0, 1) dx around the second box, over 0 <= x <= 1. Each edge has a closed form.
    (x, y), (ax, ay), (bx, by) = first.transpose(1, 2, 0)
    us, vs = (second[..., axis].T - np.outer((1, 0, 0), own) for axis, own in enumerate((x, y)))
    scale = 0.5 / (ax * by - ay * bx)
    us, vs = (us * by - vs * bx) * scale, (vs * ax - us * ay) * scale
    start_x, start_y = _CORNERS @ us + 0.5, _CORNERS @ vs + 0.5
    end_x, end_y = start_x[[1, 2, 3, 0]], start_y[[1, 2, 3, 0]]
    x0, x1 = start_x.clip(0, 1), end_x.clip(0, 1)
    slope = (end_y - start_y) / np.where(np.abs(x1 - x0) > 1e-12, end_x - start_x, np.inf)
    y0, y1 = (start_y + slope * (each - start_x) for each in (x0, x1))

    def integral(y: np.ndarray) -> np.ndarray:
        return y.clip(0, 1) ** 2 / 2 + np.maximum(y - 1, 0)

    mean_y = np.divide(integral(y1) - integral(y0), y1 - y0, out=y0.clip(0, 1), where=np.abs(y1 - y0) > 1e-9)
    shared = np.abs(np.sum((x1 - x0) * mean_y, 0))
    return shared / (1 + 4 * np.abs(us[1] * vs[2] - us[2] * vs[1]) - shared)
