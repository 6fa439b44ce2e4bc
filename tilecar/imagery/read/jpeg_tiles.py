"""Decodes the tiles or strips of a JPEG-compressed TIFF with libjpeg-turbo, at full or reduced size.

That is about three times as fast as the libjpeg in rasterio's wheels, and gives the same pixels with any GDAL.
"""

import math
from dataclasses import dataclass

import numpy as np
import simplejpeg

from tilecar.gdal.capi import Dataset, File

REDUCTIONS = (1, 2, 4, 8)
"""The factors by which a JPEG can be reduced as it is decoded."""
_COLOUR_SPACES = {1: "Gray", 3: "RGB", 4: "CMYK"}
"""By the number of bands. libjpeg calls any four CMYK, and passes them through."""
_STRUCTURE = ("COMPRESSION", "INTERLEAVE", "SOURCE_COLOR_SPACE")
_MOST_TILE_BYTES = 256 << 20
_MOST_GAP_BYTES = 16 << 10
"""Tiles that lie this near each other in the file are fetched together."""

Tile = tuple[int, int]
"""A row and a column of tiles."""


@dataclass(frozen=True)
class JpegTiles:
    """How one level of a file is stored."""

    shape: tuple[int, int]
    tile_shape: tuple[int, int]
    count: int
    colour_space: str
    tables: bytes
    """The start of a JPEG, with the tables that its tiles leave out."""

    @classmethod
    def of(cls, dataset: Dataset) -> "JpegTiles | None":
        """Return the layout of a raster, unless only GDAL can decode it."""
        if dataset.driver != "GTiff" or dataset.item_bytes != 1 or dataset.count not in _COLOUR_SPACES:
            return None
        compression, interleave, source = dataset.items(_STRUCTURE, "IMAGE_STRUCTURE")
        if (
            compression not in ("JPEG", "YCbCr JPEG")
            or (dataset.count > 1 and interleave != "PIXEL")
            or source not in (None, "YCbCr")
            or math.prod(dataset.block_shape) * dataset.count > _MOST_TILE_BYTES
            or dataset.block_shape[0] == 1  # one large strip, which GDAL shows as rows
        ):
            return None
        tables = bytes.fromhex((dataset.band_item("JPEGTABLES", "TIFF") or b"").decode())[:-2] or b"\xff\xd8"
        shape, colour_space = (dataset.height, dataset.width), source or _COLOUR_SPACES[dataset.count]
        return cls(shape, dataset.block_shape, dataset.count, colour_space, tables)

    def reduction(self, wanted: int) -> int:
        """Return the largest part of a reduction that the decoder can make."""
        steps = [side for side, whole in zip(self.tile_shape, self.shape, strict=True) if side < whole]
        return math.gcd(wanted, REDUCTIONS[-1], *steps)

    def fetch(self, dataset: Dataset, file: File, tiles: list[Tile]) -> dict[Tile, memoryview]:
        """Return the bytes of those tiles that the file holds whole."""
        most_bytes = 4 * math.prod(self.tile_shape) * self.count + 4096
        spans = sorted(
            (start, start + size, tile)
            for tile, (start, size) in zip(tiles, dataset.tile_spans(tiles), strict=True)
            if 0 < size <= most_bytes and start + size <= file.size
        )
        runs: list[list[int]] = []
        numbers = []
        for start, stop, _ in spans:
            if not runs or start > runs[-1][1] + _MOST_GAP_BYTES:
                runs.append([start, stop])
            runs[-1][1] = max(runs[-1][1], stop)
            numbers.append(len(runs) - 1)
        pieces = file.read_ranges(runs)
        return {
            tile: pieces[run][start - runs[run][0] : stop - runs[run][0]]
            for (start, stop, tile), run in zip(spans, numbers, strict=True)
        }

    def decode(self, tile: Tile, data: memoryview, reduction: int) -> np.ndarray | None:
        """Return a tile's pixels (row, col, band). None if the decoder has any complaint, or it is not as stated."""
        jpeg = self.tables + data[2:]
        needed = (min(side, whole - at * side) for at, side, whole in zip(tile, self.tile_shape, self.shape))  # noqa: B905
        try:
            *shape, colour_space, _ = simplejpeg.decode_jpeg_header(jpeg)
            fits = all(least <= side <= most for least, side, most in zip(needed, shape, self.tile_shape, strict=True))
            if data[:2] != b"\xff\xd8" or colour_space != self.colour_space or not fits:
                return None
            height, width = (-(-side // reduction) for side in shape)
            size = {"min_height": height, "min_width": width, "min_factor": reduction}
            pixels = simplejpeg.decode_jpeg(jpeg, _COLOUR_SPACES[self.count], fastupsample=True, **size)
        except (ValueError, KeyError):  # the second, for a subsampling that has no name
            return None
        return pixels if pixels.shape[:2] == (height, width) else None
