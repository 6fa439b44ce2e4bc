"""A GeoPackage's features, read and edited in place through SQLite, within one transaction.

pyogrio can only append to a layer or write it anew, which would lose whatever else the user keeps in it.
"""

import sqlite3
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely
from pyproj.exceptions import ProjError

from tilecar.core import sqlite
from tilecar.core.crs import crs_of
from tilecar.core.errors import OutputError, VectorError
from tilecar.core.grid import Bounds

_PATIENCE_MS = 5000
"""How long another program may hold the file's lock."""
_HEADER = struct.Struct("<2sBBi")
"""A geometry starts with "GP", a version, flags and the number of its CRS (clause 2.1.3 of the standard)."""
_LITTLE_ENDIAN = 0b1
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)
"""By bits 1 to 3 of the flags."""
_MANDATORY = 1
_MULTI = {"MULTIPOINT": shapely.multipoints, "MULTIPOLYGON": shapely.multipolygons}


def _decode(blob: bytes | None) -> shapely.Geometry:
    if not blob:
        return shapely.Point()
    start = _HEADER.size + _ENVELOPE_BYTES[blob[3] >> 1 & 0b111]
    return shapely.from_wkb(blob[start:], on_invalid="fix") or shapely.Point()


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def transaction(path: Path, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the file for one transaction, which is committed unless the block raises.

    Even a reader asks for write access: that lets SQLite roll back what a killed writer left half done.
    """
    try:
        with closing(sqlite.connect(path, "mode=rw")) as database:
            database.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}")
            # The triggers that keep a spatial index call these, and leave it to each program to provide them.
            database.create_function("ST_IsEmpty", 1, lambda blob: _decode(blob).is_empty)
            for side, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
                database.create_function(name, 1, lambda blob, side=side: _decode(blob).bounds[side])
            with database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield database
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise OutputError(f"{path} is locked by another program. Save or close it there, and try again.") from None
        if writing:
            raise OutputError(f"{path} cannot be written: {error}. Put that right, and try again.") from None
        raise VectorError(f"{path} cannot be read: {error}. Give the GeoPackage that tilecar sample wrote.") from None


@dataclass(frozen=True)
class Feature:
    """One row of a layer."""

    fid: int
    shape: shapely.Geometry
    """In the layer's CRS. Empty if the row has none."""
    values: dict[str, Any]
    """By the column's name in lower case."""


class Table:
    """One layer, for as long as its transaction lasts."""

    def __init__(self, database: sqlite3.Connection, path: Path, name: str) -> None:
        self._database, self._path = database, path
        query = "SELECT table_name, column_name, upper(geometry_type_name), srs_id, z FROM gpkg_geometry_columns"
        found = database.execute(f"{query} WHERE lower(trim(table_name)) = ?", (name,)).fetchone()
        if found is None:
            raise KeyError(name)
        self.name, self._geometry, self.geometry_type, self._srs, self._z = found
        self._table = _quoted(self.name)
        columns = database.execute("SELECT name, upper(type), pk FROM pragma_table_info(?)", (self.name,)).fetchall()
        self._fid = next((_quoted(column) for column, _, is_key in columns if is_key), "rowid")
        self._types = {column: kind for column, kind, is_key in columns if not is_key and column != self._geometry}

    @property
    def crs_wkt(self) -> str:
        """The layer's CRS."""
        rows = self._database.execute("SELECT * FROM gpkg_spatial_ref_sys WHERE srs_id = ?", (self._srs,))
        row = dict(zip((each[0] for each in rows.description), rows.fetchone() or (), strict=False))
        texts = [row.get("definition_12_063"), row.get("definition")]
        if str(row.get("organization")).upper() == "EPSG":
            texts.insert(0, f"EPSG:{row['organization_coordsys_id']}")
        for text in texts:
            try:
                return crs_of(text).to_wkt()
            except ProjError:
                continue
        raise VectorError(f"{self._path}: layer {self.name!r} has no CRS. Give it one in QGIS.")

    def column(self, name: str) -> str | None:
        """Return how the layer spells a column, if it has it."""
        return next((each for each in self._types if each.strip().lower() == name), None)

    def values(self, name: str) -> dict[int, Any]:
        """Return one column by feature number, for the features that have a shape. A missing column is all None."""
        column = _quoted(found) if (found := self.column(name)) else "NULL"
        where = f"{_quoted(self._geometry)} NOT NULL"
        return dict(self._database.execute(f"SELECT {self._fid}, {column} FROM {self._table} WHERE {where} ORDER BY 1"))

    def get(self, fid: int) -> Feature | None:
        """Return a feature by its number."""
        return next(iter(self._select(f"{self._fid} = ?", fid)), None)

    def all(self) -> list[Feature]:
        """Return every feature."""
        return self._select("1")

    def near(self, bounds: Bounds) -> list[Feature]:
        """Return the features that reach into `bounds`, and perhaps others."""
        index, (west, south, east, north) = f"rtree_{self.name}_{self._geometry}", bounds
        if not self._database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (index,)).fetchone():
            return self.all()
        overlap = "maxx >= ? AND minx <= ? AND maxy >= ? AND miny <= ?"
        return self._select(
            f"{self._fid} IN (SELECT id FROM {_quoted(index)} WHERE {overlap})", west, east, south, north
        )

    def _select(self, where: str, *arguments: object) -> list[Feature]:
        columns = ", ".join([self._fid, *map(_quoted, [self._geometry, *self._types])])
        rows = self._database.execute(f"SELECT {columns} FROM {self._table} WHERE {where} ORDER BY 1", arguments)
        names = [column.strip().lower() for column in self._types]
        try:
            return [Feature(fid, _decode(blob), dict(zip(names, rest, strict=True))) for fid, blob, *rest in rows]
        except NotImplementedError:
            raise VectorError(
                f"{self._path}: layer {self.name!r} holds curves. Convert them to straight lines in QGIS."
            ) from None

    def ensure(self, name: str, kind: str) -> str:
        """Return how the layer spells a column, which is added with this SQL type if it is missing."""
        if (column := self.column(name)) is None:
            self._database.execute(f"ALTER TABLE {self._table} ADD COLUMN {_quoted(column := name)} {kind}")
            self._types[column] = kind
        return column

    def flag(self, name: str, value: bool) -> dict[str, object]:
        """Return the cell that sets a yes-or-no column, which is added if the layer lacks it and the answer is yes."""
        if not value and self.column(name) is None:
            return {}
        column = self.ensure(name, "BOOLEAN")
        return {column: str(value).lower() if self._types[column].startswith("TEXT") else int(value)}

    def insert(self, shape: shapely.Geometry, values: Mapping[str, object]) -> None:
        """Add a feature. Its other columns get their defaults."""
        cells = {self._geometry: self._encode(shape), **values}
        columns, slots = ", ".join(map(_quoted, cells)), ", ".join("?" * len(cells))
        self._change(f"INSERT INTO {self._table} ({columns}) VALUES ({slots})", *cells.values())
        self._database.execute(
            "UPDATE gpkg_contents SET min_x = min(min_x, ?), min_y = min(min_y, ?), max_x = max(max_x, ?), "
            "max_y = max(max_y, ?) WHERE table_name = ?",
            (*shape.bounds, self.name),
        )

    def update(self, fid: int, cells: Mapping[str, object]) -> None:
        """Change some cells of a feature."""
        if cells:
            assignments = ", ".join(f"{_quoted(column)} = ?" for column in cells)
            self._change(f"UPDATE {self._table} SET {assignments} WHERE {self._fid} = ?", *cells.values(), fid)

    def delete(self, fid: int) -> None:
        """Remove a feature."""
        self._change(f"DELETE FROM {self._table} WHERE {self._fid} = ?", fid)

    def _change(self, statement: str, *arguments: object) -> None:
        self._database.execute(statement, arguments)
        # QGIS, if it has the file open, later writes back the number of rows that it remembers, and pyogrio reads no
        # more than that number. Where none is kept, GDAL counts the rows.
        if self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'gpkg_ogr_contents'").fetchone():
            self._database.execute("DELETE FROM gpkg_ogr_contents WHERE lower(table_name) = lower(?)", (self.name,))
        now = "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"
        self._database.execute(f"UPDATE gpkg_contents SET last_change = {now} WHERE table_name = ?", (self.name,))

    def _encode(self, shape: shapely.Geometry) -> bytes:
        if self.geometry_type in _MULTI:
            shape = _MULTI[self.geometry_type](shapely.get_parts(shape))
        body = shapely.to_wkb(shapely.force_3d(shape) if self._z == _MANDATORY else shape, flavor="iso")
        return _HEADER.pack(b"GP", 0, _LITTLE_ENDIAN, self._srs) + body
