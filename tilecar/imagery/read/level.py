"""One resolution of a file: its full size or an overview, reduced by a whole factor."""

from itertools import product

import cv2
import numpy as np
from rasterio.windows import Window

from tilecar.core.windows import between, index_in, shape_of, shared
from tilecar.gdal.calls import sign_of_life
from tilecar.gdal.capi import Dataset, File
from tilecar.imagery.asset import Asset, Loss, Raw
from tilecar.imagery.read.jpeg_tiles import JpegTiles, Tile
from tilecar.imagery.read.raster import CheckedRaster, Containers
from tilecar.imagery.read.tile_cache import TileCache

_SHARED_PX = 128
"""Tiles this near a window's edge are kept, since the next block's halo reaches them."""


class Level:
    """Reads on one thread. JPEG tiles go to libjpeg-turbo. Any that it complains of, and all else, go to GDAL."""

    def __init__(
        self,
        asset: Asset,
        overview: int | None,
        shrink: int,
        containers: Containers,
        cache: TileCache,
    ) -> None:
        self._asset, self._overview, self._shrink = asset, overview, shrink
        self._raster, self._cache = CheckedRaster(asset.origin, overview, containers), cache
        self._file: File | None = None

    def read(self, window: Window) -> Raw:
        """Return a window of the reduced pixels. Raises `GdalError` if there is no telling which are sound."""
        tiles = self._raster.jpeg_tiles() if self._asset.is_jpeg_tiff else None
        if tiles is None:
            return self._averaged(window, self._shrink)
        first = tiles.reduction(self._shrink)
        if (rest := self._shrink // first) == 1:
            return self._decoded(tiles, window, first)
        finer = _enlarged(window, rest, reduced(Window(0, 0, *tiles.shape[::-1]), first))
        return _average(self._decoded(tiles, finer, first), window, rest)

    def _averaged(self, window: Window, shrink: int) -> Raw:
        finer = _enlarged(window, shrink, self._raster.dataset.whole) if shrink > 1 else window
        return _average(self._raster.read(self._asset, finer), window, shrink)

    def _decoded(self, tiles: JpegTiles, window: Window, shrink: int) -> Raw:
        (top, bottom), (left, right) = window.toranges()
        height, width = (-(-side // shrink) for side in tiles.tile_shape)
        wanted = list(product(range(top // height, -(-bottom // height)), range(left // width, -(-right // width))))
        key = self._asset.origin, self._overview, shrink
        kept = {tile: self._cache.get((key, tile)) for tile in wanted}
        data = self._fetch(tiles, [tile for tile in wanted if kept[tile] is None])
        pixels, losses = np.empty((*shape_of(window), tiles.count), np.uint8), list[Loss]()
        bands = [number - 1 for number in (*self._asset.bands.shown, *filter(None, [self._asset.bands.alpha]))]
        for tile in wanted:
            row, col = tile[0] * height, tile[1] * width
            rows, cols = (max(top, row), min(bottom, row + height)), (max(left, col), min(right, col + width))
            target = pixels[rows[0] - top : rows[1] - top, cols[0] - left : cols[1] - left]
            if (found := kept[tile]) is None and tile in data:
                found = tiles.decode(tile, data[tile], shrink)
                inset = min(row - top, col - left, bottom - row - height, right - col - width)
                if found is not None and inset < _SHARED_PX:
                    self._cache.put((key, tile), found)
            if found is not None:
                target[:] = found[rows[0] - row : rows[1] - row, cols[0] - col : cols[1] - col]
                continue
            sign_of_life()
            raw = self._averaged(between(rows, cols), shrink)
            target[..., bands[: len(raw.values)]] = raw.values.transpose(1, 2, 0)
            if self._asset.bands.alpha and raw.mask is not None:
                target[..., bands[-1]] = raw.mask
            losses += raw.losses
        planes = pixels.transpose(2, 0, 1)
        shown = planes[:3] if bands[:3] == [0, 1, 2] else planes[bands[: len(self._asset.bands.shown)]]
        if self._asset.bands.alpha:
            return Raw(shown, planes[bands[-1]], tuple(losses))
        return Raw(shown, self._mask(window, shrink, losses) if self._asset.has_mask else None, tuple(losses))

    def _fetch(self, tiles: JpegTiles, wanted: list[Tile]) -> dict[Tile, memoryview]:
        if not wanted:
            return {}
        dataset = self._raster.dataset
        self._file = self._file or File(dataset.path)
        return tiles.fetch(dataset, self._file, wanted)

    def _mask(self, window: Window, shrink: int, losses: list[Loss]) -> np.ndarray:
        """Return the mask band, and add what is lost of it to `losses`."""
        finer = _enlarged(window, shrink, self._raster.dataset.whole)
        mask = np.empty(shape_of(finer), np.uint8)

        def read(dataset: Dataset, part: Window) -> list[str]:
            return dataset.read_mask(part, mask[index_in(part, finer)])

        losses += [Loss(reduced(lost, shrink), why) for lost, why in self._raster.attempt(finer, read)]
        return mask[::shrink, ::shrink]

    def close(self) -> None:
        """Close the file. It is opened again if it is read after this."""
        self._raster.close()
        if self._file:
            self._file.close()
            self._file = None


def reduced(window: Window, factor: int) -> Window:
    """Return the pixels of a coarser raster that hold any of a window."""
    return between(*((start // factor, -(-stop // factor)) for start, stop in window.toranges()))


def _enlarged(window: Window, factor: int, whole: Window) -> Window:
    """Return the pixels of a finer raster that lie under a window."""
    return shared(Window(*(each * factor for each in window.flatten())), whole) or whole


def _average(raw: Raw, window: Window, factor: int) -> Raw:
    """Turn the finer pixels under a window into its own. The raster's last row and column fill what they lack."""
    if factor == 1:
        return raw
    lack = [(0, side * factor - has) for side, has in zip(shape_of(window), raw.values.shape[1:], strict=True)]
    planes = np.pad(raw.values, [(0, 0), *lack], "edge") if np.any(lack) else raw.values
    exact = planes.dtype if planes.dtype in (np.uint8, np.uint16, np.int16, np.float32) else np.float64
    means = [
        cv2.resize(np.ascontiguousarray(plane, exact), (window.width, window.height), interpolation=cv2.INTER_AREA)
        for plane in planes
    ]
    mask = None if raw.mask is None else raw.mask[::factor, ::factor]
    losses = tuple(Loss(reduced(lost, factor), why) for lost, why in raw.losses)
    return Raw(np.array(means, planes.dtype), mask, losses)
