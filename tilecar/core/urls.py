"""Tells URLs from paths, and keeps passwords and URL signatures out of messages, logs and outputs."""

import re

_URL = re.compile(r"(https?|s3)://", re.IGNORECASE)
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"((?:://|/vsi)[^\s?]*|(?=\?\S*=))\?[^\s'\"}]*")
_BASE_NAME = re.compile(r"[^\s'\"]+, (?=band \d+: )")
"""GDAL names a file by what follows its last slash, which may be the end of a signature."""


def redact(text: str, about: str = "") -> str:
    """Return `text` with the user, password and query cut from every URL in it.

    `about` is a URL of which the text may hold only the end.
    """
    text = _QUERY.sub(r"\1", _USER.sub("", _BASE_NAME.sub("", text)))
    _, slash, end = about.partition("?")[2].rpartition("/")
    return text.replace(end, "") if slash and end else text


def is_url(source: str) -> bool:
    """Tell whether a source is read over HTTP or from S3."""
    return bool(_URL.match(source))


def is_foreign(source: str) -> bool:
    """Tell a URL, or one of GDAL's own connection strings, from a path."""
    return is_url(source) or source.startswith(("/vsi", "GTI:", "GPKG:", "GTIFF_DIR:", "NITF_IM:"))
