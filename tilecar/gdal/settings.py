"""The one set of GDAL options under which tilecar lists, opens, reads and fetches."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import rasterio.env

from tilecar.core.version import __version__

READ_TIMEOUT_S = 120.0
USER_AGENT = f"tilecar/{__version__}"

_DEFAULTS = {
    # Listing a folder of thousands of files at every open is quadratic. Sidecars are still found by name.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    # GDAL otherwise leaves a file of its own beside each .gz that it reads.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    "GDAL_HTTP_USERAGENT": USER_AGENT,
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.3",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
_FIXED = {
    # Damage goes unnoticed unless these hold, so the user's own values do not count.
    # A decoder's complaint is heard only on the thread that asked. Dask's workers are the parallelism.
    "GDAL_NUM_THREADS": "1",
    "VRT_NUM_THREADS": "1",
    # As a warning, libjpeg's complaint can be told from a harmless one. As an error, either would end the read.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "FALSE",
    # Each of these, if on, fills what is missing with zeros and says nothing.
    "GDAL_ONE_BIG_READ": "NO",
    "GTIFF_IGNORE_READ_ERRORS": "NO",
    "GTIFF_DIRECT_IO": "NO",
    "GTIFF_VIRTUAL_MEM_IO": "NO",
}
_CARRIED = ("GDAL_", "CPL_", "VSI_", "AWS_", "AZURE_", "GS_", "GTIFF_")
_LOCAL = {"GDAL_DATA", "GDAL_DRIVER_PATH", "GDAL_CACHEMAX", "GDAL_CURL_CA_BUNDLE"}
_LOGIN = ("GDAL_HTTP_HEADERS", "GDAL_HTTP_HEADER_FILE", "GDAL_HTTP_USERPWD", "GDAL_HTTP_BEARER", "GDAL_HTTP_COOKIE")
_LONGEST_STALL_S = 86_400


@dataclass(frozen=True)
class Settings:
    """All that governs a call into GDAL."""

    options: dict[str, str] = field(repr=False)
    """They may hold keys, so they never print."""
    timeout_s: float
    """When a call that shows no progress counts as hung."""

    def with_defaults(self, options: dict[str, str]) -> "Settings":
        """Return these with more options, where they do not set them already."""
        return Settings(options | self.options, self.timeout_s)

    def without_login(self) -> "Settings":
        """Return these for a server that the user did not name."""
        return Settings(self.options | {key: "" for key in _LOGIN if key in self.options}, self.timeout_s)


def current_settings(timeout_s: float = READ_TIMEOUT_S) -> Settings:
    """Return our defaults under the user's own environment and `rasterio.Env`, for any thread or worker."""
    own = {**os.environ, **(rasterio.env.getenv() if rasterio.env.hasenv() else {})}
    # A transfer that has stalled for this many seconds is broken off, in time for GDAL's retries.
    stall_s = max(1, round(min(timeout_s / 4, _LONGEST_STALL_S)))
    options = dict(_DEFAULTS, GDAL_HTTP_LOW_SPEED_TIME=str(stall_s))
    if url := own.get("AWS_ENDPOINT_URL_S3") or own.get("AWS_ENDPOINT_URL"):  # GDAL before 3.11 ignores these
        options.update(AWS_S3_ENDPOINT=url, AWS_VIRTUAL_HOSTING="FALSE")
    options.update({k: str(v) for k, v in own.items() if k.startswith(_CARRIED) and k not in _LOCAL})
    if "://" in options.get("AWS_S3_ENDPOINT", ""):  # and takes no scheme here
        scheme, host, path, *_ = urlsplit(options["AWS_S3_ENDPOINT"])
        options.update(AWS_S3_ENDPOINT=host + path.rstrip("/"), AWS_HTTPS="YES" if scheme == "https" else "NO")
    return Settings(options | _FIXED, timeout_s)


def set_cache(size_bytes: int) -> int:
    """Set the size of the process's cache of decoded pixels, and return the size that it had."""
    before = int(rasterio.env.get_gdal_config("GDAL_CACHEMAX"))
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", size_bytes)
    return before
