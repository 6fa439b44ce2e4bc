"""What GDAL would do to GeoJSON without a word: drop misspelt features, lose ids, and follow links."""

import json
import re
from typing import Any

_LINK_TYPE = re.compile(rb'"type"\s*:\s*"(?:link|url)', re.IGNORECASE)


def refuse_linked_crs(document: bytes) -> None:
    """Raise ValueError if the CRS is an address, which GDAL would fetch on opening the file."""
    if _LINK_TYPE.search(document):  # which is rare, so that a large file need not be parsed
        crs = _member(json.loads(document, strict=False), "crs")
        if str(_member(crs, "type")).lower().startswith(("link", "url")):
            raise ValueError("its CRS is only a link to another place")


def mended(document: bytes) -> bytes:
    """Return GeoJSON in which every member of `features` is a Feature, with its id among its properties."""
    collection = json.loads(document, strict=False)
    features = _member(collection, "features")
    if not isinstance(features, list):  # a lone feature or geometry
        return document
    plain = [_plain(feature, number) for number, feature in enumerate(features, 1)]
    has_own_id = any(name.lower() == "id" for feature in plain for name in feature["properties"])
    id_column = "feature_id" if has_own_id else "id"
    ids = [_member(feature, "id") for feature in features]
    if any(key is not None and key != _member(each["properties"], "id") for key, each in zip(ids, plain, strict=True)):
        for key, feature in zip(ids, plain, strict=True):
            feature["properties"] = {id_column: key, **feature["properties"]}
    crs = _member(collection, "crs")
    return json.dumps({"type": "FeatureCollection", **({"crs": crs} if crs else {}), "features": plain}).encode()


def _member(holder: object, name: str) -> Any:
    """Look up a member whatever its case, as GDAL does."""
    items = holder.items() if isinstance(holder, dict) else ()
    return next((value for key, value in items if key.lower() == name), None)


def _plain(feature: object, number: int) -> dict[str, Any]:
    if not isinstance(feature, dict):
        raise ValueError(f"feature {number} is not a JSON object")
    is_bare_shape = _member(feature, "coordinates") is not None
    properties = _member(feature, "properties")
    return {
        "type": "Feature",
        "properties": properties if isinstance(properties, dict) else {},
        "geometry": feature if is_bare_shape else _member(feature, "geometry"),
    }
