"""Where the encoded tiles of one tile set come from: a server, a folder, or on a cluster the client."""

import contextlib
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from tilecar.imagery.services import pictures
from tilecar.imagery.services.address import Address
from tilecar.imagery.services.cache import Cache
from tilecar.imagery.services.session import RequestError, Session
from tilecar.imagery.services.tileset import Tile, TileSet

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".PNG", ".JPG", ".JPEG", "")
"""Of tiles in a folder, which may mix them."""

_FRESH_S = 86_400
_KEPT_BYTES = 64 << 20
_ENTRY_BYTES = 2000
_SINCE = "since"
_CLOCK_S = 0.02
"""How far a file's time may lag behind the clock."""

Supplies: TypeAlias = Mapping[tuple[str, Tile], bytes | str]
"""Encoded tiles, or why they failed, by the identity of their tile set."""

_supplied = threading.local()


class Store:
    """Gives tiles, on any thread."""

    session: Session | None = None

    def __init__(self, tileset: TileSet) -> None:
        self.tileset = tileset

    def order(self, tiles: Iterable[Tile]) -> None:
        """Say that these tiles will be needed."""

    def get(self, tile: Tile) -> bytes:
        """Return a tile, or `pictures.MISSING`. Raises `RequestError`."""
        raise NotImplementedError

    def discard(self, tile: Tile) -> None:
        """Say that a tile proved to be damaged."""

    def name(self, tile: Tile) -> str:
        """Return what a message calls a tile, if the user could replace it."""
        return ""


class Folder(Store):
    """Tiles that are files."""

    def path(self, tile: Tile) -> str:
        """Return a tile's file."""
        stem = self.tileset.request(tile)
        return next(filter(os.path.exists, (stem + suffix for suffix in SUFFIXES)), stem)

    def name(self, tile: Tile) -> str:
        return "/".join(Path(self.path(tile)).parts[-3:])

    def get(self, tile: Tile) -> bytes:
        try:
            return Path(self.path(tile)).read_bytes()
        except OSError as error:
            raise RequestError(str(error.strerror)) from None


class Supplied(Store):
    """A server as a cluster's worker sees it. Only the client connects, and sends each chunk's tiles with it."""

    def __init__(self, tileset: TileSet, identity: str) -> None:
        super().__init__(tileset)
        self._identity = identity

    def get(self, tile: Tile) -> bytes:
        if isinstance(found := _supplied.tiles[self._identity, tile], str):
            raise RequestError(found)
        return found


@contextlib.contextmanager
def supplied(tiles: Supplies) -> Iterator[None]:
    """Have `Supplied` give these tiles on the calling thread."""
    _supplied.tiles = tiles
    try:
        yield
    finally:
        del _supplied.tiles


class Server(Store):
    """Fetches each tile once, and keeps it in the cache."""

    session: Session

    def __init__(self, tileset: TileSet, address: Address, session: Session, cache: Cache, identity: str = "") -> None:
        """With an `identity`, that is the folder in the cache, and its tiles are good at any age."""
        super().__init__(tileset)
        self.session, self.identity = session, identity or tileset.identity
        self._address, self._cache = address, cache
        self._since = 0.0 if identity else float(cache.get(self.identity, _SINCE) or 0)
        self._lock = threading.Lock()
        self._pending: dict[Tile, Future[bytes]] = {}
        self._recent: OrderedDict[Tile, bytes] = OrderedDict()
        self._recent_bytes = 0
        self._failed: dict[Tile, tuple[str, bool]] = {}
        self.seconds: list[float] = []
        """What the first requests took."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Supplied, (self.tileset.without_address(), self.identity)

    def renew(self, witness: Tile) -> None:
        """Distrust the tiles that are a day old, and all of them if the server's `witness` has changed."""
        now = time.time() - _CLOCK_S
        self._since = max(self._since, now - _FRESH_S)
        if (kept := self._cache.get(self.identity, _name(witness), self._since)) is not None:
            with contextlib.suppress(RequestError):
                if self._download(witness) != kept:
                    self._since = now
        self._cache.put(self.identity, _SINCE, repr(self._since).encode())

    def lacks(self, tiles: Iterable[Tile]) -> int:
        """Return how many of these tiles would have to be fetched."""
        kept = self._cache.names(self.identity, self._since)
        return sum(_name(tile) not in kept for tile in tiles)

    def order(self, tiles: Iterable[Tile]) -> None:
        for tile in tiles:
            self._claim(tile)

    def get(self, tile: Tile) -> bytes:
        found = self._claim(tile)
        if isinstance(found, tuple):
            raise RequestError(found[0], may_pass=found[1])
        return found if isinstance(found, bytes) else self.session.wait(found)

    def discard(self, tile: Tile) -> None:
        self._cache.remove(self.identity, _name(tile))

    def _claim(self, tile: Tile) -> bytes | tuple[str, bool] | Future[bytes]:
        with self._lock:
            if tile in self._recent:
                self._recent.move_to_end(tile)
                return self._recent[tile]
            if tile in self._failed:
                return self._failed[tile]
            if tile not in self._pending or self._pending[tile].cancelled():
                self._pending[tile] = self.session.submit(partial(self._load, tile))
            return self._pending[tile]

    def _load(self, tile: Tile) -> bytes:
        try:
            body = self._cache.get(self.identity, _name(tile), self._since)
            body = self._download(tile) if body is None or not pictures.is_whole(body) else body
        except RequestError as error:
            with self._lock:
                self._failed[tile] = str(error), error.may_pass
                del self._pending[tile]
            raise
        with self._lock:
            self._recent[tile] = body
            self._recent_bytes += len(body) + _ENTRY_BYTES
            while self._recent_bytes > _KEPT_BYTES:
                self._recent_bytes -= len(self._recent.popitem(last=False)[1]) + _ENTRY_BYTES
            del self._pending[tile]
        return body

    def _download(self, tile: Tile) -> bytes:
        if "://" not in self.tileset.template:
            raise RequestError("its tiles are not in the cache, and results do not record the key to fetch them")
        reply = self.session.request(self._address, self.tileset.request(tile), is_whole=pictures.is_whole)
        body = pictures.picture_in(reply, self._address, can_be_missing=not self.tileset.is_rendered)
        self._cache.put(self.identity, _name(tile), body)
        if len(self.seconds) < 100:
            self.seconds.append(reply.seconds)
        return body


def _name(tile: Tile) -> str:
    return f"{tile.row}_{tile.col}"
