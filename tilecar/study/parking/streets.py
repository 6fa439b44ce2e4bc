"""The user's streets, and what their columns say of them. OpenStreetMap's tags are understood, and none is needed."""

import logging
import os
import re
from dataclasses import dataclass
from enum import IntEnum

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.files.vectors.read import read_stored, read_vector
from tilecar.files.vectors.region import Areas
from tilecar.files.vectors.source import open_layers, split_layer
from tilecar.study.parking.inputs import given_spaces, placed
from tilecar.study.parking.tags import Tags, words
from tilecar.study.zones.layer import ZoneLayer

log = logging.getLogger(__name__)

LAYOUTS = ("parallel", "diagonal", "perpendicular")
LANE_M = 3.2

_MINOR_M = 11.0
_WIDTHS_M = {
    **dict.fromkeys(("residential", "unclassified", "living_street", "road", "service", "busway"), _MINOR_M),
    **{"tertiary": 13.0, "secondary": 15.0, "primary": 17.0, "trunk": 17.0, "motorway": 17.0},
}
"""From kerb to kerb where none is tagged, as in the OpenStreetMap parking project."""
_PATHS = (
    "footway", "path", "cycleway", "steps", "pedestrian", "bridleway", "corridor", "platform", "elevator", "track",
    "construction", "proposed", "abandoned", "razed", "raceway", "bus_guideway", "bus_stop", "crossing",
)  # fmt: skip
_ACCESS_M, _CROSSING_M = 4.0, 4.0
_MOST_LANES = 8
_SHORTEST_M = 0.2
_FOOT_M = 0.3048
_EXPORTED_LAYERS = ("edges", "lines")
"""Where OSMnx and GDAL's OSM driver put the streets."""


class Role(IntEnum):
    """What a line is. Where two lie on each other, the lower number counts."""

    STREET = 0
    ACCESS = 1
    """A driveway or a car park's aisle. It has no kerbs, and interrupts that of its street."""
    CROSSING = 2
    NONE = 3
    """A tunnel, a path, a railway, or no line at all."""


@dataclass(frozen=True)
class Streets:
    """One entry for each of the user's features."""

    layer: ZoneLayer
    role: np.ndarray
    width_m: np.ndarray
    """From kerb to kerb, if it has parking on both sides."""
    lanes: np.ndarray
    """NaN where they are not tagged."""
    level: np.ndarray
    """Lines on different levels cross without a junction."""
    is_major: np.ndarray
    is_clearway: np.ndarray
    """Nobody parks on a motorway or in a roundabout."""
    parking: np.ndarray
    """1 where parking is tagged on both sides, -1 where it is tagged on neither, and otherwise 0."""
    layout: np.ndarray
    """The tagged one's place in `LAYOUTS`, or -1."""
    spaces: np.ndarray
    """On both sides together, or NaN."""

    @classmethod
    def read(cls, source: Areas, metric_wkt: str, bounds: Bounds, capacity: str | None) -> "Streets":
        """Read centrelines for a survey within `bounds`."""
        frame, name = _read(source)
        if not (shapely.get_dimensions(frame.geometry.values) == 1).any():
            raise VectorError(
                f"{name} holds no lines. Give the streets' centrelines; polygons go with --car-parks or --bays."
            )
        layer, tags = placed(frame, name, metric_wkt, bounds), Tags(frame)
        kind = tags.read(("highway", "fclass"), _kind, "")
        if not np.isin(kind, [*_WIDTHS_M, *_PATHS]).any():  # a column of that name, but not OpenStreetMap's
            kind[:] = "road"
        parking = _parking(tags)
        role = _roles(tags, kind, parking)
        role[(shapely.get_dimensions(layer.shapes) != 1) | ~(shapely.length(layer.shapes) > _SHORTEST_M)] = Role.NONE
        if not (role == Role.STREET).any():
            raise VectorError(f"{name} holds only paths, driveways or tunnels here. Give the streets as well.")
        if others := int((role != Role.STREET).sum()):
            log.info(
                "%s: %d of %d features, such as paths, driveways and tunnels, have no kerbs.", name, others, len(role)
            )
        lanes = tags.read(("lanes",), _largest, np.nan)
        lanes[(lanes < 1) | (lanes > _MOST_LANES)] = np.nan
        usual_m = pd.Series(kind).map(_WIDTHS_M).fillna(_MINOR_M).to_numpy(float)
        return cls(
            layer,
            role,
            np.choose(role, [_widths(tags, usual_m, lanes), _ACCESS_M, _CROSSING_M, 0]),
            lanes,
            np.where(tags.is_set("bridge"), 1, np.sign(tags.read(("layer",), _level, 0))),
            usual_m > _MINOR_M,
            np.isin(kind, ("motorway", "busway")) | tags.is_any("junction", "roundabout"),
            parking,
            tags.read(("parking:both:orientation", "parking:lane:both"), _layout, -1),
            given_spaces(layer, capacity),
        )


def _read(source: Areas) -> tuple[gpd.GeoDataFrame, str]:
    if isinstance(source, str | os.PathLike) and not split_layer(source)[1]:
        with open_layers(source) as layers:
            names = [name for name in layers if name in _EXPORTED_LAYERS or len(layers) == 1]
            if len(names) == 1:
                return read_stored(layers[names[0]]), layers[names[0]].file_name
    return read_vector(source)


def _kind(text: str) -> str:
    """Return the largest class of street that is named, or else the first word."""
    named = [re.sub(r"_link$|_grade\d$", "", word) for word in words(text)]
    return max(named, key=lambda word: (_WIDTHS_M.get(word, 0), word != "service"), default="")


def _largest(text: str) -> float:
    return max(
        (float(number.replace(",", ".")) for number in re.findall(r"[0-9]+(?:[.,][0-9]+)?", text)), default=np.nan
    )


def _metres(text: str) -> float:
    feet = re.match(r"([0-9]+(?:\.[0-9]+)?) ?(?:'|ft|feet)", text)
    return float(feet[1]) * _FOOT_M if feet else _largest(text)


def _level(text: str) -> int:
    return -1 if "-" in text else int(_largest(text) > 0)


def _layout(text: str) -> int:
    return next((i for i, name in enumerate(LAYOUTS) if name in text), -1)


def _parking(tags: Tags) -> np.ndarray:
    """Read only what holds for both sides, since exports reverse ways without swapping their left and right."""

    def parse(text: str) -> int:
        said = set(words(text))
        is_allowed = said & {"yes", "lane", "street_side", "on_kerb", "half_on_kerb", "shoulder", "marked", *LAYOUTS}
        return bool(is_allowed) - bool(said & {"no", "no_parking", "no_stopping", "no_standing", "fire_lane"})

    left, right = (
        tags.read((f"parking:{side}", "parking:both", f"parking:lane:{side}", "parking:lane:both"), parse, 0)
        for side in ("left", "right")
    )
    return np.where(left == right, left, 0)


def _roles(tags: Tags, kind: np.ndarray, parking: np.ndarray) -> np.ndarray:
    role = np.where(np.isin(kind, ("", *_PATHS)), Role.NONE, Role.STREET)
    is_public = tags.is_any("service", "alley") | (tags.is_set("name") & ~tags.is_set("service")) | (parking > 0)
    role[(kind == "service") & ~is_public] = Role.ACCESS
    for path in ("footway", "cycleway", "path"):
        role[(role == Role.NONE) & tags.is_any(path, "crossing")] = Role.CROSSING
    role[tags.is_set("tunnel", "building_passage")] = Role.NONE
    return role


def _widths(tags: Tags, usual_m: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    """Return what the lanes need with parking, or what is usual, and up to a lane more on each side if so tagged.

    Tagged widths are often from wall to wall, or of the traffic lanes alone, so they are not taken at their word.
    """
    tagged_m = tags.read(("width:carriageway", "width"), _metres, np.nan)
    if (tagged_m > 0).any() and np.median(tagged_m[tagged_m > 0]) > 20:  # no town's streets in metres
        tagged_m *= _FOOT_M
    needed_m = np.where(np.isnan(lanes), usual_m, _MINOR_M + (lanes - 2).clip(0) * LANE_M)
    return np.fmax(needed_m, np.minimum(tagged_m, needed_m + 2 * LANE_M))
