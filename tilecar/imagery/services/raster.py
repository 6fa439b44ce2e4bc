"""Reads windows of tiles."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from affine import Affine
from rasterio.windows import Window

from tilecar.core.windows import index_in, relative, shape_of, shared, transformed
from tilecar.imagery.asset import Asset, Loss, Raw
from tilecar.imagery.services.address import fingerprint
from tilecar.imagery.services.pictures import Picture
from tilecar.imagery.services.session import RequestError
from tilecar.imagery.services.stores import Server, Store
from tilecar.imagery.services.tileset import Tile

_DECODED_PX = 16 << 20
"""What is kept for neighbouring blocks, which share the tiles along their edge."""


class Tiles:
    """The decoded tiles of a store. It pickles without them."""

    def __init__(self, store: Store, reduction: int = 1) -> None:
        """`reduction` must divide the sides of a tile."""
        self.store, self.reduction = store, reduction
        self.size_px = store.tileset.size_px[0] // reduction, store.tileset.size_px[1] // reduction
        self._decoded: OrderedDict[Tile, Picture | None] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tiles, (self.store, self.reduction)

    def reduced(self, window: Window) -> Window:
        """Return the reduced pixels that hold a window of the tile set."""
        return transformed(window, Affine.scale(1 / self.reduction), 0)

    def picture(self, tile: Tile) -> Picture | None:
        """Return a tile at the size of its grid, or None if it shows nothing. Raises `RequestError`."""
        with self._lock:
            if tile in self._decoded:
                self._decoded.move_to_end(tile)
                return self._decoded[tile]
        body, size_px = self.store.get(tile), self.size_px
        try:
            picture = self._fitted(Picture.decode(body))
        except RequestError:
            self.store.discard(tile)
            raise
        with self._lock:
            self._decoded[tile] = picture
            if len(self._decoded) * size_px[0] * size_px[1] > _DECODED_PX:
                self._decoded.popitem(last=False)
        return picture

    def _fitted(self, picture: Picture | None) -> Picture | None:
        if picture is None:
            return None
        picture.check_size(self.store.tileset)
        return picture if picture.size_px == self.size_px else picture.resized(self.size_px)


@dataclass(frozen=True, eq=False)
class TileRaster:
    """A rectangle of a tile set. Only its wanted tiles are ever asked for, and the rest is masked."""

    tiles: Tiles
    window: Window
    """In the pixels of the tile set."""
    first: Tile
    wanted: np.ndarray
    """bool (row, col), from `first` on."""

    @property
    def version(self) -> str:
        """Changes with the address, its key aside, and with which of a server's tiles are wanted."""
        store = self.tiles.store
        return fingerprint(store.tileset.identity, store.session and (self.wanted.shape, self.wanted.tobytes()))

    def under(self, window: Window | None = None) -> list[Tile]:
        """Return the wanted tiles under a window of the asset, or all."""
        rows, cols = (self.window if window is None else self._in_tileset(window)).toranges()
        width, height = self.tiles.size_px
        top, left = rows[0] // height, cols[0] // width
        part = self.wanted[
            top - self.first.row : (rows[1] - 1) // height + 1 - self.first.row,
            left - self.first.col : (cols[1] - 1) // width + 1 - self.first.col,
        ]
        return [Tile(top + row, left + col) for row, col in np.argwhere(part).tolist()]

    def window_of(self, tile: Tile) -> Window:
        """Return a tile's window of the asset."""
        width, height = self.tiles.size_px
        return relative(Window(tile.col * width, tile.row * height, width, height), self.window)

    def _in_tileset(self, window: Window) -> Window:
        left, top, width, height = window.flatten()
        return Window(left + self.window.col_off, top + self.window.row_off, width, height)

    def read(self, asset: Asset, window: Window) -> Raw:
        tiles, losses = self.under(window), []
        self.tiles.store.order(tiles)
        pixels, mask = np.zeros((*shape_of(window), 3), np.uint8), np.zeros(shape_of(window), np.uint8)
        for tile in tiles:
            whole = self.window_of(tile)
            part = shared(whole, window)
            try:
                picture = self.tiles.picture(tile)
            except RequestError as error:
                losses.append(Loss(part, ": ".join(filter(None, [self.tiles.store.name(tile), str(error)]))))
                continue
            if picture:
                source, target = index_in(part, whole), index_in(part, window)
                pixels[target] = picture.pixels[source]
                mask[target] = 255 if picture.alpha is None else picture.alpha[source]
        values = np.empty((len(asset.bands.shown), *shape_of(window)), np.uint8)
        for plane, band in zip(values, asset.bands.shown, strict=True):
            cv2.extractChannel(pixels, 3 - band, plane)
        return Raw(values, None if mask.all() else mask, tuple(losses))


def store_of(asset: Asset) -> Store | None:
    """Return where an asset's tiles come from, if it is made of tiles."""
    return asset.origin.tiles.store if isinstance(asset.origin, TileRaster) else None


def server_of(asset: Asset) -> Server | None:
    """Return the same if that is a server."""
    return store if isinstance(store := store_of(asset), Server) else None
