"""The tasks that run on a cluster's workers."""

import pickle
import socket
import threading
import traceback
from typing import Any

import distributed

from tilecar.core.errors import ClusterError, TilecarError
from tilecar.core.version import build
from tilecar.imagery.services.stores import Supplies, supplied
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.limits import native_limits
from tilecar.pipeline.plan import Chunk


class PackedJob:
    """A job as it travels. Each worker unpacks it once, and checks that it can do the work."""

    def __init__(self, client_build: str, packed: bytes, probes: list[int]) -> None:
        """`probes` are the numbers of some assets that the client can read."""
        self._contents = client_build, packed, probes
        self._job: Job | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedJob, self._contents

    def job(self) -> Job:
        """Return the job, or raise `ClusterError` if this worker is not fit for it."""
        with self._lock:
            self._job = self._job or _unpack(*self._contents)
            return self._job


class PackedTiles:
    """A chunk's tiles from a service. Dask would search a plain mapping for tasks."""

    def __init__(self, supplies: Supplies) -> None:
        self.supplies = supplies


def _unpack(client_build: str, packed: bytes, probes: list[int]) -> Job:
    worker = distributed.get_worker()
    who = f"Worker {worker.address} on {socket.gethostname()}"
    if build() != client_build:
        raise ClusterError(f"{who} has tilecar {build()}, not {client_build}. Install the same one everywhere.")
    job: Job = pickle.loads(packed)
    assets = [job.mosaic.assets[number] for number in probes]
    if assets and not any(map(job.mosaic.reader.can_read, assets)):
        raise ClusterError(
            f"{who} cannot read {assets[0].name}. Mount the imagery at the same path on every worker, "
            "or serve it by URL."
        )
    return job


def scan_chunk(packed_job: PackedJob, chunk: Chunk, tiles: PackedTiles) -> Outcome | TilecarError:
    """Scan a chunk. An error is handed back for the client to raise, so that no log fills with tracebacks."""
    try:
        job = packed_job.job()
        with native_limits(job.cache_bytes * distributed.get_worker().state.nthreads), supplied(tiles.supplies):
            return job.run(chunk)
    except TilecarError as error:
        return error
    except Exception:  # as text, which can be redacted: a client that cannot unpickle a traceback waits for ever
        return ClusterError(
            f"A worker on {socket.gethostname()} failed, through a fault in tilecar or in its installation there. "
            f"If the same scan fails on threads too, please report this:\n{traceback.format_exc().rstrip()}"
        )
