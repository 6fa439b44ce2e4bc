"""Finished chunks, kept in a folder beside the output so that a scan can go on where it stopped.

Each run appends to a file of its own and every entry has a checksum, so neither a crash nor a second run can
spoil what is there. The lock only spares two runs from doing the same work.
"""

import contextlib
import hashlib
import json
import logging
import os
import struct
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
import shapely

from tilecar.core.errors import OutputError
from tilecar.files.names import beside
from tilecar.files.output import explain
from tilecar.pipeline.job import Outcome
from tilecar.pipeline.record import RECORD

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<16sIII")
"""The chunk's key, the bytes of detections and of WKB, and a CRC of the key and those."""
_SYNC_S = 5


def digest(*parts: object) -> bytes:
    """Return a 16-byte key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()[:16]


class Journal:
    """The journal of one output. It is written to only inside a `with` block."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.folder = beside(output, output.name, ".journal")
        # A soft lock is a marker file, which outlives a killed run and which another host cannot tell from a live one.
        self._lock = filelock.FileLock(self.folder / "lock", timeout=0, fallback_to_soft=False)
        self._file: BinaryIO | None = None
        self._synced_at = time.monotonic()
        self._is_done = False

    def __enter__(self) -> "Journal":
        try:
            self.folder.mkdir(exist_ok=True)
        except OSError as error:
            raise explain(self.folder, error) from None
        try:
            self._lock.acquire()  # the system's own lock, which dies with its process
        except filelock.Timeout:
            raise OutputError(
                f"Another scan is writing {self.output}. Wait for it, stop it, or choose another name."
            ) from None
        except (OSError, NotImplementedError) as error:
            log.debug("This file system has no locks: %s", error)
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
        self._lock.release(force=True)
        has_work = any(self.folder.glob("*.chunks")) or "output" in self.recall()
        if self._is_done or not has_work:
            with contextlib.suppress(OSError):
                for pattern in ("*.chunks", "state*.json", "lock"):
                    for path in self.folder.glob(pattern):
                        path.unlink()
                self.folder.rmdir()
        elif error[0]:
            log.info("The work so far is kept in %s. The same command goes on from there.", self.folder)

    def finish(self) -> None:
        """Say that the scan is whole and written, so that the journal goes."""
        self._is_done = True

    def recall(self) -> dict[str, Any]:
        """Return what earlier runs noted."""
        try:
            return dict(json.loads((self.folder / "state.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def note(self, **facts: object) -> None:
        """Add to what `recall` returns."""
        draft = self.folder / f"state-{uuid.uuid4().hex[:8]}.json"
        try:
            self.folder.mkdir(exist_ok=True)
            draft.write_text(json.dumps(self.recall() | facts), encoding="utf-8")
            draft.replace(self.folder / "state.json")
        except OSError as error:
            raise explain(self.folder, error) from None

    def entries(self) -> Iterator[tuple[bytes, Outcome]]:
        """Yield every sound entry with its key. A file ends at its first torn one."""
        for path in sorted(self.folder.glob("*.chunks")):
            with contextlib.suppress(OSError), path.open("rb") as file:
                size = path.stat().st_size
                while len(header := file.read(_HEADER.size)) == _HEADER.size:
                    key, detections, wkb, checksum = _HEADER.unpack(header)
                    if detections + wkb > size or zlib.crc32(key + (body := file.read(detections + wkb))) != checksum:
                        break
                    nodata = list(shapely.get_parts(shapely.from_wkb(body[detections:]))) if wkb else []
                    yield key, Outcome(np.frombuffer(body[:detections], RECORD), nodata)

    def record(self, key: bytes, outcome: Outcome) -> None:
        """Keep a chunk that was scanned in full."""
        detections = outcome.detections.tobytes()
        wkb = shapely.MultiPolygon(outcome.nodata).wkb if outcome.nodata else b""
        header = _HEADER.pack(key, len(detections), len(wkb), zlib.crc32(key + detections + wkb))
        try:
            self._file = self._file or (self.folder / f"{uuid.uuid4().hex[:12]}.chunks").open("xb")
            self._file.write(header + detections + wkb)
            self._file.flush()
            if time.monotonic() - self._synced_at > _SYNC_S:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()
        except OSError as error:
            raise explain(self.folder, error) from None
