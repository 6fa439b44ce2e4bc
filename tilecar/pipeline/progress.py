"""The progress bar."""

import sys

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # or tqdm leaves a thread of its own running


def progress_bar(total: int, done: int, *, show: bool) -> tqdm:
    """Start a bar, which is a context manager. In a log it is redrawn only now and then."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return _Bar(
        total=total,
        initial=done,
        disable=not show,
        bar_format="Scanning {percentage:3.0f}% |{bar}| {elapsed} gone, {remaining} left",
        mininterval=0.2 if is_terminal else 1,
        smoothing=0.02,
        leave=False,
    )
