"""Which blocks a scan needs, and how they are grouped into chunks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from tilecar.core.grid import BLOCK_PX, Block, Grid
from tilecar.core.ground import jacobian
from tilecar.imagery.survey import Survey
from tilecar.imagery.tile import Tile
from tilecar.pipeline.job import Chunk
from tilecar.results.polygons import touched
from tilecar.results.region import Region

_NMS_REACH_M = 10
"""Blocks this near to wanted ground are scanned too, since their boxes may suppress one there."""
_SIDE = 4
_FEW_BLOCKS, _MANY_BLOCKS = 32, 4000
_CACHE_BYTES, _MAX_CACHE_BYTES = 48 << 20, 1 << 30
_BATCH = 200_000


@dataclass(frozen=True)
class Plan:
    """Chunks from north to south, kept as two arrays however many there are."""

    blocks: np.ndarray
    """(n, 2) rows and columns, chunk after chunk."""
    starts: np.ndarray
    """Where each chunk begins in `blocks`, and where the last ends."""
    cache_bytes: int
    """What one thread needs in GDAL's cache so that nothing is decoded over and over."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, number: int) -> Chunk:
        return tuple(Block(*each) for each in self.blocks[self.starts[number] : self.starts[number + 1]].tolist())


def band_bytes(tile: Tile, grid: Grid, blocks: int = 1) -> int:
    """Return the decoded size of the full-width rows of a striped tile that a row of blocks needs."""
    rows = (blocks * BLOCK_PX + 4 * grid.halo_px) * grid.gsd_m / tile.pixel_m[1]
    return int(min(rows, tile.height) * tile.width * tile.bytes_per_px * 1.1) if tile.striped else 0


def plan_chunks(survey: Survey, grid: Grid, region: Region, chunk_px: int | None) -> Plan:
    """Group the blocks that hold wanted imagery. Ground between far-apart files costs nothing."""
    blocks = _blocks(survey, grid, region)
    side = max(1, round(chunk_px / BLOCK_PX)) if chunk_px else _SIDE if len(blocks) >= _FEW_BLOCKS else 1
    widest = max(survey.tiles, key=lambda tile: band_bytes(tile, grid))
    across = math.ceil(widest.width * widest.pixel_m[0] / (BLOCK_PX * grid.gsd_m)) + 1
    if not chunk_px and widest.striped and across > 3:
        # Whole rows are decoded anyway, so a chunk is one row of blocks, across the whole file.
        first = np.flatnonzero(np.diff(blocks[:, 0], prepend=-np.inf) + np.diff(blocks[:, 1], prepend=0) != 1)
        first = np.union1d(first, np.flatnonzero(np.diff(blocks[:, 0])) + 1)
        place_in_run = np.arange(len(blocks)) - np.repeat(first, np.diff(first, append=len(blocks)))
        starts, side = np.flatnonzero(place_in_run % across == 0), 1
    else:
        # Column by column, so that what two blocks share is still in the cache. A small scan's chunks are one column.
        chunk = blocks // (side, side if chunk_px or len(blocks) >= _MANY_BLOCKS else 1)
        order = np.lexsort((*blocks.T, *chunk.T[::-1]))
        blocks, starts = blocks[order], np.flatnonzero(np.diff(chunk[order], axis=0, prepend=np.inf).any(1))
    cache_bytes = min(_CACHE_BYTES + band_bytes(widest, grid, side), _MAX_CACHE_BYTES)
    return Plan(blocks, np.append(starts, len(blocks)), cache_bytes)


def _blocks(survey: Survey, grid: Grid, region: Region) -> np.ndarray:
    size, spans = grid.block_size, []
    for bounds in shapely.bounds(survey.footprints) + np.array([1, 1, -1, -1]) * size * 1e-5:
        rows, cols = grid.blocks_under(tuple(bounds))
        spans.append(np.mgrid[rows.start : rows.stop, cols.start : cols.stop].reshape(2, -1).T)
    blocks = np.unique(np.concatenate(spans), axis=0)
    wanted = []
    for batch in np.split(blocks, range(_BATCH, len(blocks), _BATCH)):
        west, north = batch[:, 1] * size, -batch[:, 0] * size
        keep = touched(shapely.box(west, north - size, west + size, north), survey.footprints)
        if not region.is_everywhere:
            reach = _NMS_REACH_M / np.linalg.norm(jacobian(grid.crs_wkt, west, north), axis=1).min(1)
            keep &= region.reaches(shapely.box(west - reach, north - size - reach, west + size + reach, north + reach))
        wanted.append(batch[keep])
    return np.concatenate(wanted)


def read_outline(grid: Grid, chunk: Sequence[Block]) -> shapely.Polygon:
    """Return a box around all the ground whose pixels a chunk reads."""
    rows, cols = zip(*chunk, strict=True)
    ends = (Block(min(rows), min(cols)), Block(max(rows), max(cols)))
    frames = [grid.frame(grid.bounds(block)) for block in ends]
    envelope = shapely.envelope(shapely.multipolygons([frame.outline for frame in frames]))
    return shapely.envelope(envelope.buffer(32 * abs(frames[0].to_map.a), join_style="mitre"))
