"""GDAL's paths into zip, tar and gzip files."""

import re

_KINDS = {".zip": "zip", ".tar": "tar", ".tgz": "tar", ".tar.gz": "tar", ".gz": "gzip", ".7z": "7z", ".rar": "rar"}
_PREFIX = re.compile(r"/vsi(zip|tar|gzip|7z|rar)/")
_END = re.compile(r"\.(zip|tar|tgz|gz|7z|rar)(?=/)", re.IGNORECASE)


def kind_of(name: str) -> str | None:
    """Return the kind of archive that a file's name stands for, as GDAL calls it."""
    name = name.lower()
    return next((kind for suffix, kind in _KINDS.items() if name.endswith(suffix)), None)


def root(kind: str, archive: str) -> str:
    """Return the path of an archive's top folder, or of a gzip file's content."""
    # Braces let the archive be anything, a signed URL too, but they cannot hold a stray one.
    is_bare = kind == "gzip" or _closing_brace(f"{{{archive}}}") != len(archive) + 1
    return f"/vsi{kind}/{archive}" if is_bare else f"/vsi{kind}/{{{archive}}}"


def split(path: str) -> tuple[str | None, str, str]:
    """Return the kind of the innermost archive, its path, and the name in it. A plain path has no kind."""
    if not (prefix := _PREFIX.match(path)):
        return None, path, ""
    kind, rest = prefix[1], path[prefix.end() :]
    if kind != "gzip" and rest.startswith("{") and (end := _closing_brace(rest)):
        return kind, rest[1:end], rest[end + 2 :]
    if kind != "gzip" and (suffix := _END.search(rest)):
        return kind, rest[: suffix.end()], rest[suffix.end() + 1 :]
    return kind, rest, ""


def outermost(path: str) -> str:
    """Return the file on a disk or server that holds the bytes at a path."""
    kind, archive, _ = split(path)
    return outermost(archive) if kind else path


def _closing_brace(text: str) -> int | None:
    depth = 0
    for index, letter in enumerate(text):
        depth += (letter == "{") - (letter == "}")
        if not depth:
            return index
    return None
