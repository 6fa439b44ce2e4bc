"""Finds out which protocol an address speaks."""

import contextlib
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tilecar.core.errors import SourceError
from tilecar.imagery.services import arcgis, stac, wms, wmts, xyz
from tilecar.imagery.services.address import join_query, split_query, with_query
from tilecar.imagery.services.inquiry import Document, Inquiry, parse
from tilecar.imagery.services.tileset import Offer

Found = Offer | list[stac.File]

_WMTS_TILE = re.compile(r"(.*wmts.*)/[^/]+/(\d+|\{\w+\})/(\d+|\{\w+\})(\.\w+)?", re.IGNORECASE)
_GDAL_XML = ("VRTDataset", "GDAL_WMS", "GDAL_WMTS", "WCS_GDAL", "GDALTileIndexDataset", "Dimap_Document")
_PARENTS = 4


def discover(inquiry: Inquiry) -> Found | None:
    """Return what a source offers, or None if it is a mere file."""
    try:
        return _discover(inquiry)
    except (KeyError, IndexError, ValueError, TypeError, AttributeError, RecursionError) as error:
        what = inquiry.address.scrub(f"{type(error).__name__}: {error}")
        raise SourceError(
            f"{inquiry.name} describes itself in a way that breaks its protocol ({what}). "
            "Try another of the publisher's services."
        ) from None


def _discover(inquiry: Inquiry) -> Found | None:
    address = inquiry.address
    if "://" not in address.url:
        return stac.files(inquiry, stac.read_local(address.url), address.url)
    template = xyz.as_template(address.url)
    if arcgis.PATH.fullmatch(address.base):
        with contextlib.suppress(*[SourceError] * xyz.is_template(address.url)):  # a proxy may pass on only tiles
            return arcgis.offer(inquiry)
    is_wmts_tile = _WMTS_TILE.fullmatch(address.base) and "{z}" not in address.url
    if template and not is_wmts_tile and "{tilematrix}" not in template.lower():
        return xyz.from_template(inquiry, template)
    refusals = []
    for url in dict.fromkeys(_guesses(inquiry)):
        reply = inquiry.reply(url)
        document = parse(reply)
        if document is not None and (found := _offer(inquiry, document, reply.url)):
            return found
        is_markup = reply.body.lstrip()[:1] in b"<{" or reply.headers.get("content-type", "").startswith("text/")
        is_file = reply.status == 200 and (not is_markup or getattr(document, "tag", None) in _GDAL_XML)
        if is_file and url == address.url and not address.get("request"):
            return None
        refusals.append(reply)
    if template:
        return xyz.from_template(inquiry, template)
    if denied := [reply for reply in refusals if reply.status in (401, 403)]:
        raise inquiry.refusal(denied[0])
    if refusals[0].status != 200 or re.search(rb'Exception|"error"', refusals[0].body[:2000]):
        raise inquiry.refusal(refusals[0])
    raise SourceError(
        f"{inquiry.name} is neither imagery nor a WMS, WMTS, TMS, ArcGIS or STAC service. "
        "If it is a map viewer, give the address of the service that it shows."
    )


def _guesses(inquiry: Inquiry) -> Iterator[str]:
    """Yield the addresses at which the service may describe itself, the likeliest first."""
    address = inquiry.address
    service, request = ((address.get(name) or "").lower() for name in ("service", "request"))
    version = address.get("version") if address.get("version") in ("1.1.0", "1.1.1") else "1.3.0"
    asking = {"REQUEST": "GetCapabilities"}
    as_wms = with_query(address.url, {"SERVICE": "WMS", "VERSION": version} | asking, wms.OF_A_REQUEST)
    as_wmts = with_query(address.url, {"SERVICE": "WMTS", "VERSION": "1.0.0"} | asking, wmts.OF_A_REQUEST)
    base, pairs = split_query(with_query(address.url, {}, wmts.OF_A_REQUEST))
    if found := _WMTS_TILE.fullmatch(base):
        segments = found[1].split("/")
        start = next(number for number, each in enumerate(segments) if "wmts" in each.lower())
        # From the top, since MapProxy describes itself under any path, and then gives that path for its tiles.
        for parent in ("/".join(segments[: end + 1]) for end in range(start, min(start + _PARENTS, len(segments)))):
            yield join_query(f"{parent.removesuffix('/1.0.0')}/1.0.0/WMTSCapabilities.xml", pairs)
            if parent.lower().endswith("/wmts"):
                yield with_query(join_query(parent, pairs), {"SERVICE": "WMTS"} | asking)
    elif base.lower().endswith((".xml", ".json")):
        yield join_query(base, pairs) if service else address.url
    elif service == "wms" or request == "getmap":
        yield as_wms
    elif service == "wmts" or request == "gettile":
        yield from (as_wmts, join_query(f"{base.rstrip('/')}/1.0.0/WMTSCapabilities.xml", pairs))
    elif stac.SEARCH.search(base):
        yield from (stac.search_in_area(inquiry, address.url), address.url)
    else:
        yield address.url
        yield from (as_wmts, as_wms) if "wmts" in base.lower() else (as_wms, as_wmts)
        yield join_query(f"{base.rstrip('/')}/1.0.0/WMTSCapabilities.xml", pairs)


def _offer(inquiry: Inquiry, document: Document, url: str) -> Found | None:
    if not isinstance(document, Element):
        if "tilejson" in document:
            return xyz.from_tilejson(inquiry, document)
        return stac.files(inquiry, document, url) if stac.is_stac(document) else None
    if document.tag in wms.ROOTS:
        return wms.offer(inquiry, document)
    if document.tag == wmts.ROOT:
        return wmts.offer(inquiry, document)
    if document.tag == "TileMapService":
        maps = {"/".join(each.attrib["href"].rstrip("/").split("/")[-2:]): each for each in document.iter("TileMap")}
        chosen = maps[inquiry.choose(inquiry.layer, {name: each.get("title", "") for name, each in maps.items()})]
        found = parse(inquiry.reply(inquiry.address.at_home(chosen.attrib["href"])))
        return xyz.from_tile_map(inquiry, found) if isinstance(found, Element) else None
    return xyz.from_tile_map(inquiry, document) if document.tag == "TileMap" else None
