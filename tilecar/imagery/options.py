"""What the user says about reading imagery."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from pyproj import CRS
from pyproj.exceptions import ProjError

from tilecar.core.errors import SettingError, SourceError, UnreadableError
from tilecar.core.urls import is_foreign, redact
from tilecar.gdal.settings import READ_TIMEOUT_S
from tilecar.imagery.bands import parse_roles
from tilecar.imagery.services.area import Area
from tilecar.imagery.services.sources import local_path, web_address
from tilecar.imagery.sidecars import read_prj

if TYPE_CHECKING:
    import xarray

Source: TypeAlias = Union[str, os.PathLike[str], Sequence[str | os.PathLike[str]], "xarray.DataArray"]
"""A file, folder, glob, URL, web service or list file; several of those; or an array."""


@dataclass(frozen=True)
class ImageryOptions:
    """The options of every command that reads imagery, checked."""

    bands: tuple[str, ...] | None = None
    """What each band is, in the files' order."""
    crs_wkt: str | None = None
    """For files that have none."""
    stretch: tuple[float, float] | None = None
    allow_overlap: bool = False
    read_timeout_s: float = READ_TIMEOUT_S
    layer: str | None = None
    """Of a web service."""
    area: Area = field(default_factory=Area)
    """What is fetched of one."""
    is_resumed: bool = False
    """Whether this goes on with an earlier scan, whose tiles are then not checked for age."""
    scanned_gsd_m: float | None = None
    """If this opens a finished scan's imagery again, that scan's pixel size."""

    @classmethod
    def parse(
        cls,
        bands: str | Sequence[str] | None = None,
        crs: str | os.PathLike[str] | CRS | None = None,
        stretch: Sequence[float] | None = None,
        allow_overlap: bool = False,
        read_timeout_s: float = READ_TIMEOUT_S,
        layer: str | None = None,
    ) -> "ImageryOptions":
        """Take the options as the user gives them."""
        if stretch is not None and (len(stretch) != 2 or not -np.inf < stretch[0] < stretch[1] < np.inf):
            raise SettingError("--stretch takes the values for black and for white, as in --stretch 0,4095.")
        if not read_timeout_s > 0:
            raise SettingError(f"--read-timeout {read_timeout_s}: give a number above 0.")
        limits = None if stretch is None else (float(stretch[0]), float(stretch[1]))
        roles = parse_roles(bands) if bands else None
        return cls(roles, _parse_crs(crs), limits, allow_overlap, read_timeout_s, None if layer is None else str(layer))


def _parse_crs(crs: str | os.PathLike[str] | CRS | None) -> str | None:
    try:
        if isinstance(crs, str | os.PathLike) and os.path.isfile(crs):  # noqa: PTH113 (WKT is too long for pathlib)
            return read_prj(os.fspath(crs))
        return None if crs is None else CRS.from_user_input(crs).to_wkt()
    except (ProjError, UnreadableError):
        raise SettingError(f"--crs {crs}: no such CRS. Give a code such as EPSG:25832, WKT, or a .prj file.") from None


def paths_of(source: Source) -> list[str] | None:
    """Return the sources as text, or None for an array."""
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    if hasattr(source, "dims"):
        return None
    try:
        return [os.fspath(each) for each in source]
    except TypeError:
        raise SourceError(
            f"A {type(source).__name__} cannot be scanned. Give paths or URLs, or an xarray DataArray with a CRS."
        ) from None


def source_names(source: Source, mere_files: Container[str] = ()) -> list[str]:
    """Return the sources as they are recorded: without credentials, and good from any working folder.

    `mere_files` are addresses that are known to be no service.
    """

    def name(path: str) -> str:
        if path not in mere_files and (address := web_address(path)):
            return address.public
        return redact(path) if is_foreign(path) else os.path.abspath(local_path(path))  # noqa: PTH100

    return list(map(name, paths_of(source) or ()))
