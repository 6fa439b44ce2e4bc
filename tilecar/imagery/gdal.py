"""GDAL's settings, and the threads on which tilecar calls it. Every read, listing and version check runs on one."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import rasterio
import rasterio.env
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.session import DummySession

from tilecar.core.urls import redact
from tilecar.imagery import libgdal

T = TypeVar("T")
Item = TypeVar("Item")

READ_ERRORS = (RasterioError, CPLE_BaseError, OSError, UnicodeError)
READ_TIMEOUT_S = 120.0

_DEFAULTS = {
    # Listing a folder of thousands of files at every open is quadratic. Sidecars are still found by name.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    # GDAL otherwise leaves a file of its own beside each .gz that it reads.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.3",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
_FIXED = {
    # Damage goes unnoticed unless these hold, so the user's own values do not count.
    # A decoder's complaint is heard only on the thread that asked. Dask's workers are the parallelism.
    "GDAL_NUM_THREADS": "1",
    "VRT_NUM_THREADS": "1",
    # As a warning, libjpeg's complaint can be told from a harmless one. As an error, either would end the read.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "FALSE",
    # Each of these, if on, fills what is missing with zeros and says nothing.
    "GDAL_ONE_BIG_READ": "NO",
    "GTIFF_IGNORE_READ_ERRORS": "NO",
    "GTIFF_DIRECT_IO": "NO",
    "GTIFF_VIRTUAL_MEM_IO": "NO",
}
_CARRIED = ("GDAL_", "CPL_", "VSI_", "AWS_", "AZURE_", "GS_", "GTIFF_")
_LOCAL = {"GDAL_DATA", "GDAL_DRIVER_PATH", "GDAL_CACHEMAX", "GDAL_CURL_CA_BUNDLE"}
_LONGEST_STALL_S = 86_400
_POLL_S = 0.1


class Settings(dict[str, str]):
    """GDAL options. They may hold keys, so they never print."""

    def __repr__(self) -> str:
        return f"<{len(self)} GDAL settings>"


def current_settings(timeout_s: float = READ_TIMEOUT_S) -> Settings:
    """Return our defaults under the user's own environment and `rasterio.Env`, for any thread or worker."""
    own = {**os.environ, **(rasterio.env.getenv() if rasterio.env.hasenv() else {})}
    # A transfer that has stalled for this many seconds is broken off, in time for GDAL's retries.
    stall_s = max(1, round(min(timeout_s / 4, _LONGEST_STALL_S)))
    settings = Settings(_DEFAULTS, GDAL_HTTP_LOW_SPEED_TIME=str(stall_s))
    if url := own.get("AWS_ENDPOINT_URL_S3") or own.get("AWS_ENDPOINT_URL"):  # GDAL before 3.11 ignores these
        settings.update(AWS_S3_ENDPOINT=url, AWS_VIRTUAL_HOSTING="FALSE")
    settings.update({k: str(v) for k, v in own.items() if k.startswith(_CARRIED) and k not in _LOCAL})
    if "://" in settings.get("AWS_S3_ENDPOINT", ""):  # and takes no scheme here
        scheme, host, path, *_ = urlsplit(settings["AWS_S3_ENDPOINT"])
        settings.update(AWS_S3_ENDPOINT=host + path.rstrip("/"), AWS_HTTPS="YES" if scheme == "https" else "NO")
    settings.update(_FIXED)
    return settings


def set_cache(size_bytes: int) -> int:
    """Set the size of the process's cache of decoded pixels, and return the size that it had."""
    before = int(rasterio.env.get_gdal_config("GDAL_CACHEMAX"))
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", size_bytes)
    return before


class Stopped(BaseException):
    """The caller has lost interest, as after Ctrl-C. Like that, it passes every handler of errors."""


class GdalThread(threading.Thread):
    """A thread with tilecar's GDAL settings, which reach no other.

    A call into GDAL cannot be interrupted. Its caller can, and a thread that hangs is left behind.
    """

    def __init__(self, settings: Settings, timeout_s: float, stop: threading.Event | None = None) -> None:
        """`stop`, once set, ends every wait for the thread."""
        super().__init__(name="tilecar-gdal", daemon=True)
        self._settings, self._timeout_s, self._stopping = settings, timeout_s, stop or threading.Event()
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self.alive_at = time.monotonic()
        self.is_abandoned = False
        self.start()

    def run(self) -> None:
        with rasterio.Env(session=DummySession()):  # GDAL finds its own credentials
            for key, value in self._settings.items():  # Env itself refuses AWS keys as options
                libgdal.set_thread_option(key, value)
            while job := self._calls.get():
                try:
                    job[0].set_result(job[1]())
                except BaseException as error:
                    job[0].set_exception(error)
                del job

    def call(self, function: Callable[[], T]) -> T:
        """Run a function on the thread. Raises `TimeoutError` if it gives no `sign_of_life` for too long."""
        future: Future[T] = Future()
        self.alive_at = time.monotonic()
        self._calls.put((future, function))
        try:
            while not self._stopping.is_set():
                if wait([future], _POLL_S).done:
                    return future.result()
                if time.monotonic() - self.alive_at > self._timeout_s:
                    raise TimeoutError(f"no answer within {self._timeout_s:g} s")
            raise Stopped
        finally:
            self.is_abandoned = not future.done()

    def close(self, last: Callable[[], object] = lambda: None) -> None:
        """End the thread, after one last call."""
        self._calls.put((Future(), last))
        self._calls.put(None)


def sign_of_life() -> None:
    """Say that a long call on a `GdalThread` is getting on, and end it if nobody waits for it any more."""
    if isinstance(thread := threading.current_thread(), GdalThread):
        if thread.is_abandoned:
            raise Stopped
        thread.alive_at = time.monotonic()


def call(function: Callable[[], T], settings: Settings, timeout_s: float = READ_TIMEOUT_S) -> T:
    """Call a function on a `GdalThread` of its own."""
    thread = GdalThread(settings, timeout_s)
    try:
        return thread.call(function)
    finally:
        thread.close()


def call_each(
    function: Callable[[Item], T], items: Iterable[Item], settings: Settings, timeout_s: float, threads: int = 1
) -> list[T | TimeoutError]:
    """Call a function for each item on `GdalThread`s, and return the results in order."""
    todo, stop = queue.SimpleQueue[tuple[int, Item]](), threading.Event()
    for each in enumerate(items):
        todo.put(each)
    results: list[Any] = [None] * todo.qsize()

    def work(lane: Future[None]) -> None:
        thread = GdalThread(settings, timeout_s, stop)
        try:
            while True:
                number, item = todo.get_nowait()
                try:
                    results[number] = thread.call(partial(function, item))
                except TimeoutError as error:
                    thread.close()
                    results[number], thread = error, GdalThread(settings, timeout_s, stop)
        except queue.Empty:
            lane.set_result(None)
        except BaseException as error:
            lane.set_exception(error)
        finally:
            thread.close()

    lanes: list[Future[None]] = [Future() for _ in range(min(threads, len(results)))]
    try:
        for lane in lanes:
            threading.Thread(target=work, args=[lane], daemon=True).start()
        for lane in lanes:
            while not wait([lane], _POLL_S).done:  # on Windows, Ctrl-C does not end a longer wait
                pass
            lane.result()
    finally:
        stop.set()
    return results


def cause(error: BaseException) -> str:
    """Return GDAL's own words for a failure, without credentials."""
    while error.__cause__ is not None:
        error = error.__cause__
    return redact(" ".join(str(error).split())).rstrip(".") or type(error).__name__


def _redact_record(record: logging.LogRecord) -> bool:
    if isinstance(threading.current_thread(), GdalThread):
        record.msg, record.args = redact(record.getMessage()), None
    return True


for _logger in ("rasterio._env", "rasterio._err", "rasterio._base", "rasterio._io"):
    logging.getLogger(_logger).addFilter(_redact_record)
