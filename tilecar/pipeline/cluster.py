"""Runs chunks on dask.distributed, where workers come, go and die."""

import asyncio
import contextlib
import json
import logging
import os
import pickle
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

from tilecar.core.errors import ClusterError, TilecarError
from tilecar.core.quiet import ignoring
from tilecar.core.version import build
from tilecar.imagery.services.raster import server_of
from tilecar.pipeline.fetching import ReadAhead, is_served, supplies
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.plan import Chunk, Plan
from tilecar.pipeline.threads import Receiver
from tilecar.pipeline.worker import PackedJob, PackedTiles, scan_chunk

log = logging.getLogger(__name__)

_CONNECT_S = 30
_CLOSE_S = 2
_POLL_S = 1
_DEATHS_ALONE = 4
"""How many workers a chunk must take down, with no other chunk running, before it is given up."""
_PROBES = 4
_AHEAD = 32
"""The chunks in flight for each thread. An adaptive cluster grows only while it sees some seconds of work waiting."""
_AHEAD_SERVED = 2
_REMIND_S = 300
_CLIENT_LOGS = ("distributed.client", "distributed.batched", "distributed.core", "tornado.application")


class _Client(Client):
    """A client that never holds up the end of the program."""

    def __del__(self) -> None:
        """Dask's own closes here, and so waits a minute at exit if the client was stopped while it connected."""


@contextlib.contextmanager
def _without_broken_connections_logged() -> Iterator[None]:
    """Drop what a client logs when it loses its scheduler, since the scan's own error says that."""

    def is_news(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, OSError | asyncio.CancelledError) and record.funcName != "_reconnect"

    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, _CLIENT_LOGS):
            logger.addFilter(is_news)
            undo.callback(logger.removeFilter, is_news)
        yield


def _address_in(file: Path) -> str:
    """Read a scheduler file, which a scheduler that is still starting may not have finished."""
    deadline = time.monotonic() + _CONNECT_S / 3
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads(file.read_bytes())["address"])
        time.sleep(0.2)
    raise ClusterError(
        f"There is no scheduler file {file}, or it names no address. Give one, or an address such as tcp://HOST:8786."
    )


@contextlib.contextmanager
def connect(scheduler: str | os.PathLike[str]) -> Iterator[Client]:
    """Connect to a scheduler by its address or its scheduler file."""
    name = os.fspath(scheduler)
    is_file = "://" not in name and not name.rpartition(":")[2].isdigit()
    address = _address_in(Path(name).expanduser()) if is_file else name
    with _without_broken_connections_logged():
        try:
            client = _Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise ClusterError(
                f"The scheduler {name} could not be reached: {error}. Check that it is running."
            ) from None
        try:
            yield client
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=_CLOSE_S)


def _lost() -> ClusterError:
    return ClusterError("The connection to the scheduler was lost. Start it again and run the same command.")


def _check_builds(ask: Callable[[], dict[str, object]]) -> None:
    """Refuse to go on unless all who answer have this very tilecar."""
    remedy = "Install the same tilecar on the scheduler and on every worker."
    try:
        builds = ask()
    except ImportError as error:
        raise ClusterError(f"The cluster cannot import tilecar: {error}. {remedy}") from None
    for who, got in builds.items():
        if got != build() and not isinstance(got, OSError):  # a worker that has just left is no obstacle
            raise ClusterError(f"{who} has {got if isinstance(got, str) else 'no tilecar'}, not {build()}. {remedy}")


class _Run:
    """One scan's tasks on a cluster."""

    def __init__(self, job: Job, client: Client) -> None:
        self.client, self._token = client, uuid.uuid4().hex[:12]
        assets, reader = job.mosaic.assets, job.mosaic.reader
        spread = range(0, len(assets), -(-len(assets) // _PROBES))
        self._contents = (
            build(),
            pickle.dumps(job),
            [i for i in spread if not server_of(assets[i]) and reader.can_read(assets[i])],
        )
        self._job, self.is_served = job, is_served(job)
        self._packed_job: Future | None = None
        self._done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self.in_flight: dict[Future, int] = {}
        self._submitted = 0
        self._threads, self._counted_at, self._reminded_at = 0, -float("inf"), time.monotonic()

    def threads(self) -> int:
        """Return how many threads the workers have now. While that is none, say so now and then."""
        if time.monotonic() - self._counted_at > _POLL_S:
            if self.client.status != "running":
                raise _lost()
            before, self._threads = self._threads, sum(self.client.nthreads().values())
            self._counted_at = now = time.monotonic()
            if not self._threads and (before or now - self._reminded_at > _REMIND_S):
                log.warning("The cluster has no worker. Waiting for one to join: start one, or stop the scan.")
                self._reminded_at = now
        return self._threads

    def _keys(self, kind: str, count: int) -> list[str]:
        self._submitted += count
        return [f"tilecar{kind}-{self._token}-{i}" for i in range(self._submitted - count, self._submitted)]

    def _send_job(self) -> Future:
        if self._packed_job is None or self._packed_job.status == "error":
            # A task and not scattered data, so that it can be made again when its workers die.
            self._packed_job = self.client.submit(PackedJob, *self._contents, key=self._keys("job", 1)[0])
        return self._packed_job

    def submit(self, chunks: dict[int, Chunk], **placement: Any) -> None:
        """Start chunks, by their numbers."""
        keys, packed_jobs = self._keys("chunk", len(chunks)), [self._send_job()] * len(chunks)
        tiles = [PackedTiles(supplies(self._job, chunk) if self.is_served else {}) for chunk in chunks.values()]
        with ignoring(UserWarning):  # of a large graph
            futures = self.client.map(scan_chunk, packed_jobs, list(chunks.values()), tiles, key=keys, **placement)
        for future, number in zip(futures, chunks, strict=True):
            self.in_flight[future] = number
            future.add_done_callback(self._done.put)

    def collect(self, wait_s: float = _POLL_S) -> Iterator[tuple[int, Outcome | KilledWorker]]:
        """Wait a moment, and yield the chunks that have ended."""
        self.threads()
        ended = []
        with contextlib.suppress(queue.Empty):
            ended.append(self._done.get(timeout=wait_s))
            while True:
                ended.append(self._done.get_nowait())
        if any(future.cancelled() for future in ended) or self.client.status != "running":
            raise _lost()
        try:
            outcomes = self.client.gather(ended)
        except KilledWorker:
            outcomes = [future.exception() or future.result() for future in ended]
        for future, outcome in zip(ended, outcomes, strict=True):
            if not isinstance(outcome, Outcome | KilledWorker):
                raise outcome
            future.release()
            yield self.in_flight.pop(future), outcome

    def drain(self) -> list[tuple[int, Outcome | KilledWorker]]:
        """Wait for all that is in flight."""
        ended: list[tuple[int, Outcome | KilledWorker]] = []
        while self.in_flight:
            ended += self.collect()
        return ended

    def check_cluster(self) -> None:
        """Wait for a worker, and check all that are there. Those that join later check themselves."""
        _check_builds(lambda: {"The scheduler": self.client.run_on_scheduler(build)})
        if not self.threads():
            log.info("Waiting for a worker to join.")
            self._send_job()  # an adaptive cluster starts its first worker only for a task
        while not self.threads():
            time.sleep(_POLL_S / 5)
        _check_builds(lambda: {f"Worker {at}": got for at, got in self.client.run(build, on_error="return").items()})
        for address in self.client.nthreads():
            self.submit({-1: ()}, workers=[address], allow_other_workers=True)
        self.drain()

    def alone(self, number: int, chunk: Chunk, job: Job) -> Outcome:
        """Run a chunk with nothing beside it, to tell one that kills workers from one that was merely there."""
        deaths = 0
        while deaths < _DEATHS_ALONE:
            self.submit({number: chunk})
            [(_, outcome)] = self.drain()
            if isinstance(outcome, Outcome):
                return outcome
            deaths += outcome.allowed_failures + 1
        return job.give_up(chunk, f"took down its worker {deaths} times when run alone")


def run_on_cluster(job: Job, plan: Plan, numbers: Sequence[int], receive: Receiver, client: Client) -> None:
    """Scan the chunks with these numbers, with a bounded number in flight for each thread that the cluster has."""
    run, waiting = _Run(job, client), deque(numbers)
    suspects: list[int] = []
    ahead = ReadAhead(job, plan, numbers)
    try:
        run.check_cluster()
        while waiting or suspects or run.in_flight:
            if suspects and not run.in_flight:
                number = suspects.pop()
                receive(number, run.alone(number, plan[number], job))
                continue
            room = _AHEAD * (run.threads() + 1) - len(run.in_flight)
            if run.is_served:  # each chunk carries its tiles, and leaves as soon as it has them
                room = min(1, _AHEAD_SERVED * (run.threads() + 1) - len(run.in_flight))
            if batch := [] if suspects else [waiting.popleft() for _ in range(min(room, len(waiting)))]:
                ahead.start(batch[0])
                run.submit({number: plan[number] for number in batch})
            for number, outcome in run.collect(0 if batch and run.is_served else _POLL_S):
                if isinstance(outcome, KilledWorker):
                    suspects.append(number)
                else:
                    receive(number, outcome)
    except Exception as error:
        if not isinstance(error, TilecarError) and (isinstance(error, OSError) or client.status != "running"):
            raise _lost() from None
        raise
    finally:
        for future in run.in_flight:
            future.release()
