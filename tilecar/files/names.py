"""Names for the files and folders that go with an output, whatever the output itself is called."""

import contextlib
import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pyogrio.util import vsi_path

_USUAL_NAME_BYTES = 255


def beside(path: Path, start: str, ending: str) -> Path:
    """Return `start + ending` in the folder of `path`. A digest stands in for the end of a `start` that is too long."""
    limit = _USUAL_NAME_BYTES
    with contextlib.suppress(AttributeError, OSError):  # Windows cannot say
        limit = max(os.pathconf(path.parent, "PC_NAME_MAX"), 0) or limit
    if len(os.fsencode(start + ending)) > limit:
        ending = f"~{hashlib.sha256(os.fsencode(start)).hexdigest()[:8]}{ending}"
        while start and len(os.fsencode(start + ending)) > limit:
            start = start[:-1]
    return path.with_name(start + ending)


def variants(path: Path, word: str = "") -> Iterator[Path]:
    """Yield names like `path`, with `word` and then with numbers too, that nothing has yet."""
    for number in itertools.count(1):
        name = beside(path, path.stem, f"{word}{f'-{number}' * (number > 1)}{path.suffix}")
        if name != path and not os.path.lexists(name):
            yield name


def draft_folder(path: Path) -> str:
    """Return a folder in which GDAL can build the file for `path`.

    A local one comes first, because SQLite's locks are unreliable on network shares. pyogrio reads a path as a URL,
    so that `a!b` means the file `b`: a folder that it would misread is passed over.
    """
    for folder in (tempfile.gettempdir(), "/var/tmp", "/tmp", str(path.parent.absolute())):
        draft = str(Path(folder, "draft"))
        if os.access(folder, os.W_OK) and draft.isprintable() and vsi_path(draft) == draft:
            return folder
    raise OSError(f"GDAL cannot write in a folder called {tempfile.gettempdir()}. Set TMPDIR to another")
