"""The calls into GDAL's C API that rasterio lacks, made on rasterio's own copy of GDAL.

rasterio hands a decoder's warnings only to a logger that the host program may have silenced, holds the GIL during
some requests, and cannot list or stat a remote file. These calls report every complaint and release the GIL.
"""

import ctypes
import ctypes.util
import io
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio._base
from affine import Affine
from rasterio.dtypes import dtype_rev
from rasterio.windows import Window

from tilecar.core.urls import redact

_CE_DEBUG, _CE_WARNING = 1, 2
_OF_RASTER, _OF_VECTOR, _OF_VERBOSE_ERROR = 0x02, 0x04, 0x40
_Strings = POINTER(c_char_p)
_Handler = ctypes.CFUNCTYPE(None, c_int, c_int, c_char_p)
_WINDOW = [c_int] * 4

_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "CPLGetThreadLocalConfigOption": (c_char_p, [c_char_p, c_char_p]),
    "CPLPushErrorHandler": (None, [_Handler]),
    "CPLPopErrorHandler": (None, []),
    "CPLSetThreadLocalConfigOption": (None, [c_char_p, c_char_p]),
    "CSLDestroy": (None, [_Strings]),
    "GDALClose": (None, [c_void_p]),
    "GDALDatasetGetLayerCount": (c_int, [c_void_p]),
    "GDALDatasetRasterIO": (
        c_int,
        [c_void_p, c_int, *_WINDOW, c_void_p, c_int, c_int, c_int, c_int, POINTER(c_int), c_int, c_int, c_int],
    ),
    "GDALGetBlockSize": (None, [c_void_p, POINTER(c_int), POINTER(c_int)]),
    "GDALGetCacheMax64": (c_int64, []),
    "GDALGetDatasetDriver": (c_void_p, [c_void_p]),
    "GDALGetDescription": (c_char_p, [c_void_p]),
    "GDALGetFileList": (_Strings, [c_void_p]),
    "GDALGetGeoTransform": (c_int, [c_void_p, POINTER(c_double)]),
    "GDALGetMaskBand": (c_void_p, [c_void_p]),
    "GDALGetMetadata": (_Strings, [c_void_p, c_char_p]),
    "GDALGetMetadataItem": (c_char_p, [c_void_p, c_char_p, c_char_p]),
    "GDALGetOverviewCount": (c_int, [c_void_p]),
    "GDALGetProjectionRef": (c_char_p, [c_void_p]),
    "GDALGetRasterBand": (c_void_p, [c_void_p, c_int]),
    "GDALGetRasterCount": (c_int, [c_void_p]),
    "GDALGetRasterDataType": (c_int, [c_void_p]),
    "GDALGetDataTypeSizeBytes": (c_int, [c_int]),
    "GDALGetRasterXSize": (c_int, [c_void_p]),
    "GDALGetRasterYSize": (c_int, [c_void_p]),
    "GDALIdentifyDriverEx": (c_void_p, [c_char_p, c_int, c_void_p, c_void_p]),
    "GDALOpenEx": (c_void_p, [c_char_p, c_int, c_void_p, _Strings, c_void_p]),
    "GDALRasterIO": (c_int, [c_void_p, c_int, *_WINDOW, c_void_p, c_int, c_int, c_int, c_int, c_int]),
    "VSICurlClearCache": (None, []),
    "VSICurlPartialClearCache": (None, [c_char_p]),
    "VSIFCloseL": (c_int, [c_void_p]),
    "VSIFOpenExL": (c_void_p, [c_char_p, c_char_p, c_int]),
    "VSIFReadL": (c_size_t, [c_void_p, c_size_t, c_size_t, c_void_p]),
    "VSIFReadMultiRangeL": (c_int, [c_int, POINTER(c_void_p), POINTER(c_uint64), POINTER(c_size_t), c_void_p]),
    "VSIFSeekL": (c_int, [c_void_p, c_uint64, c_int]),
    "VSIFTellL": (c_uint64, [c_void_p]),
    "VSIErrorReset": (None, []),
    "VSIGetFileMetadata": (_Strings, [c_char_p, c_char_p, c_void_p]),
    "VSIGetLastErrorMsg": (c_char_p, []),
    "VSIReadDirRecursive": (_Strings, [c_char_p]),
}


def _load() -> ctypes.CDLL:
    if sys.platform == "win32":  # elsewhere, an extension module also gives the symbols of the libraries it links
        bundled = Path(rasterio.__file__).parent.with_name("rasterio.libs").glob("gdal*.dll")
        library = ctypes.CDLL(str(next(bundled, None) or ctypes.util.find_library("gdal")))
    else:
        library = ctypes.CDLL(rasterio._base.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


_gdal = _load()
_listening = threading.local()


class GdalError(OSError):
    """A call failed. The message is GDAL's own, without credentials."""

    heard: list[str] = []  # noqa: RUF012 (it is replaced, never changed)
    """All that GDAL said, if it was a read that failed."""


@_Handler
def _hear(level: int, number: int, message: bytes) -> None:
    if level >= _listening.least_level:
        text = " ".join(message.decode(errors="replace").split())
        _listening.heard.append(redact(text, _listening.path).rstrip("."))


@contextmanager
def complaints(path: str = "", least_level: int = _CE_WARNING) -> Iterator[list[str]]:
    """Collect what GDAL reports on this thread about `path`, in place of printing or logging it."""
    outer = dict(vars(_listening))
    vars(_listening).update(heard=[], path=path, least_level=least_level)
    _gdal.VSIErrorReset()
    _gdal.CPLPushErrorHandler(_hear)
    try:
        yield _listening.heard
    finally:
        _gdal.CPLPopErrorHandler()
        vars(_listening).update(outer)


def _failure(heard: list[str], otherwise: str) -> GdalError:
    system = redact(_gdal.VSIGetLastErrorMsg().decode(errors="replace")).rstrip(".")
    return GdalError(system or (heard[-1] if heard else otherwise))


def _strings(pointer: Any, *, owned: bool = True) -> list[str]:
    found: list[str] = []
    while pointer and (each := pointer[len(found)]) is not None:
        found.append(os.fsdecode(each))
    if owned:
        _gdal.CSLDestroy(pointer)
    return found


def set_thread_option(key: str, value: str) -> None:
    """Set a configuration option for the calling thread alone."""
    _gdal.CPLSetThreadLocalConfigOption(key.encode(), os.fsencode(value))


@contextmanager
def thread_options(options: Mapping[str, str]) -> Iterator[None]:
    """Set configuration options for the calling thread, for a while."""
    before = {key.encode(): _gdal.CPLGetThreadLocalConfigOption(key.encode(), None) for key in options}
    for key, value in options.items():
        set_thread_option(key, value)
    try:
        yield
    finally:
        for each in before.items():
            _gdal.CPLSetThreadLocalConfigOption(*each)


def cache_bytes() -> int:
    """Return the size of the process's cache of decoded pixels."""
    return _gdal.GDALGetCacheMax64()


def identify(path: str) -> str | None:
    """Return the name of the raster driver that would open a file."""
    with complaints():
        driver = _gdal.GDALIdentifyDriverEx(os.fsencode(path), _OF_RASTER, None, None)
    return _gdal.GDALGetDescription(driver).decode() if driver else None


def is_vector(path: str) -> bool:
    """Tell whether a file has vector layers."""
    with complaints():
        handle = _gdal.GDALOpenEx(os.fsencode(path), _OF_VECTOR, None, None, None)
        has_layers = bool(handle and _gdal.GDALDatasetGetLayerCount(handle))
        _gdal.GDALClose(handle)
    return has_layers


def is_file(path: str) -> bool:
    """Tell whether there are bytes at a path."""
    try:
        with File(path) as file:
            return file.size > 0
    except GdalError:
        return False


def list_files(folder: str) -> list[str]:
    """Return the files at any depth under a folder, archive or bucket prefix, relative to it."""
    # When S3 refuses a page of a listing, GDAL ends the list there and says so only as a debug message.
    set_thread_option("CPL_DEBUG", "S3")
    try:
        with complaints(folder, _CE_DEBUG) as heard:
            names = _strings(_gdal.VSIReadDirRecursive(os.fsencode(folder)))
    finally:
        _gdal.CPLSetThreadLocalConfigOption(b"CPL_DEBUG", None)
    if faults := [line for line in heard if not re.match(r"S3: (Switching|GetFile|Downloading|Got )|.*Retrying", line)]:
        code = re.search(r"<Code>(\w+)", faults[0])  # the rest of S3's answer may repeat the signature
        raise GdalError(code[1] if code else "no usable answer" if faults[0].startswith("S3:") else faults[0])
    return sorted(name for name in names if not name.endswith("/"))


def prefetch_header(path: str) -> None:
    """Make every request that describing a raster takes, so that GDAL has the answers in its cache."""
    with complaints(path):
        handle = _open(path, None)[0]
        try:
            if _driver(handle) != "VRT":  # which would look up each of its members
                _strings(_gdal.GDALGetFileList(handle))
            if _gdal.GDALGetRasterCount(handle):
                _gdal.GDALGetOverviewCount(_gdal.GDALGetRasterBand(handle, 1))
                _gdal.GDALGetMaskBand(_gdal.GDALGetRasterBand(handle, 1))
        finally:
            _gdal.GDALClose(handle)


def _open(path: str, overview: int | None) -> tuple[int, list[str]]:
    options = (c_char_p * 2)(None if overview is None else b"OVERVIEW_LEVEL=%d" % overview)
    with complaints(path) as heard:
        if handle := _gdal.GDALOpenEx(os.fsencode(path), _OF_RASTER | _OF_VERBOSE_ERROR, None, options, None):
            return handle, heard
        raise GdalError(heard[-1]) if heard else _failure(heard, "no driver reads it")


def _driver(handle: int) -> str:
    driver = _gdal.GDALGetDatasetDriver(handle)
    return _gdal.GDALGetDescription(driver).decode() if driver else ""


def http_headers(path: str) -> dict[str, str]:
    """Ask a server about a file, and return its headers by their lower-case names."""
    with complaints():
        lines = _strings(_gdal.VSIGetFileMetadata(os.fsencode(path), b"HEADERS", None))
    return {name.lower(): value.strip() for name, _, value in (line.partition("=") for line in lines)}


def forget(prefix: str) -> None:
    """Drop what GDAL remembers of the remote files whose paths begin with `prefix`."""
    with complaints():
        _gdal.VSICurlPartialClearCache(os.fsencode(prefix))


def forget_all() -> None:
    """Drop what GDAL remembers of any remote file. A streamed one cannot be forgotten alone."""
    _gdal.VSICurlClearCache()


class File(io.RawIOBase):
    """The bytes at any GDAL path: on disk, in an archive or on a server."""

    _handle = None

    def __init__(self, path: str) -> None:
        self._path = path
        with complaints(path) as heard:
            self._handle = _gdal.VSIFOpenExL(os.fsencode(path), b"rb", True)
            if not self._handle:
                raise _failure(heard, "it could not be opened")
            _gdal.VSIFSeekL(self._handle, 0, os.SEEK_END)
        self.size = self.tell()
        self.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return _gdal.VSIFTellL(self._handle)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = max(0, offset + (0, self.tell(), self.size)[whence])
        with complaints():
            _gdal.VSIFSeekL(self._handle, position, os.SEEK_SET)
        return position

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` as far as the file goes. GDAL itself gives a broken transfer as a short read."""
        wanted = max(0, min(len(buffer), self.size - self.tell()))
        with complaints(self._path) as heard:
            target = (ctypes.c_char * wanted).from_buffer(buffer)
            if _gdal.VSIFReadL(target, 1, wanted, self._handle) < wanted:
                raise _failure(heard, "it broke off")
        return wanted

    def read_ranges(self, ranges: Sequence[Sequence[int]]) -> list[memoryview]:
        """Return the bytes from each start to each stop, in ascending order. A server is asked for all at once."""
        pieces, count = [np.empty(stop - start, np.uint8) for start, stop in ranges], len(ranges)
        targets = (c_void_p * count)(*(piece.ctypes.data for piece in pieces))
        starts, sizes = (c_uint64 * count)(*(start for start, _ in ranges)), (c_size_t * count)(*map(len, pieces))
        with complaints(self._path):
            has_failed = count and _gdal.VSIFReadMultiRangeL(count, targets, starts, sizes, self._handle)
        for start, piece in zip(starts, pieces, strict=True) if has_failed else ():  # which GDAL retries
            self.seek(start)
            self.readinto(piece.data)
        return [piece.data for piece in pieces]

    def close(self) -> None:
        if self._handle:
            with complaints():
                _gdal.VSIFCloseL(self._handle)
            self._handle = None
        super().close()


class Dataset:
    """An open raster, or one of its overviews. It belongs to the thread that opened it."""

    def __init__(self, path: str, overview: int | None = None) -> None:
        self.path, self.overview = path, overview
        self._handle: int | None
        self._handle, self.remarks = _open(path, overview)
        """What GDAL had to say about the header."""
        self.height, self.width = _gdal.GDALGetRasterYSize(self._handle), _gdal.GDALGetRasterXSize(self._handle)
        self.count: int = _gdal.GDALGetRasterCount(self._handle)
        self.driver = _driver(self._handle)
        if not self.count:
            self.close()
            raise GdalError("it has no bands")
        self._band = _gdal.GDALGetRasterBand(self._handle, 1)

    @property
    def whole(self) -> Window:
        """The window of all the pixels."""
        return Window(0, 0, self.width, self.height)

    @property
    def block_shape(self) -> tuple[int, int]:
        """The rows and columns that are decoded together."""
        rows, cols = c_int(), c_int()
        _gdal.GDALGetBlockSize(self._band, cols, rows)
        return rows.value, cols.value

    @property
    def item_bytes(self) -> int:
        """The size of one value of the first band."""
        return _gdal.GDALGetDataTypeSizeBytes(_gdal.GDALGetRasterDataType(self._band))

    def place(self) -> tuple[Affine, str]:
        """Return the geotransform, and the CRS as WKT, which may be empty."""
        terms = (c_double * 6)()
        with complaints():
            _gdal.GDALGetGeoTransform(self._handle, terms)
            return Affine.from_gdal(*terms), _gdal.GDALGetProjectionRef(self._handle).decode(errors="replace")

    def metadata(self, domain: str) -> list[str]:
        """Return a metadata domain as GDAL holds it: `KEY=value` items, or one XML document."""
        with complaints():
            return _strings(_gdal.GDALGetMetadata(self._handle, domain.encode()), owned=False)

    def items(self, names: Sequence[str], domain: str) -> list[str | None]:
        """Return some metadata items, which may cost far less than their whole domain."""
        with complaints():
            found = [_gdal.GDALGetMetadataItem(self._handle, name.encode(), domain.encode()) for name in names]
        return [each and each.decode(errors="replace") for each in found]

    def band_item(self, name: str, domain: str) -> bytes | None:
        """Return a metadata item of the first band."""
        with complaints():
            return _gdal.GDALGetMetadataItem(self._band, name.encode(), domain.encode())

    def tile_spans(self, tiles: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """Return the offset and size in a TIFF of the tiles or strips at these rows and columns. 0 if there is none."""

        def item(name: bytes, row: int, col: int) -> int:
            return int(_gdal.GDALGetMetadataItem(self._band, b"BLOCK_%b_%d_%d" % (name, col, row), b"TIFF") or 0)

        with complaints():
            return [(item(b"OFFSET", *tile), item(b"SIZE", *tile)) for tile in tiles]

    def read(self, bands: Sequence[int], window: Window, out: np.ndarray) -> list[str]:
        """Read into `out` (band, row, col), and return what GDAL complained of even so. Raises if GDAL gave up."""
        numbers, strides = (c_int * len(bands))(*bands), out.strides[::-1]
        return self._io(_gdal.GDALDatasetRasterIO, self._handle, window, out, len(bands), numbers, *strides)

    def read_mask(self, window: Window, out: np.ndarray) -> list[str]:
        """Read the mask band into `out` (row, col), likewise."""
        with complaints(self.path) as heard:
            mask = _gdal.GDALGetMaskBand(self._band)
        return heard + self._io(_gdal.GDALRasterIO, mask, window, out, *out.strides[::-1])

    def _io(self, function: Any, source: int | None, window: Window, out: np.ndarray, *layout: Any) -> list[str]:
        rows, cols = out.shape[-2:]
        with complaints(self.path) as heard:
            if function(source, 0, *window.flatten(), out.ctypes.data, cols, rows, dtype_rev[out.dtype.name], *layout):
                error = GdalError(heard[0] if heard else "its pixels could not be decoded")
                error.heard = heard
                raise error
        return heard

    def close(self) -> None:
        """Close the file, which also drops its decoded pixels from GDAL's cache."""
        if self._handle:
            with complaints():
                _gdal.GDALClose(self._handle)
            self._handle = self._band = None

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
