"""Decoded tiles that more than one read needs."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

from tilecar.gdal import capi


class TileCache:
    """The latest tiles of all of a reader's threads. It may grow as large as GDAL's cache, whose place it takes."""

    def __init__(self) -> None:
        self._tiles: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: Hashable) -> np.ndarray | None:
        """Return a tile, which must not be changed."""
        with self._lock:
            if (tile := self._tiles.get(key)) is not None:
                self._tiles.move_to_end(key)
            return tile

    def put(self, key: Hashable, tile: np.ndarray) -> None:
        """Keep a tile, in place of the oldest."""
        most_bytes = capi.cache_bytes()
        with self._lock:
            if key not in self._tiles:
                self._tiles[key] = tile
                self._bytes += tile.nbytes
            while self._bytes > most_bytes:
                self._bytes -= self._tiles.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        """Forget every tile."""
        with self._lock:
            self._tiles.clear()
            self._bytes = 0
