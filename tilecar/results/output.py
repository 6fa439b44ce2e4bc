"""Writing a result without ever harming what is already there."""

import contextlib
import errno
import glob
import itertools
import logging
import os
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from pyogrio.errors import DataLayerError, DataSourceError

from tilecar.core.errors import OutputError
from tilecar.results import container
from tilecar.results.vectors import FilePath

log = logging.getLogger(__name__)

_ABANDONED_S = 3600


def explain(path: Path, error: Exception) -> OutputError:
    """Turn a failure to write into our error."""
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "full" in str(error)
    remedy = "Free some space and run the same command again" if is_full else "Check the folder, or choose another"
    return OutputError(f"{path} could not be written: {getattr(error, 'strerror', None) or error}. {remedy}.")


class Output:
    """A file to be written. Making one checks, before any work is done, that it can and may be."""

    def __init__(
        self,
        path: FilePath,
        suffixes: Iterable[str],
        *,
        overwrite: bool,
        kind: str = "",
        inputs: Iterable[object] = (),
    ) -> None:
        """`kind` names the command's result: a GeoPackage of any other kind is never replaced."""
        self.path = Path(path).expanduser()
        if os.path.islink(self.path):  # noqa: PTH114 (which, unlike pathlib, never raises)
            self.path = self.path.resolve()
        self.kind, self.suffix = kind, self.path.suffix.lower()
        if self.suffix not in (suffixes := list(suffixes)):
            raise OutputError(f"{path}: the name of this output must end in {' or '.join(suffixes)}.")
        try:
            if self.path.is_dir():
                raise OutputError(f"{path} is a folder. Give the name of a file.")
            if not self.path.parent.is_dir():
                raise OutputError(f"{path} cannot be written: there is no folder {self.path.parent}. Create it first.")
            self._state = self._look()
            if self._state:
                self.protect(inputs)
                self._check_replaceable(overwrite)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise explain(self.path, error) from None

    def _look(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def protect(self, inputs: Iterable[object]) -> None:
        """Refuse to go on if the output is one of these files. Whatever is not a path is passed over."""
        for each in inputs if self._state else ():
            with contextlib.suppress(OSError, ValueError):
                if isinstance(each, str | os.PathLike) and self.path.samefile(each):
                    raise OutputError(f"{self.path} is also an input, so it is never replaced. Choose another name.")

    def _check_replaceable(self, overwrite: bool) -> None:
        if container.is_database(self.path):
            recorded = container.metadata(self.path)
            ours = recorded.get("layers", []) if recorded.get("kind") == self.kind else []
            try:
                foreign = [name for name in container.tables(self.path) if name not in [*ours, container.STYLE_TABLE]]
            except sqlite3.Error as error:
                raise OutputError(
                    f"{self.path} exists and cannot be checked for other layers: {error}. Choose another name."
                ) from None
            if foreign:
                raise OutputError(
                    f"{self.path} already exists and holds layers that this command did not write "
                    f"({', '.join(foreign[:5])}), so even --overwrite does not replace it. Choose another name."
                )
        if not overwrite:
            raise OutputError(f"{self.path} already exists. Choose another name, or pass --overwrite to replace it.")

    def write(self, make: Callable[[Path], object]) -> Path:
        """Have `make` write a local file, move that into place in one step, and return where it went.

        That is another name if the target has been opened or changed in the meantime.
        """
        part = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex[:8]}.part")
        where = self.path
        try:
            self._sweep()
            # Built on the local disk, because SQLite's locks are unreliable on network shares.
            with tempfile.TemporaryDirectory(prefix="tilecar-") as folder:
                where = Path(folder, self.path.name)
                make(where)
                draft, where = where, self.path
                shutil.copyfile(draft, part)
            with part.open("rb+") as file:
                os.fsync(file.fileno())
            return self._publish(part)
        except (OSError, sqlite3.Error, DataSourceError, DataLayerError) as error:
            raise explain(where, error) from None
        finally:
            with contextlib.suppress(OSError):
                part.unlink()

    def _sweep(self) -> None:
        """Remove the half-copied files of runs that were killed."""
        for part in self.path.parent.glob(f".{glob.escape(self.path.name)}.*.part"):
            with contextlib.suppress(OSError):
                if time.time() - part.stat().st_mtime > _ABANDONED_S:
                    part.unlink()

    def _publish(self, part: Path) -> Path:
        why = "is open in another program, such as QGIS"
        if self._look() not in (self._state, None):
            why = "was changed while this command ran"
        elif not container.is_in_use(self.path):
            with contextlib.suppress(PermissionError):  # how Windows says that it is open
                return part.replace(self.path)
        names = (self.path.with_stem(f"{self.path.stem}-{number}") for number in itertools.count(2))
        other = part.replace(next(name for name in names if not name.exists() and not container.is_in_use(name)))
        log.warning("%s %s, so it was left alone. The result is in %s.", self.path, why, other)
        return other
