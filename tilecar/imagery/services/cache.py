"""Fetched tiles on disk, up to a fixed size. Several processes may share it, and a scan does without if it must."""

import contextlib
import logging
import os
import re
import threading
import uuid
from pathlib import Path

import platformdirs

from tilecar.core.errors import SettingError

log = logging.getLogger(__name__)

_MEGABYTES = 4000
_BLOCK_BYTES = 4096
_TRIMMED = 0.8
"""The share of the limit that is left when the oldest files have been removed."""
_OURS = re.compile(r"[0-9a-f]{20}")


class Cache:
    """Small files by folder and name. A folder's name is a `fingerprint`."""

    def __init__(self) -> None:
        self.root = Path(os.environ.get("TILECAR_CACHE") or platformdirs.user_cache_dir("tilecar", False), "tiles")
        megabytes = os.environ.get("TILECAR_CACHE_MB", str(_MEGABYTES))
        if not megabytes.isdecimal():
            raise SettingError(f"TILECAR_CACHE_MB is {megabytes}. Give a whole number of megabytes, or 0 for no cache.")
        self._blocks = int(megabytes) * 1_000_000 // _BLOCK_BYTES
        # It has a byte for each block in use, since appending is the one way to count without a lock.
        self._ledger = self.root / "ledger"
        self._trimming, self._has_warned = threading.Lock(), False

    def get(self, folder: str, name: str, since: float = 0) -> bytes | None:
        """Return a file, if it was stored after this time."""
        with contextlib.suppress(OSError), (self.root / folder / name).open("rb") as file:
            return file.read() if os.fstat(file.fileno()).st_mtime >= since else None
        return None

    def names(self, folder: str, since: float = 0) -> set[str]:
        """Return what `get` would find in a folder."""
        with contextlib.suppress(OSError), os.scandir(self.root / folder) as entries:
            return {entry.name for entry in entries if entry.stat().st_mtime >= since}
        return set()

    def put(self, folder: str, name: str, content: bytes) -> None:
        """Store a file, whole or not at all."""
        if not self._blocks:
            return
        draft = self.root / folder / f"{uuid.uuid4().hex}.part"
        try:
            if not draft.parent.is_dir():
                self.root.mkdir(0o700, parents=True, exist_ok=True)
                draft.parent.mkdir(exist_ok=True)
            draft.write_bytes(content)
            draft.replace(draft.with_name(name))
            with self._ledger.open("ab", buffering=0) as ledger:
                ledger.write(bytes(_blocks_of(len(content))))
                is_full = ledger.tell() > self._blocks
            if is_full:
                self._trim()
        except OSError as error:
            self.remove(folder, draft.name)
            if not self._has_warned:
                self._has_warned = True
                log.warning("Tiles cannot be kept in %s: %s. Set TILECAR_CACHE.", self.root, error.strerror)

    def remove(self, folder: str, name: str) -> None:
        """Forget a file."""
        with contextlib.suppress(OSError):
            (self.root / folder / name).unlink()

    def _trim(self) -> None:
        with self._trimming:
            if self._ledger.stat().st_size <= self._blocks:
                return
            files = []
            for folder in filter(_OURS.fullmatch, os.listdir(self.root)):  # noqa: PTH208
                with contextlib.suppress(OSError), os.scandir(self.root / folder) as entries:
                    for entry in entries:
                        with contextlib.suppress(OSError):
                            files.append((entry.stat().st_mtime, _blocks_of(entry.stat().st_size), folder, entry.name))
            used = sum(file[1] for file in files)
            for _, blocks, folder, name in sorted(files):
                if used <= _TRIMMED * self._blocks:
                    break
                self.remove(folder, name)
                used -= blocks
            self._ledger.write_bytes(bytes(used))


def _blocks_of(size: int) -> int:
    return size // _BLOCK_BYTES + 1
