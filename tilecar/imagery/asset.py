"""The description of one raster: enough to plan with and to read from, and small enough to send."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from affine import Affine
from rasterio.windows import Window

from tilecar.imagery.bands import Bands

BUNDLE_TAG = "TILECAR_BUNDLE"


class Loss(NamedTuple):
    """Pixels that could not be read."""

    window: Window
    why: str


@dataclass(frozen=True)
class Raw:
    """Values as the file holds them."""

    values: np.ndarray
    """(band, row, col)"""
    mask: np.ndarray | None
    """Zero where the file's alpha or mask band hides a pixel."""
    losses: tuple[Loss, ...] = ()
    """Windows of the file in which `values` and `mask` hold anything at all."""


class Raster(Protocol):
    """Pixels that are not in a file."""

    def read(self, asset: "Asset", window: Window) -> Raw: ...


class Part(NamedTuple):
    """A file on a disk or server that an asset's pixels depend on."""

    path: str
    window: Window | None = None
    """The pixels that do, if not all."""


@dataclass(frozen=True, eq=False)
class Asset:
    """One file of a delivery, or one array."""

    name: str
    """What users see: a path or URL without credentials."""
    origin: Any = field(repr=False)
    """The path that GDAL opens, which may be signed, or an open `Raster`."""
    crs_wkt: str = field(repr=False)
    transform: Affine
    height: int
    width: int
    dtype: str
    bands: Bands
    pixel_m: tuple[float, float]
    """The true size of a full-resolution pixel, along a row and down a column."""
    nodata: float | None = None
    has_mask: bool = False
    overview: int | None = None
    """The overview that `transform`, `height` and `width` describe."""
    reduction: int = 1
    """How many times coarser that is. Without an overview, JPEG tiles are reduced so much as they are decoded."""
    full_shape: tuple[int, int] | None = None
    """The rows and columns of a file before any reduction."""
    is_jpeg_tiff: bool = False
    is_wavelet: bool = False
    """Whether its overviews are the levels of its own compression, as in JPEG 2000, and so cannot be stale."""
    striped: bool = False
    """Whether reading any pixel decodes its whole row."""
    bytes_per_px: int = 3
    parts: tuple[Part, ...] = field(default=(), repr=False)
    """Itself or its archive, its sidecars, and a virtual raster's members at any depth. Arrays and servers lack any."""
    says_heights: bool = False
    """Whether its name, unit or description calls its one band a height."""
    notes: tuple[str, ...] = ()
    """What the user should be told about it."""
    bundle: str | None = None
    """Equal for the plots that one `sample` cut from one survey. Where those overlap, they agree."""
    date: str | None = None
    """When it was taken, if it says so reliably."""
    attribution: tuple[str, ...] = ()
    """Whom its publisher asks to be credited."""
    is_alone: bool = False
    """Whether it is remote, and known to need no sidecar."""
    is_listed: bool = False
    """Whether it comes from a STAC catalogue, and so from someone else's server."""

    @property
    def tones(self) -> str:
        """The data type of its colours, which for a palette is not that of its values."""
        return "uint8" if self.bands.palette else self.dtype

    def failure(self, why: str) -> str:
        """Return the sentence for pixels that could not be read."""
        return f"{self.name} could not be read: {why}."
