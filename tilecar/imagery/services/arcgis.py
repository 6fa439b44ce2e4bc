"""ArcGIS REST map and image services: from their cache of tiles, or else drawn on request."""

import json
import re
from typing import Any

from tilecar.core.crs import crs_of, nominal_unit_m
from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds
from tilecar.imagery.resolution import by_preference
from tilecar.imagery.services.address import join_query, split_query, with_query
from tilecar.imagery.services.area import bounds_in
from tilecar.imagery.services.inquiry import WEB_MERCATOR, Inquiry, known_crs
from tilecar.imagery.services.tileset import LON_LAT, Offer, TileSet, ranked, unit_m

PATH = re.compile(r"(.*/(MapServer|ImageServer))(?:/(\d+|export|exportImage|tile/.*))?/?")
_OF_A_REQUEST = ("f", "bbox", "bboxsr", "imagesr", "size", "dpi", "format", "transparent", "layers", "callback")
_OF_A_DRAWING = ("renderingrule", "mosaicrule", "bandids", "time", "layerdefs")
_SCREEN_PIXEL_M = 0.0254 / 96


def offer(inquiry: Inquiry) -> Offer:
    """Offer the service at an address that matches `PATH`."""
    address, found = inquiry.address, PATH.fullmatch(inquiry.address.base)
    assert found
    root, is_map, rest = found[1], found[2] == "MapServer", found[3] or ""
    query = split_query(with_query(address.url, {}, _OF_A_REQUEST))[1]
    service = inquiry.json(with_query(join_query(root, query), {"f": "json"}, _OF_A_DRAWING))
    box = service.get("fullExtent") or service.get("extent") or {}
    reference = (
        service.get("spatialReference") or box.get("spatialReference") or service["tileInfo"]["spatialReference"]
    )
    crs_wkt = _crs(inquiry, reference)
    box_wkt = _crs(inquiry, box.get("spatialReference") or reference)
    sides: list[Any] = [box.get(side) for side in ("xmin", "ymin", "xmax", "ymax")]
    extent: Bounds | None = tuple(sides) if all(isinstance(side, int | float) for side in sides) else None
    place = inquiry.area.locate(inquiry.name, bounds_in(extent, box_wkt, LON_LAT))

    layers = {str(each["id"]): each for each in service.get("layers") or ()}
    tops = [each for each in layers.values() if each.get("parentLayerId", -1) == -1]
    shown = _shown(inquiry, layers, rest) if is_map and layers else []
    tilesets = []
    is_default_view = not any(map(address.get, _OF_A_DRAWING)) and (not shown or len(tops) == 1)
    is_tiles_only = "tilesonly" in service.get("capabilities", "").lower()
    if service.get("tileInfo") and service.get("singleFusedMapCache", True) and (is_default_view or is_tiles_only):
        # Without blankTile=false, a missing tile may be a picture that says "Map data not yet available".
        template = with_query(join_query(f"{root}/tile/{{z}}/{{row}}/{{col}}", query), {"blankTile": "false"})
        tilesets = ranked(_cached(inquiry, service, template, extent, box_wkt), place, inquiry.gsd_m)
    if not is_tiles_only:
        native_m = float(service.get("pixelSizeX") or 0) * unit_m(crs_wkt, place).max()
        if not crs_of(crs_wkt).is_projected:  # the server would make pixels square in degrees
            reference, crs_wkt = {"wkid": 3857}, crs_of(WEB_MERCATOR).to_wkt()
        scale = max([service.get("maxScale") or 0, *(layers[each].get("maxScale") or 0 for each in shown)]) * is_map
        step = float(f"{max(inquiry.gsd_m, native_m) / unit_m(crs_wkt, place).max():.2g}")
        step = max(step, 1.01 * scale * _SCREEN_PIXEL_M / nominal_unit_m(crs_wkt))
        template = _export(
            join_query(f"{root}/{'export' if is_map else 'exportImage'}", query), reference, shown, is_map
        )
        most_px = service.get("maxImageWidth"), service.get("maxImageHeight")
        drawn = TileSet.rendered(template, crs_wkt, (step, step), most_px, bounds_in(extent, box_wkt, crs_wkt))
        # A cache is lighter for the server, so it loses only if it is too coarse and drawing is much finer.
        sizes_m = [each.pixel_m(place) for each in (*tilesets[:1], drawn)]
        is_better = by_preference(sizes_m, inquiry.gsd_m)[0] == 1 and sizes_m[1] * 1.5 < sizes_m[0]
        tilesets = [drawn, *tilesets] if is_better else [*tilesets, drawn]
    notes = []
    if not shown and len(tops) > 1 and not service.get("singleFusedMapCache"):
        names = ", ".join(f"{each['id']} ({each.get('name')})" for each in tops[:20])
        notes.append(address.scrub(f"its default view is scanned. To choose a layer, give --layer: {names}"))
    return Offer(tilesets, ",".join(shown) or None, inquiry.credits(service.get("copyrightText")), notes=tuple(notes))


def _crs(inquiry: Inquiry, reference: dict[str, Any]) -> str:
    found = (known_crs(reference[key]) for key in ("latestWkid", "wkid", "wkt") if reference.get(key))
    if crs_wkt := next(filter(None, found), inquiry.crs_wkt):
        return crs_wkt
    raise SourceError(f"{inquiry.name} is in an unknown CRS. Give it with --crs, as in --crs EPSG:25832.")


def _shown(inquiry: Inquiry, layers: dict[str, Any], rest: str) -> list[str]:
    """Return the numbers of the layers that the user chose."""
    titles = {number: str(each.get("name", "")) for number, each in layers.items()}
    if inquiry.layer in titles.values():
        return [inquiry.choose(inquiry.layer, titles)]
    copied = re.fullmatch(r"show:([\d,]+)", inquiry.address.get("layers") or "")
    asked = inquiry.layer or (rest if rest.isdigit() else copied and copied[1])
    return [inquiry.choose(each, titles) for each in asked.split(",")] if asked else []


def _cached(
    inquiry: Inquiry, service: dict[str, Any], template: str, extent: Bounds | None, extent_wkt: str
) -> list[TileSet]:
    """Return the levels of the tiling scheme that were built."""
    scheme = service["tileInfo"]
    if scheme.get("format", "").upper().startswith(("LERC", "PBF")):
        return []
    crs_wkt = _crs(inquiry, scheme.get("spatialReference") or service["spatialReference"])
    origin, size_px = (scheme["origin"]["x"], scheme["origin"]["y"]), (scheme["cols"], scheme["rows"])
    extent, finest_scale = bounds_in(extent, extent_wkt, crs_wkt), 0.99 * (service.get("maxScale") or 0)
    return [
        TileSet(
            template.replace("{z}", str(z)), crs_wkt, origin, (lod["resolution"],) * 2, size_px, extent, f"level {z}"
        )
        for lod in scheme["lods"]
        if service.get("minLOD", 0) <= (z := lod["level"]) <= service.get("maxLOD", z)
        if lod.get("scale", finest_scale) >= finest_scale
    ]


def _export(url: str, reference: dict[str, Any], shown: list[str], is_map: bool) -> str:
    crs = reference.get("wkid") or reference.get("latestWkid") or json.dumps(reference)
    request = {"bbox": "{west},{south},{east},{north}", "bboxSR": crs, "imageSR": crs, "size": "{side},{side}"}
    if is_map:
        request |= {"format": "jpg", "dpi": 96, "layers": f"show:{','.join(shown)}" if shown else None}
    else:
        request |= {"format": "jpgpng", "compressionQuality": 90, "interpolation": "RSP_BilinearInterpolation"}
    return with_query(url, request | {"f": "image"})
