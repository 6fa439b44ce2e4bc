"""Stops a run that is going nowhere, so that a lost mount or an expired key does not take all night to fail."""

from collections import deque
from collections.abc import Sequence

from tilecar.core.errors import SourceError
from tilecar.core.grid import Block
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.plan import Plan

_RECENT = 20
"""How many of the latest chunks are judged together."""
_NEARLY_ALL = 0.9
_LEAST_CRASHES = 5
_PROBES = 10


class CircuitBreaker:
    """Watches the chunks of one run as they finish."""

    def __init__(self, job: Job, plan: Plan, todo: Sequence[int]) -> None:
        self._job, self._plan, self._todo = job, plan, todo
        self._resumed = self._ended = len(plan) - len(todo)
        self._crashes = 0
        self._recent: deque[Outcome] = deque(maxlen=_RECENT)

    def watch(self, number: int, outcome: Outcome) -> None:
        """Take note of one chunk, and raise `SourceError` if there is no use in going on."""
        self._ended += 1
        self._crashes += outcome.crashed
        self._recent.append(Outcome(failed=outcome.failed, crashed=outcome.crashed))  # without its cars
        if outcome.failed and (self._keeps_crashing() or self._is_unreadable_from(number)):
            raise SourceError(
                f"Stopped early, since nearly every chunk fails. The latest: {outcome.failed[0][0]} "
                "Mend that and run the same command again."
            )

    def _keeps_crashing(self) -> bool:
        is_from_the_start = self._crashes >= max(_LEAST_CRASHES, _NEARLY_ALL * self._ended)
        return is_from_the_start or sum(each.crashed for each in self._recent) >= _NEARLY_ALL * _RECENT

    def _is_unreadable_from(self, number: int) -> bool:
        """One large bad file also fails many chunks in a row, so try the ground that is still to come."""
        if sum(bool(each.failed) for each in self._recent) < _NEARLY_ALL * _RECENT:
            return False
        ahead = [later for later in self._todo if later > number]
        if len(ahead) < _RECENT:
            return False
        self._recent.clear()
        blocks = [self._plan[later][0] for later in ahead[:: len(ahead) // _PROBES]]
        return self._resumed < len(ahead) and sum(map(self._fails, blocks)) >= _NEARLY_ALL * len(blocks)

    def _fails(self, block: Block) -> bool:
        reading = self._job.mosaic.read(self._job.grid.geobox(self._job.grid.bounds(block)))
        return bool(reading.failures) and not reading.image.mask.any()
