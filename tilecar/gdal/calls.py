"""The threads on which tilecar calls GDAL. Every read, listing and version check runs on one."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

import rasterio
import rasterio.env
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.session import DummySession

from tilecar.core.urls import redact
from tilecar.gdal import capi
from tilecar.gdal.settings import Settings

T = TypeVar("T")
Item = TypeVar("Item")

READ_ERRORS = (RasterioError, CPLE_BaseError, OSError, UnicodeError)

_POLL_S = 0.1


class Stopped(BaseException):
    """The caller has lost interest, as after Ctrl-C. Like that, it passes every handler of errors."""


class GdalThread(threading.Thread):
    """A thread with tilecar's GDAL settings, which reach no other.

    A call into GDAL cannot be interrupted. Its caller can, and a thread that hangs is left behind.
    """

    def __init__(self, settings: Settings, stop: threading.Event | None = None) -> None:
        """`stop`, once set, ends every wait for the thread."""
        super().__init__(name="tilecar-gdal", daemon=True)
        self._settings, self._stopping = settings, stop or threading.Event()
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self.alive_at = time.monotonic()
        self.is_abandoned = False
        self.start()

    def run(self) -> None:
        with rasterio.Env(session=DummySession()):  # GDAL finds its own credentials
            for key, value in self._settings.options.items():  # Env itself refuses AWS keys as options
                capi.set_thread_option(key, value)
            while job := self._calls.get():
                try:
                    job[0].set_result(job[1]())
                except BaseException as error:
                    job[0].set_exception(error)
                del job

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Have a function run on the thread, and do not wait for it."""
        future: Future[T] = Future()
        self._calls.put((future, function))
        return future

    def call(self, function: Callable[[], T]) -> T:
        """Run a function on the thread. Raises `TimeoutError` if it gives no `sign_of_life` for too long."""
        self.alive_at = time.monotonic()
        future = self.submit(function)
        try:
            while not self._stopping.is_set():
                if wait([future], _POLL_S).done:
                    return future.result()
                if time.monotonic() - self.alive_at > self._settings.timeout_s:
                    raise TimeoutError(f"no answer within {self._settings.timeout_s:g} s")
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


def call(function: Callable[[], T], settings: Settings) -> T:
    """Call a function on a `GdalThread` of its own."""
    thread = GdalThread(settings)
    try:
        return thread.call(function)
    finally:
        thread.close()


def meanwhile(function: Callable[[], T], settings: Settings) -> Future[T]:
    """Start a function on a `GdalThread` of its own. Only another such thread may wait for the result."""
    thread = GdalThread(settings)
    try:
        return thread.submit(function)
    finally:
        thread.close()


def call_each(
    function: Callable[[Item], T], items: Iterable[Item], settings: Settings, threads: int = 1
) -> list[T | TimeoutError]:
    """Call a function for each item on `GdalThread`s, and return the results in order."""
    todo, stop = queue.SimpleQueue[tuple[int, Item]](), threading.Event()
    for each in enumerate(items):
        todo.put(each)
    results: list[Any] = [None] * todo.qsize()

    def work(lane: Future[None]) -> None:
        thread = GdalThread(settings, stop)
        try:
            while True:
                number, item = todo.get_nowait()
                try:
                    results[number] = thread.call(partial(function, item))
                except TimeoutError as error:
                    thread.close()
                    results[number], thread = error, GdalThread(settings, stop)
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
