"""Fetches a service's tiles ahead of the chunks that need them."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from rasterio.windows import Window

from tilecar.core import windows
from tilecar.core.crs import reproject
from tilecar.core.grid import apply
from tilecar.imagery.services.raster import server_of
from tilecar.imagery.services.session import RequestError
from tilecar.imagery.services.stores import Server, Supplies
from tilecar.imagery.services.tileset import Tile
from tilecar.pipeline.job import Job
from tilecar.pipeline.plan import Chunk, Plan, read_outline

_AHEAD_BLOCKS = 8


def is_served(job: Job) -> bool:
    """Tell whether any of a job's tiles come from a server."""
    return any(map(server_of, job.mosaic.assets))


def tiles_of(job: Job, chunk: Chunk) -> Iterator[tuple[Server, list[Tile]]]:
    """Yield the tiles that a chunk may read, block by block."""
    for block in chunk:
        outline = read_outline(job.grid, [block])
        for asset in (job.mosaic.assets[number] for number in job.mosaic.under(outline)):
            if server := server_of(asset):
                corners = apply(
                    ~asset.transform, shapely.get_coordinates(reproject(outline, job.grid.crs_wkt, asset.crs_wkt))
                )
                (left, top), (right, bottom) = np.floor(corners.min(0)).astype(int), np.ceil(corners.max(0)).astype(int)
                window = windows.between((top, bottom), (left, right))
                if window := windows.shared(window, Window(0, 0, asset.width, asset.height)):
                    yield server, asset.origin.under(window)


def order(job: Job, chunk: Chunk) -> None:
    """Have a chunk's tiles fetched."""
    for server, tiles in tiles_of(job, chunk):
        server.order(tiles)


def supplies(job: Job, chunk: Chunk) -> Supplies:
    """Wait for a chunk's tiles, to send them to a worker."""
    found: dict[tuple[str, Tile], bytes | str] = {}
    order(job, chunk)
    for server, tiles in tiles_of(job, chunk):
        for tile in tiles:
            try:
                found[server.identity, tile] = server.get(tile)
            except RequestError as error:
                found[server.identity, tile] = str(error)
    return found


class ReadAhead:
    """Keeps the connections busy while blocks are searched."""

    def __init__(self, job: Job, plan: Plan, numbers: Sequence[int]) -> None:
        self._job, self._plan, self._numbers = job, plan, list(numbers) if is_served(job) else []
        self._ordered = self._spare_blocks = 0
        self._lock = threading.Lock()

    def start(self, number: int) -> None:
        """Say that a chunk begins. They do so in about their order."""
        with self._lock:
            self._spare_blocks -= len(self._plan[number])
            while self._spare_blocks < _AHEAD_BLOCKS and self._ordered < len(self._numbers):
                order(self._job, chunk := self._plan[self._numbers[self._ordered]])
                self._ordered += 1
                self._spare_blocks += len(chunk)
