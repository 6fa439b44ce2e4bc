"""The working grid: fixed blocks of the map, each with its own geobox of square ground pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine

from tilecar.core.crs import jacobian, nominal_unit_m

BLOCK_PX = 1536
"""The side of a block, where the CRS has no distortion."""

_SCALE_TOLERANCE = 0.01

Bounds = tuple[float, float, float, float]
"""West, south, east and north, in map units."""


class Block(NamedTuple):
    """A cell of the grid, counted south and east from the origin of the CRS."""

    row: int
    col: int


def apply(transform: Affine, points: np.ndarray) -> np.ndarray:
    """Send points (..., 2) through an affine transform."""
    return points @ linear(transform).T + (transform.c, transform.f)


def linear(transform: Affine) -> np.ndarray:
    """Return the 2×2 part of an affine transform."""
    return np.array([[transform.a, transform.b], [transform.d, transform.e]])


def affine(slope: np.ndarray, shift: np.ndarray) -> Affine:
    """Build an affine transform from its 2×2 part and its translation."""
    return Affine(*np.column_stack([slope, shift]).ravel())


def rounded(values: np.ndarray, step: float) -> np.ndarray:
    """Round to multiples of `step`. Ties lie just off the half, where real grids would fall either way."""
    return np.floor(values / step + 0.4937) * step


def corners(transform: Affine, height: float, width: float) -> np.ndarray:
    """Return the four map corners of a raster."""
    return apply(transform, np.array([(0, 0), (width, 0), (width, height), (0, height)], float))


@dataclass(frozen=True)
class GeoBox:
    """Square ground pixels over `bounds` and a halo around it.

    Pixel coordinates run from the top-left corner, so the first pixel's centre is (0.5, 0.5).
    """

    crs_wkt: str
    bounds: Bounds
    gsd_m: float
    transform: Affine
    height: int
    width: int
    to_ground: np.ndarray
    """Turns a step in map units into true metres east and north."""

    @property
    def outline(self) -> shapely.Polygon:
        """The ground under the pixels, halo included."""
        return shapely.Polygon(corners(self.transform, self.height, self.width))


@dataclass(frozen=True)
class Grid:
    """A division of the map that depends on the CRS and the model alone, never on a file."""

    crs_wkt: str
    gsd_m: float
    halo_px: int

    @property
    def block_size(self) -> float:
        """The side of a block in map units."""
        return BLOCK_PX * self.gsd_m / nominal_unit_m(self.crs_wkt)

    def bounds(self, block: Block) -> Bounds:
        """Return the ground that a block owns."""
        size = self.block_size
        return block.col * size, -(block.row + 1) * size, (block.col + 1) * size, -block.row * size

    def blocks_under(self, bounds: Bounds) -> tuple[range, range]:
        """Return the rows and the columns of the blocks that `bounds` reaches into."""
        west, south, east, north = (side / self.block_size for side in bounds)
        return range(math.floor(-north), math.ceil(-south)), range(math.floor(west), math.ceil(east))

    def geobox(self, bounds: Bounds) -> GeoBox:
        """Lay pixels over `bounds`, with their rows along the map's x axis."""
        west, south, east, north = bounds
        to_ground = jacobian(self.crs_wkt, (west + east) / 2, (south + north) / 2)
        along_x, along_y = to_ground.T
        x_m = float(np.hypot(*along_x))
        y_m = abs(float(np.linalg.det(to_ground))) / x_m
        shear_m = float(along_x @ along_y) / x_m

        # A slight distortion is left alone, so that imagery at the working size is copied, not resampled.
        unit_m = nominal_unit_m(self.crs_wkt)
        if max(abs(x_m - unit_m), abs(y_m - unit_m), abs(shear_m)) < _SCALE_TOLERANCE * unit_m:
            x_m, y_m, shear_m = unit_m, unit_m, 0.0

        to_px = Affine(x_m / self.gsd_m, shear_m / self.gsd_m, 0, 0, -y_m / self.gsd_m, 0)
        extent = corners(to_px, south - north, east - west)
        width, height = (math.ceil(side - 1e-3) + 2 * self.halo_px for side in np.ptp(extent, axis=0))
        transform = Affine.translation(west, north) @ ~to_px @ Affine.translation(*extent.min(0) - self.halo_px)
        return GeoBox(self.crs_wkt, bounds, self.gsd_m, transform, height, width, to_ground)
