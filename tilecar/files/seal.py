"""Tells a result that is still as tilecar wrote it from one that may hold someone's edits.

A file with tilecar's metadata records there a digest of its content, so a copy is known too. The others, such as
CSV, have no place for one: the last digits of their modification time are set from it. A seal that is missing or
lost errs on the safe side, since the file then counts as edited.
"""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import BinaryIO

from tilecar.files import container

KEY = "seal"
_LABEL = "tilecar-sha256:"
BLANK = _LABEL + "0" * 64
"""What a writer records under `KEY`, for `embed` to fill in."""

_PIECE_BYTES = 1 << 20
_TICK_NS, _TICKS = 100, 1_000_000
"""NTFS keeps time in such ticks. This many make a tenth of a second."""


def _find(file: BinaryIO, text: str) -> int:
    """Return where some text first stands in a file, or -1."""
    tail = b""
    while piece := file.read(_PIECE_BYTES):
        if (start := (window := tail + piece).find(text.encode())) >= 0:
            return file.tell() - len(window) + start
        tail = window[-len(text) :]
    return -1


def _digest_around(file: BinaryIO, start: int) -> bytes:
    """Return the seal for a file that records it from `start` on, and leave the file's position there."""
    digest = hashlib.sha256()
    file.seek(0)
    while piece := file.read(min(_PIECE_BYTES, start - file.tell())):
        digest.update(piece)
    file.seek(start + len(BLANK))
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    file.seek(start)
    return (_LABEL + digest.hexdigest()).encode()


def _ticks(path: Path, kind: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{kind} {container.content_digest(path)}".encode()).digest()) % _TICKS


def embed(path: Path) -> bool:
    """Fill in the blank seal of a new file. Return whether it had one."""
    if container.is_database(path):
        container.amend_metadata(path, BLANK, _LABEL + container.content_digest(path))
        return True
    with path.open("rb+") as file:
        if (start := _find(file, BLANK)) >= 0:
            file.write(_digest_around(file, start))
    return start >= 0


def set_time(path: Path, kind: str) -> None:
    """Seal a file that has no metadata, by dating it up to a tenth of a second back."""
    with contextlib.suppress(OSError):  # some shares do not allow it
        ticks = (status := path.stat()).st_mtime_ns // _TICK_NS
        os.utime(path, ns=(status.st_atime_ns, (ticks - (ticks - _ticks(path, kind)) % _TICKS) * _TICK_NS))


def is_intact(path: Path, kind: str) -> bool:
    """Tell whether a file is known to be as tilecar wrote it. Opening it in QGIS changes nothing."""
    if container.is_database(path):
        return container.items(path).get(KEY) == _LABEL + container.content_digest(path)
    with contextlib.suppress(OSError), path.open("rb") as file:
        if (start := _find(file, _LABEL)) >= 0:
            return _digest_around(file, start) == file.read(len(BLANK))
    return path.stat().st_mtime_ns // _TICK_NS % _TICKS == _ticks(path, kind)
