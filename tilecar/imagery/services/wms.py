"""OGC Web Map Service 1.1.1 and 1.3.0."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from tilecar.core.crs import crs_name, crs_of, nominal_unit_m, same_crs
from tilecar.core.dates import read_date
from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds
from tilecar.imagery.services.address import with_query
from tilecar.imagery.services.area import bounds_in
from tilecar.imagery.services.inquiry import WEB_MERCATOR, Inquiry, is_northing_first, known_crs, text_of, texts_of
from tilecar.imagery.services.pictures import best_format
from tilecar.imagery.services.tileset import LON_LAT, Offer, TileSet, unit_m

ROOTS = ("WMS_Capabilities", "WMT_MS_Capabilities")
OF_A_REQUEST = (
    *("service", "request", "version", "wmtver", "layers", "styles", "crs", "srs", "bbox", "width", "height"),
    *("format", "transparent", "bgcolor", "exceptions", "tiled", "tilesorigin", "dpi", "map_resolution"),
    *("format_options", "query_layers", "info_format", "feature_count", "i", "j", "x", "y", "layer", "style"),
)
"""What a request that was copied from a browser says about that one picture."""
STANDARD_PIXEL_M = 0.00028
_HEADROOM = (1.01, 1.28)
"""Past a layer's finest scale. MapServer states its limit for 72 dpi, and not for the standard's pixel."""
_SMALLER_PX = (512, 256)
"""Are tried if requests are refused. Version 1.1.1 has no way to state a limit."""
_CRS_TRIED = 60
"""GeoServer lists thousands, after the layer's own."""


@dataclass(frozen=True)
class _Layer:
    """A layer with its parents, from which it inherits."""

    lineage: tuple[Element, ...]
    """Itself first."""

    def all(self, *tags: str) -> Iterator[Element]:
        return (each for layer in self.lineage for each in layer if each.tag in tags)

    def first(self, *tags: str) -> Element | None:
        return next(self.all(*tags), None)

    @property
    def is_group(self) -> bool:
        return self.lineage[0].find(".//Layer/Name") is not None

    @property
    def crs_codes(self) -> list[str]:
        """Those with a bounding box come first, since the imagery's own CRS is among them."""
        listed = [code for each in self.all("CRS", "SRS") for code in (each.text or "").split()]
        boxed = [each.get("CRS") or each.get("SRS") or "" for each in self.all("BoundingBox")]
        offered = {code.upper() for code in listed}
        return list(dict.fromkeys([code for code in boxed if code.upper() in offered] + listed))

    @property
    def degrees(self) -> Bounds | None:
        if (box := self.first("EX_GeographicBoundingBox", "LatLonBoundingBox")) is None:
            return None
        sides = ("westBoundLongitude", "southBoundLatitude", "eastBoundLongitude", "northBoundLatitude")
        return _bounds([text_of(box, side) for side in sides] if len(box) else _corners(box))

    def extent(self, code: str, crs_wkt: str, is_swapped: bool) -> Bounds | None:
        """Return the stated box in a CRS if it agrees with that in degrees, and otherwise the latter."""
        rough = bounds_in(self.degrees, LON_LAT, crs_wkt)
        boxed = next((layer for layer in self.lineage if layer.find("BoundingBox") is not None), Element(""))
        for box in boxed.iterfind("BoundingBox"):
            if (box.get("CRS") or box.get("SRS") or "").upper() == code.upper() and (own := _bounds(_corners(box))):
                own = (own[1], own[0], own[3], own[2]) if is_swapped else own
                if rough and (shapely.box(*own) & shapely.box(*rough)).area / shapely.box(*own).area > 0.25:
                    return own
        return rough

    @property
    def finest_m(self) -> float:
        """The smallest pixel at which it is drawn, in nominal metres."""
        if (limit := self.first("MinScaleDenominator", "ScaleHint")) is None:
            return 0
        if limit.tag == "ScaleHint":  # the diagonal of a pixel
            return float(limit.get("min") or 0) / math.sqrt(2)
        return float(limit.text or 0) * STANDARD_PIXEL_M

    @property
    def time(self) -> str | None:
        """The default of its time dimension."""
        times = (each for each in self.all("Dimension", "Extent") if each.get("name", "").lower() == "time")
        return next(filter(None, (each.get("default") for each in times)), None)


def _corners(box: Element) -> list[str]:
    return [box.get(side, "") for side in ("minx", "miny", "maxx", "maxy")]


def _bounds(texts: list[str]) -> Bounds | None:
    """Read a box, and widen it by what printing it with six digits, as many servers do, may have cut off."""
    try:
        sides = np.array(texts, float)
    except ValueError:
        return None
    if not (np.isfinite(sides).all() and sides[0] < sides[2] and sides[1] < sides[3]):
        return None
    if all(float(f"{side:g}") == side for side in sides):
        sides += np.array([-5, -5, 5, 5]) * 10 ** (np.floor(np.log10(np.maximum(np.abs(sides), 1))) - 6)
    return tuple(sides.tolist())


def _layers(parent: Element, above: tuple[Element, ...] = ()) -> Iterator[tuple[str, _Layer]]:
    for element in parent.iterfind("Layer"):
        if name := text_of(element, "Name"):
            yield name, _Layer((element, *above))
        yield from _layers(element, (element, *above))


def offer(inquiry: Inquiry, root: Element) -> Offer:
    """Offer the chosen layer of a capabilities document, drawn at the model's own pixel size."""
    address, layers = inquiry.address, dict(_layers(next(root.iter("Capability"), root)))
    names = _chosen(inquiry, layers)
    chosen = [layers[name] for name in names]
    degrees = _union([layer.degrees for layer in chosen])
    place = inquiry.area.locate(inquiry.name, degrees)
    code, crs_wkt = _crs(inquiry, chosen[0], place)
    version = root.get("version", "1.3.0")
    is_new = version >= "1.3"
    is_swapped = is_new and is_northing_first(crs_wkt)
    extent = _union([layer.extent(code, crs_wkt, is_swapped) for layer in chosen])
    formats = texts_of(root, "Capability/Request/GetMap/Format")
    media = best_format([each for each in formats if each == address.get("format")]) or best_format(formats)
    time = address.get("time") or chosen[0].time
    request = {
        "SERVICE": "WMS",
        "VERSION": version,
        "REQUEST": "GetMap",
        "LAYERS": ",".join(names),
        "STYLES": (address.get("styles") or "") if address.get("layers") == ",".join(names) else "",
        "CRS" if is_new else "SRS": code,
        "BBOX": "{south},{west},{north},{east}" if is_swapped else "{west},{south},{east},{north}",
        "WIDTH": "{side}",
        "HEIGHT": "{side}",
        "FORMAT": media or "image/jpeg",
        "TRANSPARENT": "TRUE" if "png" in (media or "") else None,
        "EXCEPTIONS": "XML" if is_new else "application/vnd.ogc.se_xml",  # never drawn into a picture
        "TIME": time,
    }
    # Not the coarsest size that serves: many servers take the nearest pixel, which would make edges ragged.
    step = inquiry.gsd_m / unit_m(crs_wkt, place)
    step = np.array([float(f"{each:.2g}") for each in step])
    finest = max(layer.finest_m for layer in chosen) / nominal_unit_m(crs_wkt)
    steps = dict.fromkeys(tuple(np.maximum(step, finest * headroom)) for headroom in _HEADROOM)
    limits_px = [int(text_of(root, f"Service/{tag}") or 0) for tag in ("MaxWidth", "MaxHeight")]
    sizes_px = [limits_px] if any(limits_px) else [limits_px, *([side] for side in _SMALLER_PX)]
    tilesets = [
        TileSet.rendered(with_query(endpoint, request, OF_A_REQUEST), crs_wkt, step, most_px, extent)
        for endpoint in _endpoints(inquiry, root)
        for most_px in sizes_px
        for step in steps
    ]
    stated = (next((text_of(each, "Title") for each in layer.all("Attribution")), "") for layer in chosen)
    credits = inquiry.credits(*stated) or inquiry.credits(
        text_of(root, "Service/ContactInformation/ContactPersonPrimary/ContactOrganization"),
        text_of(root, "Service/AccessConstraints"),
    )
    return Offer(tilesets, ",".join(names), credits, read_date(time))


def _chosen(inquiry: Inquiry, layers: dict[str, _Layer]) -> list[str]:
    asked = inquiry.layer or inquiry.address.get("layers", "layer")
    if not asked and len(leaves := [name for name, layer in layers.items() if not layer.is_group]) == 1:
        return leaves
    titles = {name: text_of(layer.lineage[0], "Title") for name, layer in layers.items()}
    is_one = not asked or asked in titles or asked in titles.values()
    return [inquiry.choose(each, titles) for each in ([asked] if is_one else str(asked).split(","))]


def _union(boxes: list[Bounds | None]) -> Bounds | None:
    return None if None in boxes else tuple(shapely.total_bounds([shapely.box(*box) for box in boxes if box]).tolist())


def _crs(inquiry: Inquiry, layer: _Layer, place: tuple[float, float]) -> tuple[str, str]:
    """Choose the user's CRS, or else the first projection that is meant for this place, or else any."""
    codes = layer.crs_codes
    wishes = [inquiry.crs_wkt and crs_name(inquiry.crs_wkt), inquiry.address.get("crs", "srs")]
    asked = [code for each in wishes for code in codes if each and code.upper() == each.upper()]
    last = [code for code in codes if code.upper() in (WEB_MERCATOR, "EPSG:4326", "CRS:84")]
    others = []
    for code in dict.fromkeys([*asked, *codes[:_CRS_TRIED], *last]):
        if (wkt := known_crs(code)) and np.isfinite(unit_m(wkt, place)).all():
            crs, use = crs_of(wkt), crs_of(wkt).area_of_use
            if {axis.direction for axis in crs.axis_info} != {"east", "north"} and code not in asked:
                continue
            is_meant = code in asked or not use or shapely.box(*use.bounds).buffer(1).contains(shapely.Point(place))
            if (crs.is_projected and is_meant) or (inquiry.crs_wkt and same_crs(inquiry.crs_wkt, wkt)):
                return code, wkt
            others.append((crs.is_projected, code, wkt))
    if not others:
        raise SourceError(f"{inquiry.name} offers no known CRS, only {', '.join(codes[:5])}. Choose another layer.")
    return min(others, key=lambda each: each[0])[1:]


def _endpoints(inquiry: Inquiry, root: Element) -> list[str]:
    """Return where to ask for maps. A server that the user did not name comes last, and gets no key."""
    address, link = inquiry.address, root.find("Capability/Request/GetMap/DCPType/HTTP/Get/OnlineResource")
    if link is None or not link.get("href"):
        return [address.url]
    stated = address.follow(link.attrib["href"])
    if address.base.lower().endswith(".xml"):  # a copy of the document, which draws nothing
        return list(dict.fromkeys([address.at_home(stated), stated]))
    return [address.url] if stated.partition("?")[0] == address.base else [address.url, stated]
