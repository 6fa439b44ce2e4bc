"""Runs chunks on Dask's threaded scheduler."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.threaded

from tilecar.pipeline.fetching import ReadAhead
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.limits import native_limits
from tilecar.pipeline.plan import Plan

Receiver = Callable[[int, Outcome], None]
"""Is handed each chunk's number and outcome, on the calling thread. It may raise to stop the run."""

_GRAPH_CHUNKS = 4096
"""The most chunks in one graph, which keeps memory flat."""


def run_on_threads(job: Job, plan: Plan, numbers: Sequence[int], receive: Receiver, workers: int) -> None:
    """Scan the chunks with these numbers, in their order."""
    ahead = ReadAhead(job, plan, numbers)

    def scan(number: int) -> tuple[int, Outcome]:
        ahead.start(number)
        return number, job.run(plan[number])

    def finished(key: object, result: tuple[int, Outcome], *state: object) -> None:
        receive(*result)

    pool = ThreadPoolExecutor(workers, "tilecar")
    try:
        with native_limits(job.cache_bytes * workers):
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
