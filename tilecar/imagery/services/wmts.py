"""OGC Web Map Tile Service 1.0.0, by key-value pairs or by a resource's template."""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote, unquote, urlsplit
from xml.etree.ElementTree import Element

import shapely

from tilecar.core.crs import crs_of, nominal_unit_m, same_crs, transformer
from tilecar.core.dates import read_date
from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds
from tilecar.imagery.resolution import by_preference
from tilecar.imagery.services.address import with_query
from tilecar.imagery.services.area import bounds_in
from tilecar.imagery.services.inquiry import WEB_MERCATOR, Inquiry, is_northing_first, known_crs, text_of, texts_of
from tilecar.imagery.services.pictures import best_format
from tilecar.imagery.services.tileset import LON_LAT, Offer, TileSet, ranked
from tilecar.imagery.services.wms import STANDARD_PIXEL_M

ROOT = "Capabilities"
OF_A_REQUEST = (
    *("service", "request", "version", "layer", "style", "format", "crs"),
    *("tilematrixset", "tilematrix", "tilerow", "tilecol", "i", "j", "infoformat"),
)
"""What a request that was copied from a browser says about that one tile."""


def offer(inquiry: Inquiry, root: Element) -> Offer:
    """Offer the chosen layer of a capabilities document."""
    layers = {text_of(each, "Identifier"): each for each in root.iterfind("Contents/Layer")}
    titles = {name: text_of(each, "Title") for name, each in layers.items()}
    name = inquiry.choose(inquiry.layer or _asked(inquiry, "layer", list(layers)), titles)
    layer = layers[name]
    degrees = _box(layer.find("WGS84BoundingBox"))
    place = inquiry.area.locate(inquiry.name, bounds_in(degrees, LON_LAT, LON_LAT) or _degrees_by_box(layer))
    set_name, levels = _matrix_set(inquiry, root, layer, degrees, place)
    styles = sorted(layer.iterfind("Style"), key=lambda each: each.get("isDefault") not in ("true", "1"))
    names = [text_of(each, "Identifier") for each in styles] or ["default"]
    style = asked if (asked := _asked(inquiry, "style", names)) in names else names[0]
    dimensions = {}
    for each in layer.iterfind("Dimension"):
        key, offered = text_of(each, "Identifier"), texts_of(each, "Value")
        dimensions[key] = _asked(inquiry, key.lower(), offered) or text_of(each, "Default") or "".join(offered[-1:])
    values = {"Layer": name, "Style": style, "TileMatrixSet": set_name, **dimensions}
    tilesets = [
        replace(level, template=template.replace("{TileMatrix}", quote(level.template, safe=":")))
        for template in _templates(inquiry, root, layer, values)
        for level in levels
    ]
    credits = inquiry.credits(
        text_of(root, "ServiceProvider/ProviderName"), *texts_of(root, "ServiceIdentification/AccessConstraints")
    )
    date = next((read_date(value) for key, value in dimensions.items() if key.lower() == "time"), None)
    return Offer(tilesets, name, credits, date)


def _asked(inquiry: Inquiry, parameter: str, choices: list[str]) -> str | None:
    """Return what a copied request says, in its query or as a part of its path."""
    segments = [unquote(each) for each in urlsplit(inquiry.address.url).path.split("/")]
    return inquiry.address.get(parameter) or next((each for each in reversed(segments) if each in choices), None)


def _box(element: Element | None) -> Bounds | None:
    if element is None:
        return None
    sides = tuple(map(float, f"{text_of(element, 'LowerCorner')} {text_of(element, 'UpperCorner')}".split()))
    return sides if len(sides) == 4 else None


def _own_boxes(layer: Element) -> Iterator[tuple[str, Bounds]]:
    for element in layer.iterfind("BoundingBox"):
        if (crs_wkt := known_crs(element.get("crs"))) and (box := _box(element)):
            yield crs_wkt, (box[1], box[0], box[3], box[2]) if is_northing_first(crs_wkt) else box


def _degrees_by_box(layer: Element) -> Bounds | None:
    return next((bounds_in(box, crs_wkt, LON_LAT) for crs_wkt, box in _own_boxes(layer)), None)


def _matrix_set(
    inquiry: Inquiry, root: Element, layer: Element, degrees: Bounds | None, place: tuple[float, float]
) -> tuple[str, list[TileSet]]:
    """Return the set that the user named, or else the one with the best level, and its levels to try."""
    sets = {text_of(each, "Identifier"): each for each in root.iterfind("Contents/TileMatrixSet")}
    found = {}
    for link in layer.iterfind("TileMatrixSetLink"):
        if (name := text_of(link, "TileMatrixSet")) in sets and (wkt := known_crs(text_of(sets[name], "SupportedCRS"))):
            point = shapely.Point(transformer(LON_LAT, wkt).transform(*place))
            boxes = (box for crs_wkt, box in _own_boxes(layer) if same_crs(crs_wkt, wkt))
            extent = next((b for b in boxes if shapely.box(*b).intersects(point)), bounds_in(degrees, LON_LAT, wkt))
            if levels := ranked(_levels(sets[name], link, wkt, extent, point), place, inquiry.gsd_m):
                found[name] = levels
    if not found:
        raise SourceError(f"{inquiry.name} has no tiles of this layer in a known CRS. Choose another with --layer.")
    names = [name for name, (best, *_) in found.items() if inquiry.crs_wkt and same_crs(inquiry.crs_wkt, best.crs_wkt)]
    if not names and (asked := _asked(inquiry, "tilematrixset", list(found))) in found:
        names = [str(asked)]
    names = names or list(found)
    # A national grid is most likely the imagery's own, so it has been resampled least.
    tiers = [[name for name in names if test(found[name][0].crs_wkt)] for test in (_is_national, _is_projected)]
    best = names[by_preference([found[name][0].pixel_m(place) for name in names], inquiry.gsd_m)[0]]
    enough_m = max(found[best][0].pixel_m(place), inquiry.gsd_m) * 1.1
    best = next((name for tier in tiers for name in tier if found[name][0].pixel_m(place) <= enough_m), best)
    return best, found[best]


def _is_projected(crs_wkt: str) -> bool:
    return crs_of(crs_wkt).is_projected


def _is_national(crs_wkt: str) -> bool:
    return _is_projected(crs_wkt) and not same_crs(crs_wkt, WEB_MERCATOR)


def _levels(
    matrix_set: Element, link: Element, crs_wkt: str, extent: Bounds | None, point: shapely.Point
) -> Iterator[TileSet]:
    """Yield each tile matrix, with its identifier in place of a template."""
    limits = {text_of(each, "TileMatrix"): each for each in link.iterfind("TileMatrixSetLimits/TileMatrixLimits")}
    matrices = {text_of(each, "Identifier"): each for each in matrix_set.iterfind("TileMatrix")}
    for name in [name for name in matrices if name in limits] or matrices:
        matrix = matrices[name]
        step = float(text_of(matrix, "ScaleDenominator")) * STANDARD_PIXEL_M / nominal_unit_m(crs_wkt)
        tags = ("TileWidth", "TileHeight", "MatrixWidth", "MatrixHeight")
        width, height, cols, rows = (int(text_of(matrix, tag)) for tag in tags)
        across, down = width * step, height * step
        first, second = map(float, text_of(matrix, "TopLeftCorner").split())
        # The corner is in the CRS's own order of axes. Servers that ignore this give themselves away by missing.
        corners = [(first, second), (second, first)][:: -1 if is_northing_first(crs_wkt) else 1]
        holds = (c for c in corners if 0 <= point.x - c[0] <= cols * across and 0 <= c[1] - point.y <= rows * down)
        x, y = next(holds, corners[0])
        left, top, right, bottom = 0, 0, cols - 1, rows - 1
        if name in limits:
            tags = ("MinTileCol", "MinTileRow", "MaxTileCol", "MaxTileRow")
            left, top, right, bottom = (int(text_of(limits[name], tag)) for tag in tags)
        ground = shapely.box(x + left * across, y - (bottom + 1) * down, x + (right + 1) * across, y - top * down)
        if (ground := ground & shapely.box(*extent) if extent else ground).area:
            yield TileSet(name, crs_wkt, (x, y), (step, step), (width, height), ground.bounds, f"tile matrix {name}")


def _templates(inquiry: Inquiry, root: Element, layer: Element, values: dict[str, str]) -> list[str]:
    """Return the ways to ask for a tile. A server that the user did not name comes last, and gets no key."""
    address, formats = inquiry.address, texts_of(layer, "Format")
    tiles = (each for each in layer.iterfind("ResourceURL") if each.get("resourceType") == "tile")
    resources = {each.get("format", ""): each.attrib["template"] for each in tiles}
    asked, own, stated = address.get("format"), [], []
    if media := asked if asked in resources else best_format(list(resources)) or next(iter(resources), None):
        known = {key.lower(): quote(value, safe=":") for key, value in values.items()}
        known |= {"tilerow": "{row}", "tilecol": "{col}", "tilematrix": "{TileMatrix}"}
        stated.append(re.sub(r"\{(\w+)\}", lambda found: known.get(found[1].lower(), found[0]), resources[media]))
    media = asked if asked in formats else best_format(formats) or "".join(formats[:1])
    request = {"SERVICE": "WMTS", "REQUEST": "GetTile", "VERSION": "1.0.0", "FORMAT": media}
    request |= {key.upper(): value for key, value in values.items()}
    request |= {"TILEMATRIX": "{TileMatrix}", "TILEROW": "{row}", "TILECOL": "{col}"}
    for link in root.iterfind("OperationsMetadata/Operation[@name='GetTile']/DCP/HTTP/Get"):
        if "KVP" in [each.upper() for each in texts_of(link, ".//Value") or ["KVP"]]:
            stated.append(with_query(link.get("href", ""), request, OF_A_REQUEST))
            own = [] if address.base.lower().endswith(".xml") else [with_query(address.url, request, OF_A_REQUEST)]
    stated = [address.follow(each) for each in stated]
    if at_home := [each for each in stated if address.is_home(each)]:
        return at_home[:1]
    if not stated:
        return [with_query(address.url, request, OF_A_REQUEST)]
    return [*(own or [address.at_home(stated[0])]), stated[0]]
