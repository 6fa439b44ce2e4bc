"""Runs chunks on Dask's threaded scheduler."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import cv2
import dask.threaded
from threadpoolctl import threadpool_limits

from tilecar.imagery import gdal
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.plan import Plan

Receiver = Callable[[int, Outcome], None]
"""Is handed each chunk's number and outcome, on the calling thread. It may raise to stop the run."""

_GRAPH_CHUNKS = 4096
"""The most chunks in one graph, which keeps memory flat."""


def hold_to_one_thread(cache_bytes: int) -> ExitStack:
    """Stop native libraries from starting threads beside Dask's, and size GDAL's cache, until the result is closed."""
    undo = ExitStack()
    undo.callback(gdal.set_cache, gdal.set_cache(cache_bytes))
    undo.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)
    undo.enter_context(threadpool_limits(1))
    return undo


def run_on_threads(job: Job, plan: Plan, numbers: Sequence[int], receive: Receiver, workers: int) -> None:
    """Scan the chunks with these numbers, in their order."""

    def scan(number: int) -> tuple[int, Outcome]:
        return number, job.run(plan[number])

    def finished(key: object, result: tuple[int, Outcome], *state: object) -> None:
        receive(*result)

    pool = ThreadPoolExecutor(workers, "tilecar")
    try:
        with hold_to_one_thread(job.cache_bytes * workers):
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
