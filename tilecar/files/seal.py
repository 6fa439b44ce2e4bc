"""Tells a result that is still as tilecar wrote it from one that may hold someone's edits.

A file with tilecar's metadata records there a digest of its content, so a copy is known too. The others, such as
CSV, have no place for one: the last digits of their modification time are set from it. A seal that is missing or
lost errs on the safe side, since the file then counts as edited.
"""

import contextlib
import hashlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from tilecar.files import container

KEY = "seal"
_LABEL = "tilecar-sha256:"
BLANK = _LABEL + "0" * 64
"""What a writer records under `KEY`, for `embed` to fill in."""

_TICK_NS, _TICKS = 100, 1_000_000
"""NTFS keeps time in such ticks. This many make a tenth of a second."""


@contextlib.contextmanager
def _mapped(path: Path, *, writing: bool = False) -> Iterator[mmap.mmap]:
    mode, access = ("rb+", mmap.ACCESS_WRITE) if writing else ("rb", mmap.ACCESS_READ)
    with path.open(mode) as file, mmap.mmap(file.fileno(), 0, access=access) as content:
        yield content


def _digest_around(content: mmap.mmap, start: int) -> bytes:
    """Return the seal for a file that records it from `start` on."""
    with memoryview(content) as view:
        digest = hashlib.sha256(view[:start])
        digest.update(view[start + len(BLANK) :])
    return (_LABEL + digest.hexdigest()).encode()


def _ticks(path: Path, kind: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{kind} {container.content_digest(path)}".encode()).digest()) % _TICKS


def embed(path: Path) -> bool:
    """Fill in the blank seal of a new file. Return whether it had one."""
    if container.is_database(path):
        container.amend_metadata(path, BLANK, _LABEL + container.content_digest(path))
        return True
    with contextlib.suppress(ValueError), _mapped(path, writing=True) as content:  # an empty file cannot be mapped
        if (start := content.find(BLANK.encode())) >= 0:
            content[start : start + len(BLANK)] = _digest_around(content, start)
            return True
    return False


def set_time(path: Path, kind: str) -> None:
    """Seal a file that has no metadata, by dating it up to a tenth of a second back."""
    with contextlib.suppress(OSError):  # some shares do not allow it
        ticks = (status := path.stat()).st_mtime_ns // _TICK_NS
        os.utime(path, ns=(status.st_atime_ns, (ticks - (ticks - _ticks(path, kind)) % _TICKS) * _TICK_NS))


def is_intact(path: Path, kind: str) -> bool:
    """Tell whether a file is known to be as tilecar wrote it. Opening it in QGIS changes nothing."""
    if container.is_database(path):
        return container.items(path).get(KEY) == _LABEL + container.content_digest(path)
    with contextlib.suppress(ValueError, OSError), _mapped(path) as content:
        if (start := content.find(_LABEL.encode())) >= 0:
            return content[start : start + len(BLANK)] == _digest_around(content, start)
    return path.stat().st_mtime_ns // _TICK_NS % _TICKS == _ticks(path, kind)
