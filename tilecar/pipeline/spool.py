"""Detections that wait in a temporary file, so that memory does not grow with the scan."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from tilecar.detector.nms import best_first
from tilecar.files.output import Output

BATCH = 32_768
"""About so many records are worked on at once."""
_PAGE = 128
_IN_MEMORY_BYTES = 4 << 20


class Spool:
    """Records of one type, which can be read again by their position."""

    def __init__(self, dtype: np.dtype, target: Output | None) -> None:
        """Without a `target` they stay in memory, as the result will."""
        self.dtype, self._target, self._count = dtype, target, 0
        self._file: IO[bytes] = io.BytesIO()
        if target:
            self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=target.draft_folder)  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def append(self, records: np.ndarray) -> range:
        """Add records, and return their positions."""
        with self._at(self._count) as file:
            file.write(records.tobytes())
        self._count += len(records)
        return range(self._count - len(records), self._count)

    def read(self, places: list[range]) -> np.ndarray:
        """Return the records at some positions."""
        parts = []
        for place in places:
            with self._at(place.start) as file:
                parts.append(file.read(len(place) * self.dtype.itemsize))
        return np.frombuffer(b"".join(parts), self.dtype)

    def close(self) -> None:
        """Give the space back."""
        with suppress(OSError):  # what could not be flushed is no longer wanted
            self._file.close()

    @contextmanager
    def _at(self, position: int) -> Iterator[IO[bytes]]:
        try:
            self._file.seek(position * self.dtype.itemsize)
            yield self._file
        except OSError as error:
            raise self._target.explain_draft(error) if self._target else error from None


class Ranking:
    """An external merge sort of detections. Only the first record of each page stays in memory."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._heads = spool, [np.empty(0, spool.dtype)]
        self._pages = [np.empty((0, 2), int)]

    def __len__(self) -> int:
        return len(self._spool)

    def add(self, run: np.ndarray) -> None:
        """Add records that are best first among themselves."""
        place = self._spool.append(run)
        starts = np.arange(place.start, place.stop, _PAGE)
        self._pages.append(np.column_stack([starts, np.minimum(starts + _PAGE, place.stop)]))
        self._heads.append(run[::_PAGE].copy())

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield all the records in batches, best first."""
        heads, held = np.concatenate(self._heads), self._heads[0]
        order = best_first(heads["box"], heads["score"])
        heads, pages = heads[order], np.concatenate(self._pages)[order]
        end = 0
        while end < len(pages):
            start, end = end, end + max(BATCH, len(held)) // _PAGE + 1  # so that none is sorted over and over
            read = self._spool.read([range(*page) for page in pages[start:end].tolist()])
            # Nothing unread is better than the head of the next page, so what precedes that is final.
            following = heads[end : end + 1]
            held = np.concatenate([held, read, following])
            order = best_first(held["box"], held["score"])
            cut = int(order.argmax()) if len(following) else len(order)
            for first in range(0, cut, BATCH):
                yield held[order[first : min(first + BATCH, cut)]]
            held = held[order[cut + 1 :]]
