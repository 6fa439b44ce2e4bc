"""Silences warnings without changing the host program's filters.

`warnings.catch_warnings` swaps the whole list of filters, so two threads that use it can leave one's filter behind.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast


def _filters() -> list[Any]:
    return cast(list[Any], warnings.filters)


class _Ignoring(tuple[Any, ...]):
    """A filter of ours, which equals no other."""

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Ignore a category of warnings for a while."""
    filters, entry = _filters(), _Ignoring(("ignore", None, category, None, 0))
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(entry)


@contextmanager
def no_new_filters() -> Iterator[None]:
    """Take back the filters that libraries add as they are imported. It also serves as a decorator."""
    before = [entry for entry in _filters() if not isinstance(entry, _Ignoring)]
    try:
        yield
    finally:
        ours = [entry for entry in _filters() if isinstance(entry, _Ignoring)]  # of calls on other threads
        if _filters() != ours + before:
            _filters()[:] = ours + before
