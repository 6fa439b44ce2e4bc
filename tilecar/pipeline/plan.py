"""Which blocks a scan needs, and how they are grouped into chunks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from tilecar.core.crs import jacobian
from tilecar.core.grid import BLOCK_PX, Block, Grid
from tilecar.core.polygons import touched
from tilecar.files.vectors.region import Region
from tilecar.imagery.asset import Asset
from tilecar.imagery.catalog.catalog import Catalog
from tilecar.imagery.services.raster import server_of

_NMS_REACH_M = 10
"""Blocks this near to wanted ground are scanned too, since their boxes may suppress one there."""
_SIDE = 4
"""The side of a chunk in blocks, unless the user sets it."""
_FEW_BLOCKS = 32
"""Under this many, each block is a chunk, so that every worker gets some."""
_MANY_BLOCKS = 4000
"""From this many, chunks are squares. Below, they are single columns of `_SIDE` blocks."""
_WIDE_BLOCKS = 3
"""A striped file that is wider than this is scanned in rows."""
_CACHE_BYTES, _MAX_CACHE_BYTES = 48 << 20, 1 << 30
_CACHE_OVERHEAD = 1.1
"""What GDAL's bookkeeping adds to a cached row."""
_EDGE = 1e-5
"""A file that reaches less than this share of a block into it only touches it."""
_READ_MARGIN_PX = 32
"""Covers what interpolation reaches, and the difference in scale between a chunk's blocks."""
_BATCH = 200_000

Chunk = tuple[Block, ...]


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

    @property
    def sizes(self) -> np.ndarray:
        """The number of blocks in each chunk."""
        return np.diff(self.starts)

    def __getitem__(self, number: int) -> Chunk:
        return tuple(Block(*each) for each in self.blocks[self.starts[number] : self.starts[number + 1]].tolist())


def band_bytes(asset: Asset, grid: Grid, blocks: int = 1) -> int:
    """Return the decoded size of the full-width rows of a striped asset that a row of blocks needs."""
    rows = (blocks * BLOCK_PX + 4 * grid.halo_px) * grid.gsd_m / asset.pixel_m[1]
    return int(min(rows, asset.height) * asset.width * asset.bytes_per_px * _CACHE_OVERHEAD) if asset.striped else 0


def plan_chunks(catalog: Catalog, grid: Grid, region: Region, chunk_px: int | None) -> Plan:
    """Group the blocks that hold wanted imagery. Ground between far-apart files costs nothing."""
    blocks = _wanted(_blocks_under(catalog.footprints, grid), catalog.footprints, grid, region)
    widest = max(catalog.assets, key=lambda asset: band_bytes(asset, grid))
    across = math.ceil(widest.width * widest.pixel_m[0] / (BLOCK_PX * grid.gsd_m)) + 1
    if not chunk_px and widest.striped and across > _WIDE_BLOCKS:
        rows, starts = 1, _starts_of_rows(blocks, across)
    else:
        rows, cols = _chunk_shape(len(blocks), chunk_px)
        if not chunk_px and any(map(server_of, catalog.assets)):  # its tiles wait in memory
            cols = 1
        blocks, starts = _in_rectangles(blocks, rows, cols)
    cache_bytes = min(_CACHE_BYTES + band_bytes(widest, grid, rows), _MAX_CACHE_BYTES)
    return Plan(blocks, np.append(starts, len(blocks)), cache_bytes)


def _chunk_shape(count: int, chunk_px: int | None) -> tuple[int, int]:
    """Return the rows and columns of blocks in a chunk, for a scan of `count` blocks."""
    if chunk_px:
        side = max(1, round(chunk_px / BLOCK_PX))
        return side, side
    return _SIDE if count >= _FEW_BLOCKS else 1, _SIDE if count >= _MANY_BLOCKS else 1


def _in_rectangles(blocks: np.ndarray, rows: int, cols: int) -> tuple[np.ndarray, np.ndarray]:
    """Order blocks chunk by chunk, and return where each chunk starts.

    Within one they go column by column, so that what two blocks share is still in the cache.
    """
    chunk = blocks // (rows, cols)
    order = np.lexsort((blocks[:, 0], blocks[:, 1], chunk[:, 1], chunk[:, 0]))
    is_first = np.diff(chunk[order], axis=0, prepend=np.inf).any(1)
    return blocks[order], np.flatnonzero(is_first)


def _starts_of_rows(blocks: np.ndarray, longest: int) -> np.ndarray:
    """Return where each run of neighbours in a row starts. A striped file decodes whole rows anyway."""
    steps = np.diff(blocks, axis=0, prepend=np.inf)
    firsts = np.flatnonzero((steps != (0, 1)).any(1))
    place_in_run = np.arange(len(blocks)) - np.repeat(firsts, np.diff(firsts, append=len(blocks)))
    return np.flatnonzero(place_in_run % longest == 0)


def _blocks_under(footprints: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the rows and columns of the blocks under the footprints' bounds, row by row."""
    inner = shapely.bounds(footprints) + np.array([1, 1, -1, -1]) * grid.block_size * _EDGE
    ranges = {grid.blocks_under(bounds) for bounds in inner.tolist()}  # small files share theirs
    found = [np.mgrid[rows.start : rows.stop, cols.start : cols.stop].reshape(2, -1).T for rows, cols in ranges]
    return np.unique(np.concatenate(found), axis=0)


def _wanted(blocks: np.ndarray, footprints: np.ndarray, grid: Grid, region: Region) -> np.ndarray:
    """Return the blocks that hold imagery, and lie in or next to the region."""
    size, wanted = grid.block_size, []
    for batch in np.split(blocks, range(_BATCH, len(blocks), _BATCH)):
        west, north = batch[:, 1] * size, -batch[:, 0] * size
        keep = touched(shapely.box(west, north - size, west + size, north), footprints)
        if not region.is_everywhere:
            reach = _NMS_REACH_M / np.linalg.norm(jacobian(grid.crs_wkt, west, north), axis=1).min(1)
            keep &= region.reaches(shapely.box(west - reach, north - size - reach, west + size + reach, north + reach))
        wanted.append(batch[keep])
    return np.concatenate(wanted)


def read_outline(grid: Grid, chunk: Sequence[Block]) -> shapely.Polygon:
    """Return a box around all the ground whose pixels a chunk reads."""
    rows, cols = zip(*chunk, strict=True)
    ends = (Block(min(rows), min(cols)), Block(max(rows), max(cols)))
    geoboxes = [grid.geobox(grid.bounds(block)) for block in ends]
    envelope = shapely.envelope(shapely.multipolygons([geobox.outline for geobox in geoboxes]))
    return shapely.envelope(envelope.buffer(_READ_MARGIN_PX * abs(geoboxes[0].transform.a), join_style="mitre"))
