"""From what the user typed to the list of files that it stands for."""

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tilecar.core.errors import SourceError
from tilecar.core.urls import is_foreign, redact
from tilecar.gdal import archives, calls, capi, remote
from tilecar.imagery.services import stac
from tilecar.imagery.services.sources import is_local_service, local_path, web_address

CLOSED_FORMATS = {".ecw": "ECW", ".sid": "MrSID"}
_USUAL = {
    ".tif", ".tiff", ".btf", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".webp", ".img", ".vrt", ".gti",
    ".gpkg", ".mbtiles", *CLOSED_FORMATS,
}  # fmt: skip
_NEVER_IMAGERY = re.compile(
    r"\.(aux\.xml|aux|ovr|msk|rrd|prj|wld|(tf|tif|tiff|jg|jpg|jpeg|pg|png|j2|jp2|sd|ew)w"  # sidecars
    r"|shp|shx|dbf|cpg|qix|geojson|txt|lst|csv|xyz|md5|html?|la[sz]|py)$",
    re.IGNORECASE,
)
_FOLDER_FORMATS = (".zarr", ".gdb")
_LISTS = {".txt", ".lst"}
_MAX_LIST_BYTES = 100_000_000
_MAX_NESTING = 4
"""Of archives in archives."""


@dataclass(frozen=True)
class Entry:
    """A file that may hold imagery."""

    name: str
    path: str = field(repr=False)
    """As GDAL opens it."""
    named: bool
    """Whether the user named it, or it was merely found in a folder."""
    is_service: bool = False
    """Whether it is, or may be, a service or a folder of tiles. Its `path` is then as the user gave it."""
    listed: stac.File | None = None
    """What a STAC catalogue says of it."""

    @cached_property
    def suffix(self) -> str:
        """The extension, in lower case."""
        return _suffix(self.name)

    @property
    def is_expected(self) -> bool:
        """Whether it should be imagery, so that it is a fault if it cannot be opened."""
        return self.named or self.suffix in _USUAL or archives.kind_of(self.name) in ("zip", "tar")


def _suffix(name: str) -> str:
    return posixpath.splitext(redact(name).rstrip("/"))[1].lower()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def list_sources(sources: Iterable[str]) -> list[Entry]:
    """Expand folders, globs, archives and lists, on a `GdalThread`. A file that is reached twice is listed once."""
    entries: dict[str, Entry] = {}
    for source in sources:
        found = list(_expand(source, Path()))
        if not found:
            raise SourceError(f"{source} holds no imagery. Give orthophotos, or a folder or archive of them.")
        for entry in found:
            if entry.named or entry.path not in entries:
                entries[entry.path] = entry
    return list(entries.values())


def _expand(source: str, base: Path, *, listed: bool = False) -> Iterator[Entry]:
    if source.lower().startswith("s3://"):
        yield from _bucket(source)
        return
    if address := web_address(source):
        yield Entry(address.name, source, named=True, is_service=True)
        return
    if is_foreign(source := local_path(source)):
        yield from _file(redact(source), remote.gdal_path(source), named=True)
        return
    path = base / os.path.expanduser(source)  # noqa: PTH111 (Path.expanduser raises on "~draft.tif")
    if is_local_service(path):
        yield Entry(str(path), os.path.abspath(path), named=True, is_service=True)  # noqa: PTH100
    elif path.is_file() and _suffix(path.name) in _LISTS and not listed:
        for line in _lines(path):
            yield from _expand(line, path.parent, listed=True)
    elif path.exists():
        yield from _local(path, named=True)
    elif matches := sorted(glob.glob(os.path.expanduser(source), root_dir=base, recursive=True)):  # noqa: PTH111, PTH207
        for match in matches:  # Windows shells leave globs to the program
            yield from _local(base / match, named=False)
    else:
        raise SourceError(f"{path} does not exist. Check the spelling, or give the full path.")


def _lines(path: Path) -> list[str]:
    if path.stat().st_size > _MAX_LIST_BYTES:
        raise SourceError(f"{path} is over 100 MB, too long for a list of sources. Name their folder instead.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SourceError(f"{path} could not be read as a list of sources: {error}. Save it as UTF-8.") from None
    lines = (line.strip().strip('"') for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _local(path: Path, *, named: bool) -> Iterator[Entry]:
    is_folder = path.is_dir() and not path.name.lower().endswith(_FOLDER_FORMATS)
    for file in _walk(path) if is_folder else [path]:
        # Links are not followed, since a link's sidecars lie beside the link.
        yield from _file(str(file), os.path.abspath(file), named=named and not is_folder)  # noqa: PTH100


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise SourceError(f"{error.filename} could not be listed: {error.strerror}. Check its permissions.")

    visited = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        rasters = [name for name in folders if name.lower().endswith(_FOLDER_FORMATS)]
        folders[:] = sorted(name for name in folders if not (_is_hidden(name) or name in rasters))
        for name in sorted(names + rasters):
            if not (_is_hidden(name) or _NEVER_IMAGERY.search(name) or (path := Path(folder, name)).is_fifo()):
                yield path


def _file(name: str, path: str, *, named: bool, depth: int = 0) -> Iterator[Entry]:
    """Yield a file, or what is in it if it is an archive."""
    calls.sign_of_life()
    if not named and _NEVER_IMAGERY.search(name):
        return
    if (kind := archives.kind_of(name)) is None or depth >= _MAX_NESTING or name.startswith("/vsi" + kind):
        yield Entry(name, path, named)
    elif kind == "gzip":
        if not _NEVER_IMAGERY.search(name[: -len(".gz")]):
            yield Entry(name, archives.root(kind, path), named)
    elif members := _list(archives.root(kind, path)):
        for member in members:
            yield from _file(f"{name}/{member}", f"{archives.root(kind, path)}/{member}", named=False, depth=depth + 1)
    else:
        yield Entry(name, path, named)  # reported with the other files that cannot be opened


def _list(archive_root: str) -> list[str]:
    remote.forget(archive_root)
    try:
        return _shown(capi.list_files(archive_root))
    except capi.GdalError:
        return []


def _shown(names: list[str]) -> list[str]:
    return [name for name in names if not any(map(_is_hidden, name.split("/")))]


def _bucket(url: str) -> Iterator[Entry]:
    """Yield an object, or all under a prefix, or those that match a pattern."""
    if "*" not in url and (_suffix(url) in _USUAL or archives.kind_of(url) or capi.is_file(remote.gdal_path(url))):
        yield from _file(url, remote.gdal_path(url), named=True)
        return
    pattern = url if "*" in url else url.rstrip("/") + "/*"
    folder = pattern.partition("*")[0].rpartition("/")[0] + "/"
    remote.forget(remote.gdal_path(folder))
    try:
        names = _shown(capi.list_files(remote.gdal_path(folder)))
    except capi.GdalError as error:
        raise SourceError(
            f"{folder} could not be listed: {error}. Check the address and the AWS_ variables; "
            "a public bucket needs AWS_NO_SIGN_REQUEST=YES."
        ) from None
    pattern = "*".join(map(glob.escape, pattern.split("*")))
    for each in (folder + name for name in names):
        if fnmatch.fnmatchcase(each, pattern):
            yield from _file(each, remote.gdal_path(each), named=False)
