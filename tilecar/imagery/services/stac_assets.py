"""Which asset of a STAC item is the orthophoto, and what its bands are."""

import re
from typing import Any

from tilecar.imagery.resolution import by_preference
from tilecar.imagery.services.inquiry import Inquiry

Json = dict[str, Any]

_RASTER = re.compile(r"image/(tiff|jp2|vnd\.stac\.geotiff|x\.geotiff)|geotiff")
_NO_PHOTOGRAPH = {
    "thumbnail",
    "overview",
    "metadata",
    "graphic",
    "data-mask",
    "cloud",
    "elevation",
    "dem",
    "dsm",
    "dtm",
}
_COLOURS = ("red", "green", "blue", "nir")


def band_roles(asset: Json) -> tuple[str, ...] | None:
    """Return what each band is, if the asset names enough of them for a picture in colour."""
    names = _band_names(asset)
    named = [name for name in names if name != "skip"]
    is_colour = {"red", "green"} <= set(named) and {"blue", "nir"} & set(named)
    return names if is_colour and len(set(named)) == len(named) else None


def _band_names(asset: Json) -> tuple[str, ...]:
    bands = asset.get("eo:bands") or asset.get("bands") or ()
    names = (str(each.get("eo:common_name") or each.get("common_name") or each.get("name")).lower() for each in bands)
    return tuple(name if name in (*_COLOURS, "alpha") else "skip" for name in names)


def choose_asset(inquiry: Inquiry, item: Json, asked: str | None) -> str | None:
    """Choose the asset that is an orthophoto in true colour, at the best resolution."""
    assets: dict[str, Json] = item.get("assets", {})
    if asked:
        return asked if asked in assets else None
    ranks = {}
    for key, asset in assets.items():
        words = {*re.split(r"[\W_]+", key.lower()), *asset.get("roles", ())}
        is_raster = _RASTER.search(asset.get("type", "")) or re.search(r"(?i)\.(tiff?|jp2)(\?|$)", asset["href"])
        bands = _band_names(asset)
        if is_raster and not words & _NO_PHOTOGRAPH and len(bands) != 1 and key.lower() not in _COLOURS:
            is_true_colour = {"red", "green", "blue"} <= set(bands) or bool(words & {"rgb", "rgbi", "rgbir"})
            is_photograph = bool(words & {"image", "ortho", "orthophoto"})
            is_cog = "cloud-optimized" in asset.get("type", "")
            ranks[key] = "visual" in words, is_true_colour, is_photograph, "data" in words, is_cog
    best = [key for key, rank in ranks.items() if rank == max(ranks.values())]
    sizes_m = [float(assets[key].get("gsd") or assets[key].get("eo:gsd") or 0) for key in best]
    if len(best) > 1 and all(sizes_m):
        size_m = sizes_m[by_preference(sizes_m, inquiry.gsd_m)[0]]
        best = [key for key, each in zip(best, sizes_m, strict=True) if each == size_m]
    return inquiry.choose(None, {key: assets[key].get("title", "") for key in best}, "asset") if best else None
