"""Finds the damage that GDAL's drivers report late or never. Each check says what the driver does."""

import gzip
import math
import os
import re
import sqlite3
import zipfile
import zlib
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from tilecar.core import sqlite
from tilecar.core.urls import is_foreign
from tilecar.gdal import archives, remote
from tilecar.gdal.calls import sign_of_life
from tilecar.gdal.capi import Dataset, File, GdalError
from tilecar.gdal.complaints import damage
from tilecar.gdal.members import moved
from tilecar.imagery.asset import Loss

_STREAMS = ("JPEG", "PNG", "WEBP", "GIF", "BIGGIF")
_CUT_SHORT = re.compile(r"Premature end of JPEG file|libpng: Read Error")
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xfe]")
_STRIDE_ROWS, _FINE_ROWS = 512, 16
_READ_BYTES = 4 << 20
_MERCATOR_HALF_M = math.pi * 6_378_137


def whole_file_losses(dataset: Dataset, sound_rows: int, archive_version: object) -> list[Loss]:
    """Return the losses that only a look at the whole file shows.

    `sound_rows` is how far this handle has read without complaint. `archive_version` is equal for as long as an
    archive's directory may be remembered.
    """
    losses = [] if dataset.overview is not None else _stream(dataset, sound_rows) + _short_raw_file(dataset)
    if why := _bad_checksum(dataset.path, archive_version):
        losses.append(Loss(dataset.whole, why))
    return losses


def _stream(dataset: Dataset, sound_rows: int) -> list[Loss]:
    """A picture that is one compressed stream goes wrong some way before its decoder notices, so all is suspect.

    Only one that merely ends early is sound up to there.
    """
    is_one_strip = (
        dataset.driver == "GTiff"
        and dataset.height > dataset.block_shape[0] == 1
        and not dataset.band_item("BLOCK_OFFSET_0_1", "TIFF")
    )
    if dataset.driver not in _STREAMS and not is_one_strip:
        return []
    if dataset.driver == "JPEG" and any("libjpeg" in remark for remark in dataset.remarks):
        # libjpeg gives only its first warning, so a harmless one about the header would hide all damage.
        with File(dataset.path) as file, rasterio.MemoryFile(_without_padding(file.read()), ext=".jpg") as tidy:
            return _lost_rows(tidy.name)
    return _lost_rows(dataset.path) if _decode(dataset, sound_rows, _STRIDE_ROWS)[1] else []


def _decode(dataset: Dataset, start: int, step: int) -> tuple[int, str | None]:
    """Decode to the end. Return how many rows came without complaint, and the complaint."""
    pixel = np.empty((1, 1, 1), np.uint8)
    for row in range(start, dataset.height, step):
        sign_of_life()
        stop = min(row + step, dataset.height)
        try:
            why = damage(dataset.read([1], Window(0, stop - 1, 1, 1), pixel), dataset.remarks)
        except GdalError as error:
            why = damage(error.heard) or str(error)
        if why:
            return row, why
    return dataset.height, None


def _lost_rows(path: str) -> list[Loss]:
    with Dataset(path) as dataset:
        sound_rows, why = _decode(dataset, 0, _FINE_ROWS)
    if not why:
        return []
    with File(path) as file:
        file.seek(-16, os.SEEK_END)
        ends_in_zeros = not any(file.read())  # as a download does whose space was reserved. They decode, wrongly.
    first = sound_rows if _CUT_SHORT.search(why) and not ends_in_zeros else 0
    return [Loss(_from_row(dataset, first), why)]


def _from_row(dataset: Dataset, row: int) -> Window:
    return Window(0, row, dataset.width, dataset.height - row)


def _without_padding(jpeg: bytes) -> bytes:
    """Return a JPEG without the stray bytes and application segments in its header."""
    segments, position = [jpeg[:2]], 2
    while marker := _JPEG_MARKER.search(jpeg, position):
        if marker[0] == b"\xff\xda":  # the pixels start
            return b"".join([*segments, jpeg[marker.start() :]])
        position = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2], "big")
        if not b"\xff\xe0" <= marker[0] <= b"\xff\xef":
            segments.append(jpeg[marker.start() : position])
    return jpeg


def _short_raw_file(dataset: Dataset) -> list[Loss]:
    """The ENVI and PCIDSK drivers take a file that ends early for a sparse one."""
    why = "the file is shorter than its header says"
    if dataset.driver == "PCIDSK":
        with File(dataset.path) as file:
            blocks = file.read(32)[16:].strip()  # of 512 bytes
            return [Loss(dataset.whole, why)] if blocks.isdigit() and file.size < 512 * int(blocks) else []
    if dataset.driver != "ENVI":
        return []
    header = dict(item.lower().split("=", 1) for item in dataset.metadata("ENVI"))
    if header.get("file_compression", "0") != "0":
        return []
    with File(dataset.path) as file:
        lines = (file.size - int(header.get("header_offset", 0))) // (dataset.width * dataset.item_bytes)
    is_by_band = header.get("interleave", "bsq") == "bsq"
    rows = max(0, lines - (dataset.count - 1) * dataset.height if is_by_band else lines // dataset.count)
    return [Loss(_from_row(dataset, rows), why)] if rows < dataset.height else []


@lru_cache(maxsize=8)
def _directory(archive: str, version: object) -> dict[str, zipfile.ZipInfo]:
    with File(archive) as file, zipfile.ZipFile(file) as opened:
        return {info.filename.replace("\\", "/"): info for info in opened.infolist()}


def _bad_checksum(path: str, archive_version: object) -> str | None:
    """GDAL reads a zipped or gzipped file in pieces, and so never comes to check its sum."""
    kind, archive, name = archives.split(path)
    try:
        if kind == "gzip":
            with File(archive) as file, gzip.open(file) as content:
                _checksum(content)  # which raises at the end if it is wrong
        elif kind == "zip" and (info := _directory(archive, archive_version).get(name)):
            if info.compress_type == zipfile.ZIP_STORED and remote.is_remote(archive):
                return None  # it is stored so that it need not be fetched whole
            with File(path) as file:
                return None if _checksum(file) == info.CRC else "its archive's checksum does not match"
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        return f"its archive is damaged: {error}"
    return None


def _checksum(file: File | gzip.GzipFile) -> int:
    checksum = 0
    while piece := file.read(_READ_BYTES):
        sign_of_life()
        checksum = zlib.crc32(piece, checksum)
    return checksum


@dataclass(frozen=True)
class TileTable:
    """One zoom level of a GeoPackage or MBTiles file. Their driver takes a tile on a corrupt page for an empty one."""

    file: str
    table: str
    zoom: int
    to_pixels: Affine
    """From a tile's column and row to the raster's pixels."""

    @classmethod
    def of(cls, dataset: Dataset) -> "TileTable | None":
        """Return the table behind a local raster of either kind."""
        file, table = dataset.path, None
        if file.startswith("GPKG:"):
            file, _, table = file.removeprefix("GPKG:").rpartition(":")
        if dataset.driver not in ("GPKG", "MBTiles") or is_foreign(file):
            return None
        to_map = dataset.place()[0]
        if dataset.driver == "MBTiles":  # rows count from the south
            zoom = round(math.log2(2 * _MERCATOR_HALF_M / (to_map.a * dataset.block_shape[1])))
            side = 2 * _MERCATOR_HALF_M / 2**zoom
            return cls(file, "tiles", zoom, ~to_map @ Affine(side, 0, -_MERCATOR_HALF_M, 0, side, -_MERCATOR_HALF_M))
        query = """
            SELECT table_name, zoom_level, tile_width * pixel_x_size, tile_height * pixel_y_size, min_x, max_y
            FROM gpkg_tile_matrix JOIN gpkg_tile_matrix_set USING (table_name)
            WHERE :table IS NULL OR lower(table_name) = lower(:table) ORDER BY abs(pixel_x_size - :size)"""
        try:
            with closing(sqlite.connect(Path(file), "immutable=1")) as database:
                levels = database.execute(query, {"table": table, "size": to_map.a})
                table, zoom, width, height, west, north = next(levels)
        except (sqlite3.Error, StopIteration) as error:
            raise GdalError(f"its tile matrix could not be read: {error}") from None
        return cls(file, str(table), zoom, ~to_map @ Affine(width, 0, west, 0, -height, north))

    def losses(self, window: Window) -> list[Loss]:
        """Return the tiles in a window that SQLite cannot hand over."""
        name = self.table.replace('"', '""')
        query = f'SELECT tile_data FROM "{name}" WHERE zoom_level = ? AND tile_row = ? AND tile_column = ?'
        found = []
        with closing(sqlite.connect(Path(self.file), "immutable=1")) as database:
            for row, col in product(*(range(*ends) for ends in moved(window, ~self.to_pixels).toranges())):
                try:
                    database.execute(query, (self.zoom, row, col)).fetchall()
                except sqlite3.Error as error:
                    found.append(Loss(moved(Window(col, row, 1, 1), self.to_pixels), str(error)))
        return found
