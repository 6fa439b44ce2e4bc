"""From what the user typed to the list of rasters that it stands for."""

import fnmatch
import glob
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from tilecar.core.errors import SourceError
from tilecar.core.urls import is_foreign, is_url, redact
from tilecar.imagery import remote
from tilecar.imagery.gdal import Settings

CLOSED_FORMATS = {".ecw": "ECW", ".sid": "MrSID"}
_RASTERS = {
    ".tif", ".tiff", ".btf", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".webp", ".img", ".vrt", ".gti",
    ".gpkg", ".mbtiles", *CLOSED_FORMATS,
}  # fmt: skip
_LISTS = {".txt", ".lst"}
_MAX_LIST_BYTES = 100_000_000


@dataclass(frozen=True)
class Entry:
    """A file that may hold imagery."""

    name: str
    path: str = field(repr=False)
    """As GDAL opens it."""
    stored: str = field(repr=False)
    """The file that holds its bytes: itself, or its archive."""
    named: bool
    """Whether the user named it, or it was merely found in a folder."""

    @cached_property
    def suffix(self) -> str:
        """The extension, in lower case."""
        return _suffix(self.name)


def _suffix(name: str) -> str:
    return PurePosixPath(redact(name)).suffix.lower()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def list_sources(sources: Iterable[str], settings: Settings) -> list[Entry]:
    """Expand folders, globs, archives and lists. A file that is reached twice is listed once."""
    entries: dict[str, Entry] = {}
    for source in sources:
        found = list(_expand(source, settings, Path()))
        if not found:
            raise SourceError(
                f"{source} holds no imagery. tilecar looks for {', '.join(sorted(_RASTERS))} and .zip files."
            )
        for entry in found:
            if entry.named or entry.path not in entries:
                entries[entry.path] = entry
    return list(entries.values())


def _expand(source: str, settings: Settings, base: Path, *, listed: bool = False) -> Iterator[Entry]:
    if is_url(source):
        yield from _url(source, settings)
        return
    if is_foreign(source):
        yield Entry(redact(source), source, source, named=True)
        return
    path = base / os.path.expanduser(source)  # noqa: PTH111 (Path.expanduser raises on "~draft.tif")
    if path.is_dir():
        yield from _folder(path)
    elif path.exists() and _suffix(path.name) in _LISTS and not listed:
        for line in _lines(path):
            yield from _expand(line, settings, path.parent, listed=True)
    elif path.exists():
        yield from _file(path, named=True)
    elif matches := sorted(glob.glob(os.path.expanduser(source), root_dir=base, recursive=True)):  # noqa: PTH111, PTH207
        for match in (base / match for match in matches):  # Windows shells leave globs to the program
            yield from _folder(match) if match.is_dir() else _file(match, named=False)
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


def _folder(root: Path) -> Iterator[Entry]:
    def refuse(error: OSError) -> None:
        raise SourceError(f"{error.filename} could not be listed: {error.strerror}. Check its permissions.")

    visited = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for name in sorted(names):
            if not _is_hidden(name):
                yield from _file(Path(folder, name), named=False)


def _file(path: Path, *, named: bool) -> Iterator[Entry]:
    suffix = path.suffix.lower()
    if not (named or suffix in _RASTERS or suffix == ".zip"):
        return
    # Links are not followed, since a link's sidecars lie beside the link.
    full = os.path.abspath(path)  # noqa: PTH100
    if suffix != ".zip":
        yield Entry(str(path), full, full, named)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (OSError, zipfile.BadZipFile):
        yield Entry(str(path), full, full, named)  # reported with the other unreadable files
        return
    for member in sorted(members):
        if _suffix(member) in _RASTERS and not any(map(_is_hidden, member.split("/"))):
            yield Entry(f"{path}/{member}", f"/vsizip/{{{full}}}/{member}", full, named=False)


def _url(url: str, settings: Settings) -> Iterator[Entry]:
    urls, named = [url], True
    if url.lower().startswith("s3:") and ("*" in url or _suffix(url) not in {*_RASTERS, ".zip"}):
        pattern = url if "*" in url else url.rstrip("/") + "/*"
        listing = remote.list_bucket(pattern.partition("*")[0], settings)
        pattern = "*".join(map(glob.escape, pattern.split("*")))
        urls = [each for each in listing if fnmatch.fnmatchcase(each, pattern) and _suffix(each) in _RASTERS]
        named = False
    for each in urls:
        path = remote.gdal_path(each)
        if _suffix(each) != ".zip":
            yield Entry(redact(each), path, path, named)
            continue
        for member in remote.list_archive(path):
            if _suffix(member) in _RASTERS and not any(map(_is_hidden, member.split("/"))):
                yield Entry(f"{redact(each)}/{member}", f"/vsizip/{{{path}}}/{member}", path, named=False)
