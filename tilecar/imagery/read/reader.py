"""Reads windows of assets, with retries and a time limit."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from rasterio.windows import Window

from tilecar.core.errors import UnreadableError
from tilecar.gdal import calls, capi, remote
from tilecar.gdal.settings import Settings
from tilecar.imagery.asset import Asset, Raw
from tilecar.imagery.read.level import Level
from tilecar.imagery.read.overviews import CheckedOverview, Verdicts
from tilecar.imagery.read.raster import Containers
from tilecar.imagery.read.tile_cache import TileCache
from tilecar.imagery.services.busy import is_busy, wait_until_served
from tilecar.imagery.services.raster import store_of
from tilecar.imagery.services.session import Session, connections

T = TypeVar("T")

_PAUSES_S = (0.0, 0.2, 1.0)
"""The wait before each attempt."""
_OPEN_FILES = 16
_SMALL_PX = 512 * 512
_READ_OPTIONS = {
    # The place is known by now, and checking a file's CRS against the EPSG tables is half the cost of opening it.
    "GTIFF_SRS_SOURCE": "GEOKEYS",
    # Forget a remote file when it is closed, or a retry would get the remembered failure or the old bytes.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/",
}
_ALONE = remote.NO_SIDECARS | {"CPL_VSIL_CURL_NON_CACHED": ""}
"""A file that is known to be one needs its header fetched only once. It is forgotten after any trouble."""
_SERIAL = {"GDAL_HTTP_MULTIRANGE": "SERIAL"}
"""One connection for each read, and not one for each row of tiles."""


@dataclass
class _Handles:
    """One caller's thread for GDAL, and the files that are open on it."""

    thread: calls.GdalThread
    containers: Containers
    cache: TileCache
    verdicts: Verdicts
    rasters: OrderedDict[Asset, Level | CheckedOverview] = field(default_factory=OrderedDict)

    def read(self, asset: Asset, window: Window) -> Raw:
        if not isinstance(asset.origin, str):
            return asset.origin.read(asset, window)
        if asset not in self.rasters:
            self.rasters[asset] = self._open(asset)
            if len(self.rasters) > _OPEN_FILES:
                self.rasters.popitem(last=False)[1].close()
        self.rasters.move_to_end(asset)
        raw = None
        try:
            with capi.thread_options((_ALONE if asset.is_alone else {}) | (_SERIAL if asset.is_listed else {})):
                return (raw := self.rasters[asset].read(window))
        finally:
            if raw is None or raw.losses:
                self.rasters[asset].close()
                if asset.is_alone:
                    capi.forget(asset.origin)

    def _open(self, asset: Asset) -> Level | CheckedOverview:
        if asset.overview is None:
            return Level(asset, None, asset.reduction, self.containers, self.cache)
        if asset.is_wavelet:
            return Level(asset, asset.overview, 1, self.containers, self.cache)
        return CheckedOverview(asset, self.containers, self.cache, self.verdicts)

    def close(self) -> None:
        self.thread.close(self._close_files)

    def _close_files(self) -> None:
        for raster in self.rasters.values():
            raster.close()


def _is_small_and_local(asset: Asset, window: Window) -> bool:
    is_small = window.height * window.width <= _SMALL_PX
    return is_small and isinstance(asset.origin, str) and not remote.is_remote(asset.origin)


class Reader:
    """Keeps files open, a set for each calling thread, so that what GDAL has decoded is used again.

    It pickles as its settings.
    """

    def __init__(self, settings: Settings, just_opened: Iterable[str] = ()) -> None:
        """What GDAL remembers of remote files is forgotten before they are read, unless they were `just_opened`."""
        self.settings, self._fresh = settings, set(just_opened)
        self._handles: dict[int, _Handles] = {}
        self._containers, self._cache = Containers(), TileCache()
        self._verdicts: Verdicts = {}
        self._failing: set[Asset] = set()
        self._turns = threading.Semaphore(connections())
        self._session, self._sessions = Session(settings), set[Session]()
        self._stop = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.settings,)

    def read(self, asset: Asset, window: Window) -> Raw:
        """Return a window of an asset, with the parts that no attempt could read as its `losses`.

        Raises `UnreadableError` if nothing is known to be sound.
        """
        if store := store_of(asset):  # it has its own retries and time limit, and needs no GDAL
            if store.session:
                self._sessions.add(store.session)
            if self._stop.is_set():
                raise calls.Stopped
            return asset.origin.read(asset, window)
        if asset.is_alone and asset.origin not in self._fresh:
            capi.forget(asset.origin)
            self._fresh.add(asset.origin)
        for pause_s in _PAUSES_S:
            if asset not in self._failing:  # a broken file would cost the waits at every block
                self._stop.wait(pause_s)
            outcome = self._attempt(asset, window)
            if isinstance(outcome, Raw) and not outcome.losses:
                return outcome
        self._failing.add(asset)
        if isinstance(outcome, Raw):
            return outcome
        raise UnreadableError(asset.failure(outcome))

    def read_each(self, reads: Sequence[tuple[Asset, Window]]) -> Iterator[Raw | UnreadableError]:
        """Yield what `read` returns or raises for each. Small local ones cross to GDAL's thread many at a time."""
        small = [number for number, (asset, window) in enumerate(reads) if _is_small_and_local(asset, window)]
        early: dict[int, Raw] = {}

        def read_small(handles: _Handles) -> None:
            for number in small:
                calls.sign_of_life()
                with suppress(*calls.READ_ERRORS):
                    early[number] = handles.read(*reads[number])

        if len(small) > 1:
            self._call(read_small)
        for number, each in enumerate(reads):
            try:
                yield raw if (raw := early.pop(number, None)) and not raw.losses else self.read(*each)
            except UnreadableError as error:
                yield error

    def _attempt(self, asset: Asset, window: Window) -> Raw | str:
        with self._turns if asset.is_listed else nullcontext():
            outcome = self._call(lambda handles: handles.read(asset, window))
            why = outcome if isinstance(outcome, str) else " ".join(loss.why for loss in outcome.losses)
            if asset.is_listed and is_busy(asset.origin, why):
                self._sessions.add(self._session)
                wait_until_served(self._session, asset.origin)
            return outcome

    def _call(self, function: Callable[[_Handles], T]) -> T | str:
        """Run a function on the caller's thread for GDAL, and return its result or why it failed."""
        if self._stop.is_set():
            raise calls.Stopped
        if (handles := self._handles.get(caller := threading.get_ident())) is None:
            thread = calls.GdalThread(self.settings.with_defaults(_READ_OPTIONS), self._stop)
            handles = self._handles[caller] = _Handles(thread, self._containers, self._cache, self._verdicts)
        try:
            return handles.thread.call(partial(function, handles))
        except calls.READ_ERRORS as error:
            return calls.cause(error)
        finally:
            if handles.thread.is_abandoned:
                self._handles.pop(caller, handles).close()

    def can_read(self, asset: Asset) -> bool:
        """Try the first pixel of an asset."""
        try:
            self.read(asset, Window(0, 0, 1, 1))
        except UnreadableError:
            return False
        return True

    def release(self) -> None:
        """Close the files of the calling thread, which is about to end."""
        if handles := self._handles.pop(threading.get_ident(), None):
            handles.close()

    def stop(self) -> None:
        """End every read, now and later, with `calls.Stopped`."""
        self._stop.set()
        for session in list(self._sessions):
            session.stop()

    def close(self) -> None:
        """Close every file. The reader opens them again if it is used after this."""
        for session in list(self._sessions):
            session.close()
        self._cache.clear()
        while self._handles:
            _, handles = self._handles.popitem()
            handles.close()
            if not self._stop.is_set():
                handles.thread.join(1)

    def __del__(self) -> None:
        for handles in self._handles.values():
            handles.close()
