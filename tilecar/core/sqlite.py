"""Opens SQLite files under any name."""

import os
import sqlite3
from pathlib import Path
from urllib.parse import quote


def connect(path: Path, options: str) -> sqlite3.Connection:
    """Open a database with SQLite's URI options, such as `mode=ro`. It never waits for a lock."""
    # Not `as_uri`, which gives a network share a host name that SQLite refuses.
    name = quote(os.fsencode(path.absolute().as_posix().removeprefix("/")))
    return sqlite3.connect(f"file:///{name}?{options}", timeout=0, uri=True)
