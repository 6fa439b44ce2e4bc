"""Reads windows of tiles, with retries and a time limit."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from tilecar.core.errors import UnreadableError
from tilecar.imagery import gdal
from tilecar.imagery.raster import CheckedRaster, Containers
from tilecar.imagery.tile import Raw, Span, Tile

_PAUSES_S = (0.0, 0.2, 1.0)
"""The wait before each attempt."""
_OPEN_FILES = 16
_READ_SETTINGS = {
    # The place is known by now, and checking a file's CRS against the EPSG tables is half the cost of opening it.
    "GTIFF_SRS_SOURCE": "GEOKEYS",
    # Forget a remote file when it is closed, or a retry would get the remembered failure or the old bytes.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/",
}


@dataclass
class _Handles:
    """One caller's thread for GDAL, and the files that are open on it."""

    thread: gdal.GdalThread
    containers: Containers
    rasters: OrderedDict[Tile, CheckedRaster] = field(default_factory=OrderedDict)

    def read(self, tile: Tile, span: Span) -> Raw:
        if not isinstance(tile.origin, str):
            return tile.origin.read(tile, span)
        if tile not in self.rasters:
            self.rasters[tile] = CheckedRaster(tile.origin, tile.overview, self.containers)
            if len(self.rasters) > _OPEN_FILES:
                self.rasters.popitem(last=False)[1].close()
        self.rasters.move_to_end(tile)
        try:
            return self.rasters[tile].read(tile, span)
        except OSError:
            self.rasters[tile].close()
            raise

    def close(self) -> None:
        self.thread.close(self._close_files)

    def _close_files(self) -> None:
        for raster in self.rasters.values():
            raster.close()


class Reader:
    """Keeps files open, a set for each calling thread, so that what GDAL has decoded is used again.

    It pickles as its arguments.
    """

    def __init__(self, settings: gdal.Settings, timeout_s: float = gdal.READ_TIMEOUT_S) -> None:
        self.settings, self.timeout_s = settings, timeout_s
        self._handles: dict[int, _Handles] = {}
        self._containers = Containers()
        self._failing: set[Tile] = set()
        self._stop = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.settings, self.timeout_s)

    def read(self, tile: Tile, span: Span) -> Raw:
        """Return a window of a tile, with the parts that no attempt could read as its `losses`.

        Raises `UnreadableError` if nothing is known to be sound.
        """
        for pause_s in _PAUSES_S:
            if tile not in self._failing:  # a broken file would cost the waits at every block
                self._stop.wait(pause_s)
            outcome = self._attempt(tile, span)
            if isinstance(outcome, Raw) and not outcome.losses:
                return outcome
        self._failing.add(tile)
        if isinstance(outcome, Raw):
            return outcome
        raise UnreadableError(tile.failure(outcome))

    def _attempt(self, tile: Tile, span: Span) -> Raw | str:
        if self._stop.is_set():
            raise gdal.Stopped
        if (handles := self._handles.get(caller := threading.get_ident())) is None:
            thread = gdal.GdalThread(gdal.Settings(_READ_SETTINGS | self.settings), self.timeout_s, self._stop)
            handles = self._handles[caller] = _Handles(thread, self._containers)
        try:
            return handles.thread.call(lambda: handles.read(tile, span))
        except gdal.READ_ERRORS as error:
            return gdal.cause(error)
        finally:
            if handles.thread.is_abandoned:
                self._handles.pop(caller, handles).close()

    def can_read(self, tile: Tile) -> bool:
        """Try the first pixel of a tile."""
        try:
            self.read(tile, ((0, 1), (0, 1)))
        except UnreadableError:
            return False
        return True

    def stop(self) -> None:
        """End every read, now and later, with `gdal.Stopped`."""
        self._stop.set()

    def close(self) -> None:
        """Close every file. The reader opens them again if it is used after this."""
        while self._handles:
            _, handles = self._handles.popitem()
            handles.close()
            if not self._stop.is_set():
                handles.thread.join(1)

    def __del__(self) -> None:
        for handles in self._handles.values():
            handles.close()
