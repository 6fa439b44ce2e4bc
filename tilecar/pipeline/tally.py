"""Takes in chunks as they finish: journals them, shows progress, and stops a run that is going nowhere."""

import sys
from collections import deque
from collections.abc import Callable

from tqdm import tqdm

from tilecar.core.errors import SourceError
from tilecar.core.grid import Block
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.journal import Journal
from tilecar.pipeline.plan import Plan

_WINDOW = 20
_NEARLY_ALL = 0.9
_CRASHES = 5
_PROBES = 10


class Tally:
    """The outcomes of a scan's chunks, from this run and earlier ones."""

    def __init__(self, job: Job, plan: Plan, journal: Journal | None, key: Callable[[int], bytes]) -> None:
        """`key` gives the key of a chunk in the journal."""
        self._job, self._plan, self._journal = job, plan, journal
        self._key = key
        self.outcomes: list[Outcome] = []
        """Only those that hold anything."""
        self.todo = list(range(len(plan)))
        if journal and (entries := dict(journal.entries())):
            known = [entries.get(self._key(number)) for number in self.todo]
            self.todo = [number for number, outcome in enumerate(known) if outcome is None]
            self.outcomes = [outcome for outcome in known if outcome is not None]
        self.resumed = self._ended = len(plan) - len(self.todo)
        self._crashes = 0
        self._recent: deque[Outcome] = deque(maxlen=_WINDOW)
        self._bar: tqdm | None = None

    def progress(self, *, show: bool) -> tqdm:
        """Start the progress bar, which is a context manager. In a log it is redrawn only now and then."""
        sizes = self._plan.starts[1:] - self._plan.starts[:-1]
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._bar = tqdm(
            total=int(sizes.sum()),
            initial=int(sizes.sum() - sizes[self.todo].sum()),
            disable=not show,
            bar_format="Scanning {percentage:3.0f}% |{bar}| {elapsed} gone, {remaining} left",
            mininterval=0.2 if is_terminal else 1,
            smoothing=0.02,
            leave=False,
        )
        return self._bar

    def receive(self, number: int, outcome: Outcome) -> None:
        """Take in one chunk."""
        if self._journal and not outcome.failed:
            self._journal.record(self._key(number), outcome)
        if len(outcome.detections) or outcome.nodata or outcome.failed:
            self.outcomes.append(outcome)
        if self._bar is not None:
            self._bar.update(int(self._plan.starts[number + 1] - self._plan.starts[number]))
        self._ended += 1
        self._crashes += outcome.crashed
        self._recent.append(outcome)
        if outcome.failed and self._is_hopeless(number):
            raise SourceError(
                f"Stopped early, since nearly every chunk fails. The latest: {outcome.failed[0][0]} "
                "Mend that and run the same command again."
            )

    def _is_hopeless(self, number: int) -> bool:
        enough = _NEARLY_ALL * _WINDOW
        if self._crashes >= max(_CRASHES, _NEARLY_ALL * self._ended) or sum(o.crashed for o in self._recent) >= enough:
            return True
        ahead = [later for later in self.todo if later > number] if self._is_failing(enough) else []
        if len(ahead) < _WINDOW:
            return False
        # One large bad file also fails many chunks in a row, so look at the ground that is still to come.
        self._recent.clear()
        places = [self._plan[later][0] for later in ahead[:: len(ahead) // _PROBES]]
        return self.resumed < len(ahead) and sum(map(self._fails, places)) >= _NEARLY_ALL * len(places)

    def _is_failing(self, enough: float) -> bool:
        return sum(bool(outcome.failed) for outcome in self._recent) >= enough

    def _fails(self, block: Block) -> bool:
        reading = self._job.mosaic.read(self._job.grid.frame(self._job.grid.bounds(block)))
        return bool(reading.failures) and not reading.picture.seen.any()
