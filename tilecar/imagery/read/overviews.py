"""Reads an overview where it shows the file's picture, and the file's own pixels elsewhere.

An overview may be older than the pixels, or made by nearest neighbour, which is `gdaladdo`'s default and keeps a
quarter of what was seen. So small patches of the two are compared on a lattice that is fixed in the file. The ground
between four of them is taken from the overview only if all four agree.
"""

import math
from itertools import product

import cv2
import numpy as np
from rasterio.windows import Window

from tilecar.core.windows import between, cut, index_in
from tilecar.gdal.calls import sign_of_life
from tilecar.imagery.asset import Asset, Loss, Raw
from tilecar.imagery.read.level import Level
from tilecar.imagery.read.raster import Containers
from tilecar.imagery.read.tile_cache import TileCache

_SPACING_PX, _PATCH_PX = 1024, 64
"""In the overview's pixels."""
_SMOOTH_PX = 4
"""Over so many pixels, kernels and compression make little difference."""
_STALE = 0.3
"""A smoothed difference of this share of the patch's contrast is another picture."""
_NOISE = 0.01
"""What compression adds to that, as a share of the brightest value."""
_PICKED = 0.8
"""Single pixels that fit an overview this much better than their mean are what it was made from."""

Verdicts = dict[tuple[Asset, int, int], bool]
"""Whether the patch at a row and column of the lattice agrees."""


class CheckedOverview:
    """An asset that has an overview, open on one thread."""

    def __init__(self, asset: Asset, containers: Containers, cache: TileCache, verdicts: Verdicts) -> None:
        self._asset, self._verdicts = asset, verdicts
        self._overview = Level(asset, asset.overview, 1, containers, cache)
        self._full = Level(asset, None, 1, containers, cache)
        self._averaged = Level(asset, None, asset.reduction, containers, cache)
        self._lattice = [_places(side) for side in (asset.height, asset.width)]

    def read(self, window: Window) -> Raw:
        """Return a window of the overview's grid."""
        cells = list(cut(window, *self._lattice))
        doubted = [cell for cell in cells if not self._is_trusted(cell)]
        if len(doubted) == len(cells):
            return self._averaged.read(window)
        raw = self._overview.read(window)
        if not doubted and not raw.losses:
            return raw
        losses: list[Loss] = []
        for part in doubted + [loss.window for loss in raw.losses]:
            own, (rows, cols) = self._averaged.read(part), index_in(part, window)
            raw.values[:, rows, cols] = own.values
            if raw.mask is not None:
                raw.mask[rows, cols] = own.mask
            losses += own.losses
        return Raw(raw.values, raw.mask, tuple(losses))

    def _is_trusted(self, cell: Window) -> bool:
        around = (
            places[max(0, (after := int(np.searchsorted(places, start, "right"))) - 1) : after + 1]
            for places, start in zip(self._lattice, (cell.row_off, cell.col_off), strict=True)
        )
        return all(self._agrees(row, col) for row, col in product(*around))

    def _agrees(self, row: int, col: int) -> bool:
        if (key := (self._asset, row, col)) not in self._verdicts:
            sign_of_life()
            self._verdicts[key] = self._compare(row, col)
        return self._verdicts[key]

    def _compare(self, row: int, col: int) -> bool:
        shape, full_shape = (self._asset.height, self._asset.width), self._asset.full_shape or (0, 0)
        edges = [np.arange(at, min(at + _PATCH_PX, side) + 1) for at, side in zip((row, col), shape, strict=True)]
        finer = [each * full / side for each, full, side in zip(edges, full_shape, shape, strict=True)]
        patch = self._overview.read(between(*((int(each[0]), int(each[-1])) for each in edges)))
        full = self._full.read(between(*((math.floor(each[0]), math.ceil(each[-1])) for each in finer)))
        if patch.losses or full.losses:
            return False
        rows, cols = (each - math.floor(each[0]) for each in finer)
        return shows_the_same(_grey(patch, self._asset), _grey(full, self._asset), rows, cols)

    def close(self) -> None:
        """Close the file. It is opened again if it is read after this."""
        for level in (self._overview, self._full, self._averaged):
            level.close()


def _places(side: int) -> list[int]:
    """Return where the patches begin along one side. There are two or more, and each lies within one usual tile."""
    count = max(2, round(side / _SPACING_PX))
    return sorted({int((number + 0.5) * side / count) // _PATCH_PX * _PATCH_PX for number in range(count)})


def _grey(raw: Raw, asset: Asset) -> np.ndarray:
    """Return the mean of the bands, and 0 where there is no picture."""
    grey = raw.values.mean(0, dtype=float)
    is_absent = ~np.isfinite(grey) | (raw.values[0] == asset.nodata) | (False if raw.mask is None else raw.mask == 0)
    return np.where(is_absent, 0, grey)


def shows_the_same(patch: np.ndarray, full: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> bool:
    """Tell whether a patch is a fair reduction of `full`, in which its pixels have their edges at `rows` and `cols`."""
    mean = _shares(rows, full.shape[0]) @ full @ _shares(cols, full.shape[1]).T
    smoothed = cv2.blur(patch - mean, (_SMOOTH_PX, _SMOOTH_PX))
    if _rms(smoothed) > _STALE * mean.std() + _NOISE * np.abs(mean).max():
        return False
    # GDAL's nearest neighbour takes the pixel at each one's corner, and other programs that at its centre.
    starts = [(np.floor(each[:-1] + 0.5), np.floor((each[:-1] + each[1:]) / 2)) for each in (rows, cols)]
    picks = (full.take(r.astype(int), 0, mode="clip").take(c.astype(int), 1, mode="clip") for r, c in zip(*starts))  # noqa: B905
    return min(_rms(patch - picked) for picked in picks) >= _PICKED * _rms(patch - mean) - _NOISE / 10 * mean.std()


def _shares(edges: np.ndarray, count: int) -> np.ndarray:
    """Return the weights that average `count` pixels into those between `edges`."""
    before = np.clip(edges[:, None] - np.arange(count), 0, 1)
    return np.diff(before, axis=0) / np.diff(edges)[:, None]


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
