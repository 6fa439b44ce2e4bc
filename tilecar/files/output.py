"""Writing a result without ever harming what is already there.

One rule holds for every file of every command: `--overwrite` destroys nothing but an unedited result of the same
command. What must stay where it is (see `protection`) is refused, and anything else is kept under another name.
"""

import contextlib
import errno
import filecmp
import glob
import logging
import os
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pyogrio.errors import DataLayerError, DataSourceError

from tilecar.core.errors import OutputError
from tilecar.files import container, names, protection, seal
from tilecar.files.vectors.read import FilePath, file_of

log = logging.getLogger(__name__)

_ABANDONED_S = 3600
_WRITE_ERRORS = (OSError, sqlite3.Error, DataSourceError, DataLayerError)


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
        """`kind` names the command's result."""
        self.path = Path(path).expanduser()
        if os.path.islink(self.path):  # noqa: PTH114 (which, unlike pathlib, never raises)
            self.path = Path(os.path.realpath(self.path))
        self.kind, self.suffix = kind, self.path.suffix.lower()
        if self.suffix not in (suffixes := list(suffixes)):
            raise OutputError(f"{path}: the name of this output must end in {' or '.join(suffixes)}.")
        try:
            if self.path.exists() and not self.path.is_file():
                raise OutputError(
                    f"{path} is a {'folder' if self.path.is_dir() else 'device'}. Give the name of a file."
                )
            if not self.path.parent.is_dir():
                raise OutputError(f"{path} cannot be written: there is no folder {self.path.parent}. Create it first.")
            self._state = self._look()
            if self._state:
                self.protect(inputs)
                protection.check(self.path, kind)
                if not overwrite:
                    raise OutputError(
                        f"{self.path} already exists. Choose another name, or pass --overwrite to replace it."
                    )
            tempfile.TemporaryFile(dir=self.path.parent).close()
            self.draft_folder = names.draft_folder(self.path)
        except OSError as error:
            raise explain(self.path, error) from None

    def _look(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def protect(self, inputs: Iterable[object], what: str = "also an input") -> None:
        """Refuse to go on if the output is one of these files. Whatever is not a path is passed over."""
        if self._state and protection.is_among(self.path, _files(inputs)):
            raise OutputError(f"{self.path} is {what}, so it is never replaced. Choose another name.")

    def write(self, make: Callable[[Path], object]) -> Path:
        """Have `make` write a local file with a plain name, move that into place, and return where it went.

        That is another name if the target has been opened or changed in the meantime.
        """
        hidden = names.beside(self.path, f".{self.path.name}", f".{uuid.uuid4().hex[:8]}.part")
        try:
            self._sweep(hidden)
            with self._draft(make) as (draft, is_sealed):
                shutil.copyfile(draft, hidden)
            with hidden.open("rb+") as file:
                os.fsync(file.fileno())
            if not is_sealed:
                seal.set_time(hidden, self.kind)
            return self._publish(hidden)
        except OSError as error:
            raise explain(self.path, error) from None
        finally:
            with contextlib.suppress(OSError):
                hidden.unlink()

    @contextlib.contextmanager
    def _draft(self, make: Callable[[Path], object]) -> Iterator[tuple[Path, bool]]:
        """Yield the file as `make` wrote it, and whether it carries its seal."""
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tilecar-", dir=self.draft_folder))
                make(draft := Path(folder, f"draft{self.suffix}"))
                is_sealed = seal.embed(draft)
            except _WRITE_ERRORS as error:
                raise self.explain_draft(error) from None
            yield draft, is_sealed

    def explain_draft(self, error: Exception) -> OutputError:
        """Turn a failure to write in the temporary folder into our error."""
        return OutputError(
            f"{self.path} could not be built in the temporary folder {self.draft_folder}: "
            f"{getattr(error, 'strerror', None) or error}. Free some space there, or set TMPDIR to another "
            "folder, and run the same command again."
        )

    def _sweep(self, hidden: Path) -> None:
        """Remove the half-copied files of runs that were killed."""
        for part in hidden.parent.glob(f"{glob.escape(hidden.name.rsplit('.', 2)[0])}.{'[0-9a-f]' * 8}.part"):
            with contextlib.suppress(OSError):
                if time.time() - part.stat().st_mtime > _ABANDONED_S:
                    part.unlink()

    def _publish(self, new: Path) -> Path:
        why = "is open in another program, such as QGIS"
        if self._look() not in (self._state, None):
            why = "was changed while this command ran"
        elif not container.is_in_use(self.path):
            with contextlib.suppress(PermissionError):  # how Windows says that it is open
                self._keep_old(new)
                return new.replace(self.path)
        other = new.replace(self._free_name())
        log.warning("%s %s, so it was left alone. The result is in %s.", self.path, why, other)
        return other

    def _keep_old(self, new: Path) -> None:
        """Give the file that is in the way another name, unless nothing would be lost with it."""
        size, _ = self._look() or (0, 0)
        if size and not seal.is_intact(self.path, self.kind) and not filecmp.cmp(self.path, new, shallow=False):
            kept = self.path.rename(self._free_name("-kept"))
            log.warning("The earlier %s may have been edited, so it is kept as %s.", self.path, kept)

    def _free_name(self, word: str = "") -> Path:
        return next(name for name in names.variants(self.path, word) if not container.is_in_use(name))


def _files(inputs: Iterable[object]) -> list[str]:
    named = (each for each in inputs if isinstance(each, str | os.PathLike))
    return [os.path.expanduser(str(file_of(os.fspath(each)))) for each in named]  # noqa: PTH111 (pathlib mangles URLs)
