"""Which tilecar this is."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.1.0"


@cache
def build() -> str:
    """Return the release and a digest of its code."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"), key=Path.as_posix)
    code = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return f"{__version__} ({hashlib.sha256(code).hexdigest()[:8]})"
