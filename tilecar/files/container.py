"""A GeoPackage seen as SQLite: what it holds, and who wrote it. Takes no lock unless the file is in use."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tilecar.core import sqlite

PREFIX = "TILECAR_"
STYLE_TABLE = "layer_styles"


def is_database(path: Path) -> bool:
    """Tell whether a file is SQLite at all."""
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _has_log(path: Path, ending: str) -> bool:
    return os.path.lexists(f"{path}{ending}")  # which, unlike pathlib, accepts a name that is too long


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    has_log = _has_log(path, "-wal")  # the latest edits are then in there
    with closing(sqlite.connect(path, "mode=ro" if has_log else "mode=ro&immutable=1")) as database:
        yield database


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _tables(database: sqlite3.Connection) -> list[str]:
    rows = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name")
    return [name for (name,) in rows if not name.startswith(("gpkg_", "rtree_", "sqlite_"))]


def tables(path: Path) -> list[str]:
    """Return the names of the tables that hold anyone's content."""
    with _reading(path) as database:
        return _tables(database)


def items(path: Path) -> dict[str, Any]:
    """Return the metadata items that tilecar recorded in a GeoPackage: nothing, if it did not write it."""
    try:
        with _reading(path) as database:
            documents = database.execute("SELECT metadata FROM gpkg_metadata WHERE md_standard_uri LIKE '%gdal.org'")
            items = [item for (text,) in documents for item in ElementTree.fromstring(text).iter("MDI")]
        return {
            key.removeprefix(PREFIX).lower(): json.loads(item.text or "null")
            for item in items
            if (key := item.get("key", "")).startswith(PREFIX)
        }
    except (sqlite3.Error, ElementTree.ParseError, ValueError):
        return {}


def amend_metadata(path: Path, old: str, new: str) -> None:
    """Replace some text in the metadata of a new GeoPackage."""
    with closing(sqlite.connect(path, "mode=rw")) as database, database:
        database.execute("PRAGMA synchronous = OFF")  # or the whole draft is flushed, though only its copy is kept
        database.execute("UPDATE gpkg_metadata SET metadata = replace(metadata, ?, ?)", (old, new))


def set_item(database: sqlite3.Connection, name: str, value: object) -> None:
    """Change a metadata item, if the GeoPackage has it, within the caller's transaction."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'gpkg_metadata'").fetchone():
        return
    query = "SELECT id, metadata FROM gpkg_metadata WHERE md_standard_uri LIKE '%gdal.org'"
    for number, text in database.execute(query).fetchall():
        document = ElementTree.fromstring(text)
        for item in document.iterfind(f".//MDI[@key='{PREFIX}{name.upper()}']"):
            item.text = json.dumps(value)
            changed = ElementTree.tostring(document, "unicode")
            database.execute("UPDATE gpkg_metadata SET metadata = ? WHERE id = ?", (changed, number))


def row_counts(path: Path, names: Iterable[str]) -> list[int]:
    """Return how many rows each of these tables has."""
    with _reading(path) as database:
        return [database.execute(f"SELECT count(*) FROM {_quoted(name)}").fetchone()[0] for name in names]


def content_digest(path: Path) -> str:
    """Return a digest that changes with any edit, but not when QGIS merely opens the file."""
    if not is_database(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    try:
        with _reading(path) as database:
            for name in _tables(database):
                rows = database.execute(f"SELECT * FROM {_quoted(name)}")
                digest.update(repr((name, rows.description)).encode())
                while batch := rows.fetchmany(10_000):
                    digest.update(repr(batch).encode())
    except sqlite3.Error:
        return "unreadable"
    return digest.hexdigest()


def is_in_use(path: Path) -> bool:
    """Tell whether another program has the file open, as far as can be seen."""
    if _has_log(path, "-wal") or _has_log(path, "-journal"):
        return True
    if not path.exists() or not is_database(path):
        return False
    try:
        with closing(sqlite.connect(path, "mode=rw")) as database:
            database.execute("BEGIN EXCLUSIVE")
            database.rollback()
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
