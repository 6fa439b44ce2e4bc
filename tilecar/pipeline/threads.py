"""Runs chunks on Dask's threaded scheduler."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.threaded

from tilecar.gdal import remote
from tilecar.pipeline.fetching import ReadAhead
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.limits import native_limits
from tilecar.pipeline.plan import Plan

Receiver = Callable[[int, Outcome], None]
"""Is handed each chunk's number and outcome, on the calling thread. It may raise to stop the run."""

_GRAPH_CHUNKS = 4096
"""The most chunks in one graph, which keeps memory flat."""
_WAITING, _MOST_WAITING = 5, 12
"""So many more threads, for each worker and in all, wait for remote files while the workers search."""


def run_on_threads(job: Job, plan: Plan, numbers: Sequence[int], receive: Receiver, workers: int) -> None:
    """Scan the chunks with these numbers, in their order."""
    ahead, cores = ReadAhead(job, plan, numbers), threading.Semaphore(workers)
    is_remote = any(remote.is_remote(part.path) for asset in job.mosaic.assets for part in asset.parts)
    threads = workers + min(_WAITING * workers, _MOST_WAITING) * is_remote

    outcomes: dict[int, Outcome] = {}  # not the tasks' results, which Dask holds until its graph ends

    def scan(number: int) -> int:
        ahead.start(number)
        outcomes[number] = job.run(plan[number], cores)
        return number

    def finished(key: object, number: int, *state: object) -> None:
        receive(number, outcomes.pop(number))

    pool = ThreadPoolExecutor(threads, "tilecar")
    try:
        with native_limits(job.cache_bytes * threads):
            for start in range(0, len(numbers), _GRAPH_CHUNKS):
                batch = numbers[start : start + _GRAPH_CHUNKS]
                # Dask takes unrelated tasks from the last key to the first.
                graph = {f"chunk-{len(batch) - i:05d}": (partial(scan, number),) for i, number in enumerate(batch)}
                dask.threaded.get(graph, list(graph), pool=pool, callbacks=[(None, None, None, finished, None)])
    except BaseException:
        job.mosaic.reader.stop()  # the chunks that are running end at their next read, and nobody waits for that
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
