"""Turns what the user typed for a vector file into layers that GDAL can open, each with a name fit for messages."""

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, TypeVar

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from tilecar.core.errors import VectorError
from tilecar.core.quiet import ignoring
from tilecar.core.urls import is_foreign, redact
from tilecar.files.vectors import geojson
from tilecar.gdal import remote

FilePath = str | os.PathLike[str]
Wanted = Callable[[PurePath], bool]
T = TypeVar("T")

LAYER = "|layername="  # as QGIS spells it
PARQUET = (".parquet", ".geoparquet")
"""Which pyogrio's GDAL does not read."""
TABLES = (".csv", ".tsv")
ONE_LAYER = (".shp", ".fgb", ".geojson", ".tab", ".mif", *PARQUET, ".gml", ".kml", ".dxf", ".json", *TABLES)
_SUFFIXES = (".shp", ".gpkg", ".gdb", ".sqlite", *ONE_LAYER[1:], ".kmz", ".gpx", ".zip")
"""What is looked for in a folder or zip. Of files that differ only in their suffix, the first is read."""
_MAX_NESTING = 3
"""Of zips inside zips."""

_MISREAD = re.compile(r'[!;?#%{}"\x00-\x1f\ud800-\udfff]|^//')
"""pyogrio parses a path as a URL, and so cuts it at `!` and `;`. The rest mean something to it, GDAL or Arrow."""
_STAND_IN = "tilecar-layer"
_FLATTENED_URL = re.compile(r"\b(https?|ftp|s3):[/\\](?![/\\])", re.IGNORECASE)
"""What `Path` leaves of a URL."""
_PASSWORD = re.compile(r"\b(password|pwd)\s*=\s*('[^']*'|[^\s;,]*)", re.IGNORECASE)
_TABLE_OPTIONS = {
    "GEOM_POSSIBLE_NAMES": "*wkt*,geom,the_geom,geometry,geometrie,geometria,shape,geo_shape,geo shape,geojson",
    "KEEP_GEOM_COLUMNS": "NO",
    "MAX_LINE_SIZE": "-1",  # one line holds a whole polygon
}
_GML_OPTIONS = {
    "DOWNLOAD_SCHEMA": "NO",  # from the server that the file was once saved from
    "WRITE_GFS": "NO",  # beside the user's file
}
_OPTIONS = dict.fromkeys(TABLES, _TABLE_OPTIONS) | dict.fromkeys((".gml", ".xml"), _GML_OPTIONS)


@dataclass(frozen=True)
class StoredLayer:
    """Where one layer is."""

    file_name: str
    """For messages: free of credentials, and never the name of a stand-in."""
    path: str
    """For GDAL alone."""
    layer: str | None = None

    @property
    def suffix(self) -> str:
        """In lower case."""
        return PurePath(redact(self.path)).suffix.lower()

    @property
    def options(self) -> dict[str, Any]:
        """The open options of its driver."""
        return _OPTIONS.get(self.suffix, {})

    def beside(self, suffix: str) -> Path | None:
        """Return the local file that differs from this one only in its suffix, if there is one."""
        if is_foreign(self.path):
            return None
        return next(
            (file for each in (suffix, suffix.upper()) if (file := Path(self.path).with_suffix(each)).exists()), None
        )

    def ask(self, question: Callable[[], T], failure: str = "could not be read") -> T:
        """Make a call that reads the file, and turn its failure into our error."""
        try:
            with ignoring(Warning):  # GDAL's remarks on what it has mended, which may quote a URL
                return question()
        except UnicodeError:
            why = self._bad_text()
        except (DataSourceError, DataLayerError, OSError, ValueError, ImportError) as error:
            why = f"{failure}: {self._cause(error)}. Save it as a GeoPackage."
        raise VectorError(f"{self.file_name} {why}")  # out here, so that the library's error is not chained to ours

    def _bad_text(self) -> str:
        if self.suffix == ".shp" and not self.beside(".cpg"):
            return (
                "has no .cpg file to name its encoding, and its text is not UTF-8. Put a .cpg beside it that holds "
                "the encoding's name, such as 1252 for Western Europe."
            )
        return "holds text that is not UTF-8, or not in the encoding that it declares. Save it as UTF-8."

    def _cause(self, error: Exception) -> str:
        text = str(error).replace(os.path.splitext(self.path)[0], os.path.splitext(self.file_name)[0])  # noqa: PTH122
        return re.split(r";? It might help| Set SHAPE_RESTORE_SHX", text)[0].rstrip(". ")


def name_of(source: FilePath) -> str:
    """Return what to call a vector argument in messages and outputs: what was typed, without its credentials."""
    typed = os.fspath(source)
    if os.path.exists(typed):  # noqa: PTH110 (which, unlike pathlib, never raises)
        return typed
    return _PASSWORD.sub(r"\1=…", redact(_FLATTENED_URL.sub(r"\1://", typed)))


def split_layer(source: FilePath) -> tuple[str, str]:
    """Return the two parts of `FILE|layername=NAME`. The second may be empty."""
    typed = os.fspath(source)
    file, _, layer = typed.partition(LAYER)
    return (typed, "") if os.path.exists(typed) else (file, layer)  # noqa: PTH110


@contextmanager
def fetched(source: FilePath) -> Iterator[str]:
    """Give a local copy of a remote file, fetched with the same settings as imagery. Any other is given as it is."""
    with ExitStack() as stack:
        try:
            typed = stack.enter_context(remote.local_copy(os.fspath(source)))
        except OSError as error:
            typed, why = None, error.strerror or str(error)
        if typed is None:  # out here, so that no error is chained to ours
            raise VectorError(f"{name_of(source)} could not be fetched: {why}. Check the address, or download it.")
        yield typed


@contextmanager
def open_layers(source: FilePath, wanted: Wanted | None = None) -> Iterator[dict[str, StoredLayer]]:
    """Give the layers that have geometry in a file, folder, zip or URL, by name. Every vector read starts here.

    Of the files in a folder or zip, only the `wanted` ones are opened, if there are any.
    """
    name = name_of(source)
    with fetched(source) as typed, tempfile.TemporaryDirectory(prefix="tilecar-") as scratch:
        path = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111
        if os.path.exists(path):  # noqa: PTH110
            found = _Finder(Path(scratch), wanted).layers(path, name)
        elif is_foreign(typed):
            found = _layers_of(StoredLayer(name, typed), PurePath(name).stem)
        else:
            raise VectorError(f"{name} does not exist. Check the spelling, or give the full path.")
        times = Counter(title for title, _ in found)
        yield {
            title if times[title] == 1 else f"{layer.file_name.removeprefix(name)[1:]}:{title}": layer
            for title, layer in found
        }


def _layers_of(file: StoredLayer, stem: str) -> list[tuple[str, StoredLayer]]:
    """Return the name and place of each layer of one file that has geometry."""
    if file.suffix in PARQUET:
        return [(stem, file)]
    listed = file.ask(lambda: _list_layers(file), "is not a vector file")
    return [
        (stem if layer == _STAND_IN else redact(layer), StoredLayer(file.file_name, file.path, layer))
        for layer, geometry_type in listed
        if geometry_type
    ]


def _list_layers(file: StoredLayer) -> Iterable[tuple[str, str | None]]:
    """Return the name and geometry type of each layer."""
    if file.suffix in (".json", ".geojson") and not is_foreign(file.path):
        geojson.refuse_linked_crs(Path(file.path).read_bytes())
    if not file.options:
        return pyogrio.list_layers(file.path)
    listed: list[tuple[str, str | None]] = []
    with suppress(DataLayerError):  # list_layers takes no open options, so ask for layers until there are no more
        while True:
            info = pyogrio.read_info(file.path, len(listed), encoding="UTF-8", **file.options)
            listed.append((info["layer_name"], info["geometry_type"]))
    return listed


@dataclass(frozen=True)
class _Finder:
    """Looks into local files, folders and zips."""

    scratch: Path
    wanted: Wanted | None

    def layers(self, path: Path, name: str, nesting: int = 0) -> list[tuple[str, StoredLayer]]:
        """Return the name and place of each layer with geometry."""
        file, members = StoredLayer(name, str(path)), []
        if path.is_dir() and file.suffix != ".gdb":
            root, members = path, self._choose(file.ask(lambda: [PurePath(each) for each in os.listdir(path)]))  # noqa: PTH208
        elif file.suffix == ".zip" and nesting < _MAX_NESTING:
            root = self._new_folder()
            members = file.ask(lambda: self._unpack(path, root), "could not be unpacked")
        if not members:
            return _layers_of(StoredLayer(name, file.ask(lambda: str(self._plainly_named(path)))), path.stem)
        found = []
        for member in members:
            try:
                found += self.layers(root / member, f"{name}/{member}", nesting + 1)
            except VectorError:
                if len(members) == 1 or member.suffix.lower() not in (".json", ".zip", *TABLES):  # often no map
                    raise
        return found

    def _choose(self, files: Iterable[PurePath]) -> list[PurePath]:
        """Return the vector files among some, without the hidden ones that macOS adds."""
        files = [file for file in files if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
        files = [file for file in files if self.wanted and self.wanted(file)] or files
        by_rank = sorted(files, key=lambda file: _SUFFIXES.index(file.suffix.lower()), reverse=True)
        return sorted({file.with_suffix(""): file for file in by_rank}.values())

    def _unpack(self, path: Path, folder: Path) -> list[PurePath]:
        """Unpack a zip's vector files and their sidecars, but not, say, the imagery that came with them."""
        try:
            with zipfile.ZipFile(path) as archive:
                entries = {_inside(each.filename): each for each in archive.infolist() if not each.is_dir()}
                members = self._choose({_dataset_of(file) for file in entries})
                stems = {member.with_suffix("") for member in members}
                for file, entry in entries.items():
                    if _dataset_of(file).with_suffix("") in stems:
                        (folder / file).parent.mkdir(parents=True, exist_ok=True)
                        with archive.open(entry) as packed, (folder / file).open("wb") as unpacked:
                            shutil.copyfileobj(packed, unpacked)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last asks for a password
            raise ValueError(error) from error
        return members

    def _plainly_named(self, path: Path) -> Path:
        """Return the path, or links to the file and its sidecars under a name that no library misreads."""
        if not _MISREAD.search(str(path)):
            return path
        if _MISREAD.search(str(folder := self._new_folder())):
            raise ValueError(f"GDAL misreads its name, and that of the temporary folder {self.scratch.parent} too")
        for file in path.parent.iterdir():
            if file == path or file.name.startswith(f"{path.stem}."):
                link = folder / (_STAND_IN + file.name.removeprefix(path.stem))
                try:
                    link.symlink_to(file, file.is_dir())
                except OSError:  # Windows lets few users make links
                    (shutil.copytree if file.is_dir() else shutil.copyfile)(file, link)
        return folder / (_STAND_IN + path.suffix)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def _inside(entry: str) -> PurePath:
    """Return the path of a zip's entry, such that it cannot lead out of the folder that it is unpacked into."""
    parts = [part for part in re.split(r"[/\\:]", entry) if part.strip(". ")]
    return PurePosixPath(*parts or ["unnamed"])


def _dataset_of(file: PurePath) -> PurePath:
    """Return the File Geodatabase, which is a folder, that a file is part of, or else the file."""
    return file.parent if file.parent.suffix.lower() == ".gdb" else file
