"""Keeps passwords and URL signatures out of messages, logs and outputs."""

import re

_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"((?:://|/vsi)[^\s?]*)\?[^\s'\"}]*")


def redact(text: str) -> str:
    """Return `text` with the user, password and query cut from every URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))
