"""Files behind a URL. GDAL makes every request, so that one set of settings governs them all."""

import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from tilecar.core.urls import is_url, redact
from tilecar.gdal import calls, capi
from tilecar.gdal.settings import current_settings

NO_SIDECARS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
"""Without this, GDAL asks for some twenty files beside one that it opens."""

_REMOTE = re.compile(r"/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs)(_streaming)?[/?]")
_SIDECARS = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".tab": (".dat", ".map", ".id"), ".csv": (".csvt", ".prj")}
_COPY_BYTES = 1 << 20
_NOT_IN_NAMES = re.compile(r"[^\w .-]")


def gdal_path(source: str) -> str:
    """Return the path under which GDAL reads a URL. Anything else is returned as it is."""
    if not is_url(source):
        return source
    scheme, _, rest = source.partition("://")
    return f"/vsis3/{rest}" if scheme.lower() == "s3" else f"/vsicurl/{scheme.lower()}://{rest}"


def is_remote(path: str) -> bool:
    """Tell whether reading a GDAL path takes the network."""
    return bool(_REMOTE.search(path))


def forget(path: str) -> None:
    """Have GDAL ask anew about a remote file and its sidecars, not recall a failure or old bytes."""
    if found := _REMOTE.search(path):
        file = path[found.start() :].partition("}")[0]
        capi.forget(file.removesuffix(PurePosixPath(file).suffix))


@contextmanager
def local_copy(source: str) -> Iterator[str]:
    """Download a vector file with its sidecars, for a library that has a GDAL and settings of its own.

    A local path is given back as it is. Raises `OSError`, without credentials.
    """
    path = gdal_path(source)
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="tilecar-") as folder:
        target = Path(folder, _NOT_IN_NAMES.sub("_", PurePosixPath(redact(path)).name)[-200:])
        if isinstance(threading.current_thread(), calls.GdalThread):
            _download_with_sidecars(path, target)
        else:
            calls.call(lambda: _download_with_sidecars(path, target), current_settings())
        yield str(target)


def _download_with_sidecars(path: str, target: Path) -> None:
    _download(path, target)
    base, mark, query = path.partition("?")
    for suffix in _SIDECARS.get(target.suffix.lower(), ()):
        suffix = suffix.upper() if target.suffix.isupper() else suffix
        try:
            _download(base.removesuffix(target.suffix) + suffix + mark + query, target.with_suffix(suffix))
        except capi.GdalError:
            if target.with_suffix(suffix).exists():  # it is there, and broke off
                raise


def _download(path: str, target: Path) -> None:
    # In one request, which also suits servers that know no ranges.
    stream = re.sub(r"^/vsi(curl|s3)/", r"/vsi\1_streaming/", path)
    try:
        with capi.File(stream) as file, target.open("wb") as copy:
            while piece := file.read(_COPY_BYTES):
                calls.sign_of_life()
                copy.write(piece)
    except capi.GdalError:
        capi.forget_all()
        capi.File(path).close()  # which, unlike a stream, fails with the server's answer
        raise
    finally:
        capi.forget_all()
