"""Finds the level that a service really has. Its description, if it has one, often promises more."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window

from tilecar.core.errors import SourceError
from tilecar.core.grid import corners
from tilecar.imagery.services.area import sheets
from tilecar.imagery.services.cache import Cache
from tilecar.imagery.services.inquiry import Inquiry
from tilecar.imagery.services.pictures import Picture
from tilecar.imagery.services.session import RequestError
from tilecar.imagery.services.stores import Server
from tilecar.imagery.services.tileset import Offer, Tile, TileSet

T = TypeVar("T")
Sheet: TypeAlias = tuple[Window, Tile, np.ndarray]

_PROBES = 24


@dataclass(frozen=True)
class Level:
    """A tile set on a server, over the ground that is wanted."""

    server: Server
    ground: shapely.Geometry

    @cached_property
    def sheets(self) -> list[Sheet]:
        """Its rectangles, as `area.sheets` gives them."""
        return list(sheets(self.server.tileset, self.ground))

    @cached_property
    def probes(self) -> list[Tile]:
        """Some tiles all over it."""
        each = -(-_PROBES // min(_PROBES, len(self.sheets) or 1))
        places = ((np.argwhere(wanted) + first).tolist() for _, first, wanted in spread(self.sheets, _PROBES))
        return [Tile(*tile) for tiles in places for tile in spread(tiles, each)]


def spread(items: list[T], count: int) -> list[T]:
    """Return up to so many of the items, from the middle on and in step with no row of tiles."""
    places = ((0.5 + np.arange(2 * count) * (5**0.5 - 1) / 2) % 1 * len(items)).astype(int)
    return [items[place] for place in list(dict.fromkeys(places.tolist()))[:count]] if items else []


def find_level(inquiry: Inquiry, offer: Offer, cache: Cache, *, renew: bool) -> Level:
    """Return the first tile set that shows anything. Every tile that is tried there is one that the scan needs."""
    tilesets, resized = list(offer.tilesets), offer.resized
    blank: list[Level] = []
    faults: list[tuple[TileSet, RequestError]] = []
    while tilesets:
        tileset = tilesets.pop(0)
        if any(error.may_pass and other.step != tileset.step for other, error in faults[:1]):
            break  # a server's bad moment must not cost resolution
        if any(_is_same_but_for_size(each.server.tileset, tileset) for each in blank):
            continue
        level = Level(
            Server(tileset, inquiry.address, inquiry.session, cache), inquiry.area.ground(inquiry.name, tileset)
        )
        if not level.probes:
            continue
        if renew:
            level.server.renew(level.probes[0])
        tile, picture, errors = _look(level)
        if picture and resized and picture.size_px != tileset.size_px:
            tilesets, resized, blank, faults = resized(picture.size_px[0]), None, [], []
            renew &= tilesets[0].identity != tileset.identity
        elif picture:  # small imagery may lie between the probes of a better level, so look there again
            to_map = tileset.transform @ Affine.scale(*tileset.size_px) @ Affine.translation(tile.col, tile.row)
            outline = shapely.Polygon(corners(to_map, 1, 1))
            better = (
                each for each in blank if each.server.tileset.step < tileset.step and each.ground.intersects(outline)
            )
            return next((each for each in better if _look(Level(each.server, each.ground & outline))[1]), level)
        elif len(errors) < len(level.probes) and not any(error.may_pass for error in errors):
            blank.append(level)
        else:
            faults.append((tileset, max(errors, key=lambda error: error.may_pass)))
    if faults and (not blank or faults[0][0].step[0] == offer.tilesets[0].step[0]):
        raise SourceError(
            f"{inquiry.name} gives no imagery: {faults[0][1]}. "
            f"{'Try again later' if faults[0][1].may_pass else 'Check the address, and its key if it needs one'}."
        )
    if not blank:
        raise inquiry.area.misses(inquiry.name, None)
    return blank[0]  # the imagery may lie between the probes


def _is_same_but_for_size(one: TileSet, other: TileSet) -> bool:
    return one.step == other.step and one.size_px != other.size_px and one.is_rendered


def _look(level: Level) -> tuple[Tile, Picture | None, list[RequestError]]:
    """Return the first probe that shows anything, or else the errors."""
    tile, errors, ahead = Tile(0, 0), [], level.server.session.connections
    for number, tile in enumerate(level.probes):
        level.server.order(level.probes[number : number + ahead * (number > 0)])
        try:
            if picture := Picture.decode(level.server.get(tile)):
                picture.check_size(level.server.tileset)
                return tile, picture, []
        except RequestError as error:
            level.server.discard(tile)
            errors.append(error)
    return tile, None, errors
