"""Tile addresses: XYZ and TMS templates, TMS's TileMap resource, and TileJSON."""

import math
import re
from typing import Any
from xml.etree.ElementTree import Element

from tilecar.core.crs import crs_of, same_crs
from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds
from tilecar.imagery.services.address import join_query, split_query
from tilecar.imagery.services.area import bounds_in
from tilecar.imagery.services.inquiry import WEB_MERCATOR, Inquiry, known_crs, parse, text_of
from tilecar.imagery.services.tileset import LON_LAT, Offer, TileSet, ranked

HALF_WORLD_M = math.pi * 6_378_137
MAX_ZOOM = 24
_USUAL_PX = 256
_SPELLINGS = {
    "x": "{col}", "y": "{row}", "-y": "{up}", "!y": "{up}", "ty": "{up}", "reversey": "{up}", "z": "{z}", "zoom": "{z}",
    "level": "{z}", "col": "{col}", "row": "{row}", "q": "{quadkey}", "quadkey": "{quadkey}", "r": "", "ratio": "",
    "tilematrix": "{z}", "tilecol": "{col}", "tilerow": "{row}",
}  # fmt: skip
_PLACEHOLDER = re.compile(r"\$?\{([\w!-]+)\}")
_TMS = re.compile(r"(.*/1\.0\.0/.*)/\{z\}/\{x\}/\{-?y\}\.\w+")
_ONE_TILE = re.compile(r"(.*)/(1[2-9]|2[0-4])/\d{3,8}/\d{3,8}((?:@\dx)?(?:\.(?:png|jpe?g|webp))?)")


def is_template(source: str) -> bool:
    """Tell whether a source has placeholders for a tile's place."""
    found = {_SPELLINGS.get(name.lower()) for name in _PLACEHOLDER.findall(source)}
    return bool(found & {"{col}", "{quadkey}"})


def as_template(url: str) -> str | None:
    """Return the template of a URL that is one, or is the address of one tile."""
    base, pairs = split_query(url)
    if found := _ONE_TILE.fullmatch(base):
        return join_query(f"{found[1]}/{{z}}/{{x}}/{{y}}{found[3]}", pairs)
    return url if is_template(url) else None


def normalised(template: str, name: str) -> str:
    """Return a template in the spelling of `TileSet`, with `{z}` for the zoom."""
    if unknown := [each for each in _PLACEHOLDER.findall(template) if each.lower() not in _SPELLINGS]:
        raise SourceError(f"{name} has the placeholder {{{unknown[0]}}}. Put its value there.")
    template = _PLACEHOLDER.sub(lambda found: _SPELLINGS[found[1].lower()], template)
    if "{quadkey}" not in template and not ("{z}" in template and re.search(r"\{(row|up)\}", template)):
        raise SourceError(f"{name} lacks a placeholder. A tile address has {{z}}, {{x}}, and {{y}} or {{-y}}.")
    return template


def web_mercator(template: str, zoom: int, side_px: int, extent: Bounds | None = None) -> TileSet:
    """Return a level of the grid that web maps share."""
    step, half = 2 * HALF_WORLD_M / side_px / 2**zoom, HALF_WORLD_M
    return TileSet(
        template=template.replace("{z}", str(zoom)),
        crs_wkt=crs_of(WEB_MERCATOR).to_wkt(),
        origin=(-half, half),
        step=(step, step),
        size_px=(side_px, side_px),
        extent=extent or (-half, -half, half, half),
        level=f"zoom {zoom}",
        rows=2**zoom,
    )


def from_template(inquiry: Inquiry, template: str) -> Offer:
    """Offer the tiles of a template. A TMS server is first asked for its grid, which need not be the usual one."""
    base, pairs = split_query(template)
    if (found := _TMS.fullmatch(base)) and ("{-y}" in base or "/tms/" in base) and not inquiry.address.get("origin"):
        document = parse(inquiry.reply(join_query(found[1], pairs)))
        if isinstance(document, Element) and document.tag == "TileMap":
            return from_tile_map(inquiry, document)
    return _zooms(inquiry, template, range(min(inquiry.address.max_zoom or MAX_ZOOM, MAX_ZOOM) + 1), None, ())


def from_tilejson(inquiry: Inquiry, document: dict[str, Any]) -> Offer:
    """Offer the tiles that a TileJSON document describes."""
    template = inquiry.address.follow(document["tiles"][0])
    template = template.replace("{y}", "{-y}") if document.get("scheme") == "tms" else template
    zooms = range(int(document.get("minzoom", 0)), min(int(document.get("maxzoom", MAX_ZOOM)), MAX_ZOOM) + 1)
    extent = bounds_in(tuple(document.get("bounds", ())) or None, LON_LAT, LON_LAT)
    return _zooms(inquiry, template, zooms, extent, inquiry.credits(document.get("attribution")))


def _zooms(inquiry: Inquiry, template: str, zooms: range, degrees: Bounds | None, credits: tuple[str, ...]) -> Offer:
    template, place = normalised(template, inquiry.name), inquiry.area.locate(inquiry.name, degrees)
    extent = bounds_in(degrees, LON_LAT, WEB_MERCATOR)

    def levels(side_px: int) -> list[TileSet]:
        return ranked((web_mercator(template, zoom, side_px, extent) for zoom in zooms), place, inquiry.gsd_m)

    return Offer(levels(_USUAL_PX), attribution=credits, resized=levels)


def from_tile_map(inquiry: Inquiry, root: Element) -> Offer:
    """Offer the tiles of OSGeo's Tile Map Service, whose rows count north from the origin."""
    if not (crs_wkt := known_crs(text_of(root, "SRS"))):
        raise SourceError(f"{inquiry.name} is in the unknown CRS {text_of(root, 'SRS')}. Use its WMTS or WMS.")
    box, origin, form = (next(root.iter(tag), Element(tag)).attrib for tag in ("BoundingBox", "Origin", "TileFormat"))
    extent = float(box["minx"]), float(box["miny"]), float(box["maxx"]), float(box["maxy"])
    corner = float(origin["x"]), float(origin["y"])
    if same_crs(crs_wkt, WEB_MERCATOR) and max(map(abs, extent)) <= 180:  # gdal2tiles writes degrees here
        extent = bounds_in(extent, LON_LAT, crs_wkt) or extent
    if any("mercator" in each.get("profile", "") for each in root.iter("TileSets")):
        corner = -HALF_WORLD_M, -HALF_WORLD_M  # the profile fixes it. MapProxy and gdal2tiles state the layer's corner.
    place, address, levels = inquiry.area.locate(inquiry.name, bounds_in(extent, crs_wkt, LON_LAT)), inquiry.address, []
    for each in root.iterfind("TileSets/TileSet"):
        step, link = float(each.attrib["units-per-pixel"]), each.attrib["href"].rstrip("/")
        template = address.at_home(f"{link}/{{col}}/{{up}}.{form['extension']}")
        size_px = int(form["width"]), int(form["height"])
        levels.append(TileSet(template, crs_wkt, corner, (step, step), size_px, extent, f"level {each.get('order')}"))
    credits = inquiry.credits(text_of(root, "Attribution/Title"))
    return Offer(ranked(levels, place, inquiry.gsd_m), attribution=credits)
