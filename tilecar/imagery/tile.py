"""The description of one raster: enough to plan with and to read from, and small enough to send."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from affine import Affine

from tilecar.imagery.bands import Bands

Span = tuple[tuple[int, int], tuple[int, int]]
"""Rows and columns of a raster, each as (start, stop)."""
BUNDLE_TAG = "TILECAR_BUNDLE"


class Raster(Protocol):
    """The part of an open rasterio dataset that tilecar reads through."""

    def read(self, indexes: list[int], *, window: Span) -> np.ndarray: ...
    def read_masks(self, indexes: int, *, window: Span) -> np.ndarray: ...
    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Tile:
    """One file of a delivery, or one array."""

    name: str
    """What users see: a path or URL without credentials."""
    origin: Any = field(repr=False)
    """The path that GDAL opens, which may be signed, or an open `Raster`."""
    stamp: str
    """Changes whenever the pixels may have."""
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
    striped: bool = False
    """Whether reading any pixel decodes its whole row."""
    bytes_per_px: int = 3
    parts: tuple[str, ...] = field(default=(), repr=False)
    """The other files that GDAL reads for it: sidecars, and the members of a VRT."""
    bundle: str | None = None
    """Equal for the plots that one `sample` cut from one survey. Where those overlap, they agree."""
