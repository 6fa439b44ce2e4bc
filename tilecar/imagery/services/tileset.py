"""What every protocol comes down to: pictures on a grid, each with its own request."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from affine import Affine

from tilecar.core.crs import jacobian, transformer
from tilecar.core.grid import Bounds
from tilecar.imagery.resolution import by_preference
from tilecar.imagery.services.address import fingerprint, without_keys

LON_LAT = "OGC:CRS84"
_RENDERED_PX = 1024


class Tile(NamedTuple):
    """Counted south and east from the grid's origin."""

    row: int
    col: int


@dataclass(frozen=True)
class TileSet:
    """One level of one layer."""

    template: str = field(repr=False)
    """A URL, which may hold a key, or a path. See `request` for its placeholders."""
    crs_wkt: str = field(repr=False)
    origin: tuple[float, float]
    """The top-left corner of tile (0, 0)."""
    step: tuple[float, float]
    """The width and height of a pixel, in map units."""
    size_px: tuple[int, int]
    """The width and height of a tile."""
    extent: Bounds | None = None
    level: str = ""
    """In words."""
    rows: int = 0
    """How many rows lie above the line from which `{up}` counts."""

    @classmethod
    def rendered(
        cls, template: str, crs_wkt: str, step: Iterable[float], most_px: Iterable[int | None], extent: Bounds | None
    ) -> "TileSet":
        """Cut a server that draws any box into tiles that are fixed on the map, so that they can be kept."""
        side = min(_RENDERED_PX, *(each or _RENDERED_PX for each in most_px))
        across, down = (float(f"{each:.3g}") for each in step)
        template = template.replace("{side}", str(side))
        return cls(template, crs_wkt, (0, 0), (across, down), (side, side), extent, "drawn on request")

    @property
    def is_rendered(self) -> bool:
        """Whether the server draws a box on request, so that no tile can be missing."""
        return "{west}" in self.template

    @property
    def transform(self) -> Affine:
        """From pixels to the map."""
        return Affine(self.step[0], 0, self.origin[0], 0, -self.step[1], self.origin[1])

    @cached_property
    def identity(self) -> str:
        """The same for the same pictures, whatever the key."""
        return fingerprint(without_keys(self.template), self.step if self.is_rendered else None)

    def without_address(self) -> "TileSet":
        """Return the mere grid, which holds no key and from which nothing can be fetched."""
        return replace(self, template="{west}" if self.is_rendered else "")

    def request(self, tile: Tile) -> str:
        """Return a tile's URL or path."""
        values: dict[str, object] = {"row": tile.row, "col": tile.col, "up": self.rows - 1 - tile.row}
        if self.is_rendered:
            to_map = self.transform @ Affine.scale(*self.size_px)
            sides = *to_map @ (tile.col, tile.row + 1), *to_map @ (tile.col + 1, tile.row)
            texts = (np.format_float_positional(side + 0.0, 13, fractional=False, trim="-") for side in sides)
            values |= zip(("west", "south", "east", "north"), texts, strict=True)
        elif "{quadkey}" in self.template:
            bits = reversed(range(self.rows.bit_length() - 1))
            values["quadkey"] = "".join(str((tile.col >> bit & 1) + 2 * (tile.row >> bit & 1)) for bit in bits)
        return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), self.template)

    def pixel_m(self, place: tuple[float, float]) -> float:
        """Return the longer side of a pixel on the ground, at a longitude and latitude."""
        return float(np.max(unit_m(self.crs_wkt, place) * self.step))


def unit_m(crs_wkt: str, place: tuple[float, float]) -> np.ndarray:
    """Return the true metres in a map unit along x and along y, at a longitude and latitude."""
    return np.hypot(*jacobian(crs_wkt, *transformer(LON_LAT, crs_wkt).transform(*place)))


def ranked(levels: Iterable[TileSet], place: tuple[float, float], gsd_m: float) -> list[TileSet]:
    """Return the levels that are worth trying, the best first."""
    levels = list(levels)
    return [levels[number] for number in by_preference([level.pixel_m(place) for level in levels], gsd_m)]


@dataclass(frozen=True)
class Offer:
    """A layer, and the ways to get it."""

    tilesets: list[TileSet]
    """The first of these that shows anything is used."""
    layer: str | None = None
    attribution: tuple[str, ...] = ()
    date: str | None = None
    notes: tuple[str, ...] = ()
    resized: Callable[[int], list[TileSet]] | None = None
    """If the size of a tile was only assumed, gives the tile sets for the true one."""
    present: np.ndarray | None = None
    """The rows and columns (n, 2) of all the tiles that there are, if they are files."""
