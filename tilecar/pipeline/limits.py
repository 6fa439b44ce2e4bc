"""Sets the process's native libraries up for scanning, and back again."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import cv2
from threadpoolctl import threadpool_limits

from tilecar.gdal.settings import set_cache


class _Limits:
    """Holds for as long as any scan or chunk runs in the process, in whatever order they start and end."""

    def __init__(self) -> None:
        # One thread does it all, since threadpoolctl lets only the thread that limited OpenBLAS undo that.
        self._keeper, self._undo = ThreadPoolExecutor(1, "tilecar-limits"), ExitStack()
        self._users = self._cache_bytes = 0

    def _enter(self, cache_bytes: int) -> None:
        if not self._users:
            self._undo.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
            self._undo.enter_context(threadpool_limits(1))
        if not self._users or cache_bytes > self._cache_bytes:
            self._undo.callback(set_cache, set_cache(cache_bytes))
            self._cache_bytes = cache_bytes
        self._users += 1

    def _leave(self) -> None:
        self._users -= 1
        if not self._users:
            self._undo.close()

    @contextmanager
    def __call__(self, cache_bytes: int) -> Iterator[None]:
        """Stop native libraries from starting threads beside Dask's, and size GDAL's cache."""
        self._keeper.submit(self._enter, cache_bytes).result()
        try:
            yield
        finally:
            self._keeper.submit(self._leave).result()


native_limits = _Limits()
