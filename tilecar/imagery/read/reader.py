"""Reads windows of assets, with retries and a time limit."""

import threading
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from rasterio.windows import Window

from tilecar.core.errors import UnreadableError
from tilecar.gdal import calls, capi, remote
from tilecar.gdal.settings import Settings
from tilecar.imagery.asset import Asset, Raw
from tilecar.imagery.read.raster import CheckedRaster, Containers
from tilecar.imagery.services.raster import store_of
from tilecar.imagery.services.session import Session, connections

_PAUSES_S = (0.0, 0.2, 1.0)
"""The wait before each attempt."""
_OPEN_FILES = 16
_READ_OPTIONS = {
    # The place is known by now, and checking a file's CRS against the EPSG tables is half the cost of opening it.
    "GTIFF_SRS_SOURCE": "GEOKEYS",
    # Forget a remote file when it is closed, or a retry would get the remembered failure or the old bytes.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/",
}
_SERIAL = {"GDAL_HTTP_MULTIRANGE": "SERIAL"}
"""One connection for each read, and not one for each row of tiles."""


@dataclass
class _Handles:
    """One caller's thread for GDAL, and the files that are open on it."""

    thread: calls.GdalThread
    containers: Containers
    rasters: OrderedDict[Asset, CheckedRaster] = field(default_factory=OrderedDict)

    def read(self, asset: Asset, window: Window) -> Raw:
        if not isinstance(asset.origin, str):
            return asset.origin.read(asset, window)
        if asset not in self.rasters:
            self.rasters[asset] = CheckedRaster(asset.origin, asset.overview, self.containers)
            if len(self.rasters) > _OPEN_FILES:
                self.rasters.popitem(last=False)[1].close()
        self.rasters.move_to_end(asset)
        try:
            with capi.thread_options(
                (remote.NO_SIDECARS if asset.is_alone else {}) | (_SERIAL if asset.is_listed else {})
            ):
                return self.rasters[asset].read(asset, window)
        except OSError:
            self.rasters[asset].close()
            raise

    def close(self) -> None:
        self.thread.close(self._close_files)

    def _close_files(self) -> None:
        for raster in self.rasters.values():
            raster.close()


class Reader:
    """Keeps files open, a set for each calling thread, so that what GDAL has decoded is used again.

    It pickles as its settings.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._handles: dict[int, _Handles] = {}
        self._containers = Containers()
        self._failing: set[Asset] = set()
        self._turns = threading.Semaphore(connections())
        self._sessions: set[Session] = set()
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

    def _attempt(self, asset: Asset, window: Window) -> Raw | str:
        if self._stop.is_set():
            raise calls.Stopped
        if (handles := self._handles.get(caller := threading.get_ident())) is None:
            thread = calls.GdalThread(self.settings.with_defaults(_READ_OPTIONS), self._stop)
            handles = self._handles[caller] = _Handles(thread, self._containers)
        try:
            with self._turns if asset.is_listed else nullcontext():
                return handles.thread.call(lambda: handles.read(asset, window))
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

    def stop(self) -> None:
        """End every read, now and later, with `calls.Stopped`."""
        self._stop.set()
        for session in list(self._sessions):
            session.stop()

    def close(self) -> None:
        """Close every file. The reader opens them again if it is used after this."""
        for session in list(self._sessions):
            session.close()
        while self._handles:
            _, handles = self._handles.popitem()
            handles.close()
            if not self._stop.is_set():
                handles.thread.join(1)

    def __del__(self) -> None:
        for handles in self._handles.values():
            handles.close()
