"""Which version of a file is there, so that no result mixes the pixels of two."""

import uuid
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tilecar.core.errors import SourceError
from tilecar.core.urls import redact
from tilecar.gdal import calls, capi, remote
from tilecar.gdal.settings import Settings

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Version:
    """What can be told of a file without reading it."""

    content: str | None
    """Changes when the bytes do. None if the file could not be found."""
    doubt: str = ""
    """Changes whenever the bytes may have, unnoticed. That is enough to redo old work, but not to refuse new."""


def read_versions(
    paths: Iterable[str], settings: Settings, at_once: int = REQUESTS_AT_ONCE, just_opened: Container[str] = ()
) -> dict[str, Version]:
    """Return the version of each file. GDAL goes on remembering those that were `just_opened`."""
    paths = list(dict.fromkeys(paths))
    far = [path for path in paths if remote.is_remote(path)]

    def ask(path: str) -> Version:
        return _ask(path) if path in just_opened else _ask_anew(path)

    answers = dict(zip(far, calls.call_each(ask, far, settings, at_once), strict=True))
    found = {path: answers.get(path) or _local(path) for path in paths}
    return {path: each if isinstance(each, Version) else unknown() for path, each in found.items()}


def refuse_changed(versions: Mapping[str, Version], settings: Settings, at_once: int = REQUESTS_AT_ONCE) -> None:
    """Raise `SourceError` if a file is no longer the version that it was."""
    # QGIS rewrites an .aux.xml when it merely shows the image, and the place in it is read only once.
    known = [path for path, version in versions.items() if version.content and not path.lower().endswith(".xml")]
    for path, now in read_versions(known, settings, at_once).items():
        if now.content not in (None, versions[path].content):
            raise SourceError(
                f"{redact(path).removeprefix('/vsicurl/')} changed during the scan, so the result would mix two "
                "versions. Nothing was written. Run the same command again, which redoes that file's ground."
            )


def unknown() -> Version:
    """Return a version that equals no other."""
    return Version(None, uuid.uuid4().hex)


def _local(path: str) -> Version:
    try:
        status = Path(path).stat()
    except OSError:
        return unknown()
    return Version(f"{status.st_size} {status.st_mtime_ns}", str(status.st_ctime_ns))


def _ask_anew(path: str) -> Version:
    capi.forget(path)
    try:
        return _ask(path)
    finally:
        capi.forget(path)


def _ask(path: str) -> Version:
    try:
        headers = capi.http_headers(path)
        with capi.File(path) as file:
            mark = headers.get("etag") or headers.get("last-modified")
            return Version(f"{file.size} {mark}", "" if mark else unknown().doubt)
    except capi.GdalError:
        capi.forget(path)
        return unknown()
