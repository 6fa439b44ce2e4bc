"""A note in the cache of which tiles a scan read, so that they are found again without the server or its key."""

import contextlib
import json
import time
from dataclasses import asdict, replace
from typing import Any

import shapely

from tilecar.core.errors import SourceError
from tilecar.imagery.services.address import fingerprint
from tilecar.imagery.services.area import bounds_in
from tilecar.imagery.services.cache import Cache
from tilecar.imagery.services.inquiry import Inquiry
from tilecar.imagery.services.probe import Level
from tilecar.imagery.services.stores import Server
from tilecar.imagery.services.tileset import LON_LAT, Offer, TileSet

_FORMAT = 1


def _folder(inquiry: Inquiry, layer: str | None) -> str:
    return fingerprint(_FORMAT, inquiry.address.public, layer, inquiry.gsd_m)


def note(inquiry: Inquiry, offer: Offer, level: Level, cache: Cache) -> None:
    """Store what was found out. A request that may hold anything private is left out."""
    tileset = level.server.tileset
    if not inquiry.address.is_storable(tileset.template):
        tileset = tileset.without_address()
    bounds = bounds_in(level.ground.bounds, tileset.crs_wkt, LON_LAT)
    facts = {"layer": offer.layer, "attribution": offer.attribution, "date": offer.date}
    record = {"at": time.time(), "bounds": bounds, "identity": level.server.identity, "tileset": asdict(tileset)}
    for layer in {inquiry.layer, offer.layer}:
        cache.put(_folder(inquiry, layer), fingerprint(bounds), json.dumps(record | {"offer": facts}).encode())


def recall(inquiry: Inquiry, cache: Cache, *, may_fetch: bool) -> tuple[Offer, Level] | None:
    """Return what the latest scan of this service and ground found."""
    folder, wanted, records = _folder(inquiry, inquiry.layer), inquiry.area.lon_lat, []
    for name in cache.names(folder) if wanted else ():
        with contextlib.suppress(ValueError, TypeError):
            record = json.loads(cache.get(folder, name) or "")
            if wanted and (share := (shapely.box(*record["bounds"]) & wanted).area / wanted.area):
                records.append((round(share, 1), record["at"], record))
    if not records:
        if inquiry.address.lacks_parts:
            raise SourceError(f"{inquiry.name} is not in the cache, and its address was recorded without its key.")
        return None
    record = max(records, key=lambda each: each[:2])[2]
    fields: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in record["tileset"].items()}
    tileset = TileSet(**fields)
    tileset = tileset if may_fetch else tileset.without_address()
    offer = Offer([tileset], **record["offer"])
    server = Server(tileset, inquiry.address, inquiry.session, cache, record["identity"])
    return replace(offer, attribution=tuple(offer.attribution)), Level(
        server, inquiry.area.ground(inquiry.name, tileset)
    )
