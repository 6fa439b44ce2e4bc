"""Reads windows of tiles, with retries and a time limit."""

import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecar.core.errors import UnreadableError
from tilecar.imagery import gdal
from tilecar.imagery.tile import Raster, Span, Tile

_PAUSES_S = (0.0, 0.2, 1.0)
"""The wait before each attempt."""
_OPEN_FILES = 16


@dataclass(frozen=True)
class Raw:
    """Values as the file holds them."""

    values: np.ndarray
    """(band, row, col)"""
    mask: np.ndarray | None
    """Zero where the file's alpha or mask band hides a pixel."""


class _Desk:
    """A thread with its own open files. GDAL cannot be interrupted, so a desk that hangs is left behind."""

    def __init__(self, settings: gdal.Settings) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._files: OrderedDict[Tile, Raster] = OrderedDict()
        self.thread = threading.Thread(target=self._work, args=[settings], name="tilecar-read", daemon=True)
        self.thread.start()

    def _work(self, settings: gdal.Settings) -> None:
        # The place is known by now, and checking a file's CRS against the EPSG tables is half the cost of opening it.
        with gdal.configured({"GTIFF_SRS_SOURCE": "GEOKEYS", **settings}):
            while job := self._jobs.get():
                try:
                    job[0].set_result(job[1]())
                except Exception as error:
                    job[0].set_exception(error)
                del job
            for raster in self._files.values():
                raster.close()

    def read(self, tile: Tile, span: Span, attempt: int) -> Future[Raw]:
        future: Future[Raw] = Future()
        self._jobs.put((future, lambda: self._read(tile, span, attempt)))
        return future

    def _open(self, tile: Tile, attempt: int) -> Raster:
        if not isinstance(tile.origin, str):
            return tile.origin
        if attempt and tile in self._files:
            self._files.pop(tile).close()
        if tile not in self._files:
            self._files[tile] = gdal.open_raster(tile.origin, tile.overview)
            if len(self._files) > _OPEN_FILES:
                self._files.popitem(last=False)[1].close()
        self._files.move_to_end(tile)
        return self._files[tile]

    def _read(self, tile: Tile, span: Span, attempt: int) -> Raw:
        raster = self._open(tile, attempt)
        if tile.bands.alpha:
            values = raster.read([*tile.bands.shown, tile.bands.alpha], window=span)
            return Raw(values[:-1], values[-1])
        values = raster.read(list(tile.bands.shown), window=span)
        return Raw(values, raster.read_masks(1, window=span) if tile.has_mask else None)

    def close(self) -> None:
        self._jobs.put(None)


class Reader:
    """Keeps files open, a set for each calling thread, so that what GDAL has decoded is used again.

    It pickles as its arguments.
    """

    def __init__(self, settings: gdal.Settings, timeout_s: float = 120) -> None:
        self.settings, self.timeout_s = settings, timeout_s
        self._desks: dict[int, _Desk] = {}
        self._failing: set[Tile] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.settings, self.timeout_s)

    def read(self, tile: Tile, span: Span) -> Raw:
        """Return a window of a tile, or raise `UnreadableError` once every attempt has failed."""
        caller = threading.get_ident()
        for attempt, pause_s in enumerate(_PAUSES_S):
            if pause_s and tile not in self._failing:  # a broken file would cost the waits at every block
                time.sleep(pause_s)
            if caller not in self._desks:
                self._desks[caller] = _Desk(self.settings)
            future = self._desks[caller].read(tile, span, attempt)
            try:
                raw = future.result(self.timeout_s)
            except gdal.READ_ERRORS as error:
                why = gdal.cause(error) if future.done() else f"no answer within {self.timeout_s:g} s"
                if not future.done():
                    self._desks.pop(caller).close()
            else:
                self._failing.discard(tile)
                return raw
        self._failing.add(tile)
        raise UnreadableError(f"{tile.name} could not be read: {why}.")

    def can_read(self, tile: Tile) -> bool:
        """Try the first pixel of a tile."""
        try:
            self.read(tile, ((0, 1), (0, 1)))
        except UnreadableError:
            return False
        return True

    def close(self) -> None:
        """Close every file. The reader opens them again if it is used after this."""
        while self._desks:
            _, desk = self._desks.popitem()
            desk.close()
            desk.thread.join(1)

    def __del__(self) -> None:
        for desk in self._desks.values():
            desk.close()
