"""GDAL's settings, and the one way that tilecar opens a file."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

import rasterio
import rasterio.env
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from tilecar.core.urls import redact

READ_ERRORS = (RasterioError, CPLE_BaseError, OSError, UnicodeError)

_DEFAULTS = {
    # Listing a folder of thousands of files at every open is quadratic. Sidecars are still found by name.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    # libjpeg otherwise fills the rest of a truncated file with grey, which would pass for empty ground.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    # Dask's workers are the parallelism.
    "GDAL_NUM_THREADS": "1",
    # Forget a remote file when it is closed, or a retry would get the remembered failure or the old bytes.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.3",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
_CARRIED = ("GDAL_", "CPL_", "VSI_", "AWS_", "AZURE_", "GS_", "GTIFF_")
_LOCAL = {"GDAL_DATA", "GDAL_DRIVER_PATH", "GDAL_CACHEMAX", "GDAL_CURL_CA_BUNDLE"}


class Settings(dict[str, str]):
    """GDAL options. They may hold keys, so they never print."""

    def __repr__(self) -> str:
        return f"<{len(self)} GDAL settings>"


def current_settings(timeout_s: float) -> Settings:
    """Return our defaults under the user's own environment and `rasterio.Env`, for any thread or worker."""
    own = {**os.environ, **(rasterio.env.getenv() if rasterio.env.hasenv() else {})}
    # A transfer that has stalled for this many seconds is broken off.
    settings = Settings(_DEFAULTS, GDAL_HTTP_LOW_SPEED_TIME=str(max(1, round(timeout_s / 4))))
    if url := own.get("AWS_ENDPOINT_URL_S3") or own.get("AWS_ENDPOINT_URL"):  # GDAL before 3.11 ignores these
        endpoint = urlsplit(url)
        https = "YES" if endpoint.scheme == "https" else "NO"
        settings.update(AWS_S3_ENDPOINT=endpoint.netloc, AWS_HTTPS=https, AWS_VIRTUAL_HOSTING="FALSE")
    settings.update({k: str(v) for k, v in own.items() if k.startswith(_CARRIED) and k not in _LOCAL})
    return settings


@contextmanager
def configured(settings: Mapping[str, str]) -> Iterator[None]:
    """Apply `settings` to this thread, which must be one of our own: they are not taken back."""
    with rasterio.Env(session=DummySession()):  # GDAL finds its own credentials
        for key, value in settings.items():  # Env itself refuses AWS keys as options
            rasterio.env.set_gdal_config(key, value, normalize=False)
        yield


def set_cache(size_bytes: int) -> int:
    """Set the size of the process's cache of decoded pixels, and return the size that it had."""
    before = int(rasterio.env.get_gdal_config("GDAL_CACHEMAX"))
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", size_bytes)
    return before


def open_raster(path: str, overview: int | None = None) -> rasterio.DatasetReader:
    """Open a file, or one of its overviews. Call it inside `configured`, which spares each file a set-up of its own."""
    return rasterio.DatasetReader(path, **({} if overview is None else {"overview_level": overview}))


def cause(error: BaseException) -> str:
    """Return GDAL's own words for a failure, without credentials."""
    while error.__cause__ is not None:
        error = error.__cause__
    return redact(" ".join(str(error).split())).rstrip(".") or type(error).__name__


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


for _logger in (
    "rasterio._env",
    "rasterio._err",
    "rasterio._base",
    "rasterio._io",
    "urllib3.connectionpool",
    "urllib3.util.retry",
):
    logging.getLogger(_logger).addFilter(_redact_record)

# A file without a place gets an error of ours. `catch_warnings` is not safe on the threads that open files.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio|tilecar")
