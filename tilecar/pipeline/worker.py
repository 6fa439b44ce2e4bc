"""The tasks that run on a cluster's workers."""

import pickle
import socket
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import distributed

from tilecar.core.errors import ClusterError, TilecarError
from tilecar.core.version import build
from tilecar.pipeline.job import Chunk, Job, Outcome
from tilecar.pipeline.threads import hold_to_one_thread


class _Hold:
    """Keeps a worker's libraries set for scanning just while chunks run on it, of one scan or of several.

    The worker is then as it was found however a scan ends, even if its client is killed.
    """

    def __init__(self) -> None:
        # One thread does it all, since threadpoolctl lets only the thread that limited OpenBLAS undo that.
        self._keeper, self._undo = ThreadPoolExecutor(1, "tilecar-hold"), ExitStack()
        self._chunks = self._cache_bytes = 0

    def _enter(self, cache_bytes: int) -> None:
        if not self._chunks or cache_bytes > self._cache_bytes:
            self._undo.enter_context(hold_to_one_thread(cache_bytes))
            self._cache_bytes = cache_bytes
        self._chunks += 1

    def _leave(self) -> None:
        self._chunks -= 1
        if not self._chunks:
            self._undo.close()

    @contextmanager
    def __call__(self, cache_bytes: int) -> Iterator[None]:
        self._keeper.submit(self._enter, cache_bytes).result()
        try:
            yield
        finally:
            self._keeper.submit(self._leave).result()


_held = _Hold()


class Parcel:
    """A job as it travels. Each worker unpacks it once, and checks that it can do the work."""

    def __init__(self, client_build: str, packed: bytes, probes: list[int]) -> None:
        """`probes` are the numbers of some tiles that the client can read."""
        self._contents = client_build, packed, probes
        self._job: Job | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, self._contents

    def job(self) -> Job:
        """Return the job, or raise `ClusterError` if this worker is not fit for it."""
        with self._lock:
            self._job = self._job or _unpack(*self._contents)
            return self._job


def _unpack(client_build: str, packed: bytes, probes: list[int]) -> Job:
    worker = distributed.get_worker()
    who = f"Worker {worker.address} on {socket.gethostname()}"
    if build() != client_build:
        raise ClusterError(f"{who} has tilecar {build()}, not {client_build}. Install the same one everywhere.")
    job: Job = pickle.loads(packed)
    tiles = [job.mosaic.tiles[number] for number in probes]
    if tiles and not any(map(job.mosaic.reader.can_read, tiles)):
        raise ClusterError(
            f"{who} cannot read {tiles[0].name}. Mount the imagery at the same path on every worker, "
            "or serve it by URL."
        )
    return job


def scan_chunk(parcel: Parcel, chunk: Chunk) -> Outcome | TilecarError:
    """Scan a chunk. An error is handed back for the client to raise, so that no log fills with tracebacks."""
    try:
        job = parcel.job()
        with _held(job.cache_bytes * distributed.get_worker().state.nthreads):
            return job.run(chunk)
    except TilecarError as error:
        return error
    except Exception:  # as text, which can be redacted: a client that cannot unpickle a traceback waits for ever
        return ClusterError(
            f"A worker on {socket.gethostname()} failed, through a fault in tilecar or in its installation there. "
            f"If the same scan fails on threads too, please report this:\n{traceback.format_exc().rstrip()}"
        )
