"""The cells among which plots are drawn, and the plots that a draw makes of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from tilecar.core.polygons import indexed_polygons, squares, unions
from tilecar.study.detections import Detections
from tilecar.study.locator import Locator
from tilecar.study.sampling.draw import claims, draw, zone_strata
from tilecar.study.sampling.estimate import Scanned
from tilecar.study.sampling.groups import SLIVER_M2, Groups

_ROW = 2**32


def cell_keys(xy: np.ndarray, size_m: float) -> np.ndarray:
    """Return a number for the square of the map's grid that holds each place."""
    col, row = np.floor(xy / size_m).astype(np.int64).T
    return row * _ROW + col


@dataclass(frozen=True)
class Frame:
    """Squares of the map, as far as they hold sampled ground."""

    size_m: float
    keys: np.ndarray
    """Of the cells, in rising order."""
    scanned: Scanned
    doubt: np.ndarray
    """How many errors the scores in each cell foresee."""
    pieces: np.ndarray
    """The sampled ground, cut by the cells."""
    piece_key: np.ndarray
    piece_origin: np.ndarray
    """Which polygon of the ground each was cut from."""

    @classmethod
    def of(cls, ground: np.ndarray, size_m: float, batches: Iterable[Detections]) -> "Frame":
        """Lay cells on simple polygons. Where those overlap, their area counts twice, as in the total of zones."""
        cells = squares(ground, size_m)
        origin, cell = shapely.STRtree(cells).query(ground, "intersects")
        shapely.prepare(ground)
        common, is_cut = cells[cell], ~shapely.covers(ground[origin], cells[cell])
        common[is_cut] = shapely.intersection(common[is_cut], ground[origin[is_cut]])
        pieces, part = indexed_polygons(common)
        piece_key = cell_keys(shapely.bounds(cells)[cell[part], :2] + size_m / 2, size_m)
        keys, piece_cell = np.unique(piece_key, return_inverse=True)

        sums, locator = np.zeros((3, len(keys))), Locator(ground)
        for batch in batches:
            found = batch[locator.holds(batch.xy)]
            at = np.minimum(np.searchsorted(keys, cell_keys(found.xy, size_m)), len(keys) - 1)
            sums += [np.bincount(at, each, len(keys)) for each in (found.is_car, found.lean, np.abs(found.lean))]
        m2 = np.bincount(piece_cell, shapely.area(pieces))
        frame = cls(size_m, keys, Scanned(sums[0], m2 / size_m**2, sums[1]), sums[2], pieces, piece_key, origin[part])
        return frame[(m2 > SLIVER_M2) | (sums[0] > 0)]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, is_kept: np.ndarray) -> "Frame":
        keys = self.keys[is_kept]
        is_in = np.isin(self.piece_key, keys)
        pieces = self.pieces[is_in], self.piece_key[is_in], self.piece_origin[is_in]
        return Frame(self.size_m, keys, self.scanned[is_kept], self.doubt[is_kept], *pieces)

    def overlaps(self, zones: Groups) -> pd.DataFrame:
        """Return the `m2` that each `zone` has in each `cell`."""
        pairs = zones.overlaps(self.pieces, np.searchsorted(self.keys, self.piece_key))
        return pairs[pairs["m2"] > SLIVER_M2].rename(columns={"group": "zone", "owner": "cell"})

    def overlaps_of_ground(self, zone: np.ndarray) -> pd.DataFrame:
        """Return the same without an overlay, if each polygon of the ground is known to be of one `zone`."""
        pieces = {"zone": zone[self.piece_origin], "cell": np.searchsorted(self.keys, self.piece_key)}
        pairs = pd.DataFrame(pieces).assign(m2=shapely.area(self.pieces)).groupby(list(pieces), as_index=False).sum()
        return pairs[pairs["m2"] > SLIVER_M2]

    def draw(self, plots: int, seed: int | list[int], overlap: pd.DataFrame | None, have: np.ndarray) -> pd.DataFrame:
        """Return `draw` of the cells, in strata of any zones that they `overlap`, which `have` some plots already."""
        claim = claims(self.scanned.detected, self.doubt, self.scanned.share)
        strata = () if overlap is None else zone_strata(overlap, claim, plots, have)
        return draw(claim, plots, np.random.default_rng(seed), *strata)

    def shapes(self, cells: np.ndarray) -> np.ndarray:
        """Return the sampled ground in some cells."""
        plot = pd.Index(self.keys[cells]).get_indexer(pd.Index(self.piece_key))
        return unions(self.pieces[plot >= 0], plot[plot >= 0])
