"""The report's pictures: a reduced copy of the imagery for the map, and close-ups of some detections."""

import base64
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np
import shapely

from tilecar.core.crs import reproject, transformer
from tilecar.core.errors import SourceError
from tilecar.core.grid import corners
from tilecar.core.polygons import squares
from tilecar.files.scan import Centres
from tilecar.imagery.options import Source
from tilecar.imagery.prepare import Imagery
from tilecar.pages.report.content import Content
from tilecar.pages.report.packing import Plane
from tilecar.pipeline.limits import native_limits
from tilecar.study.scanned_imagery import cut, reopen_imagery

log = logging.getLogger(__name__)

SURE = 0.9
"""The least score of a car that is shown as sure."""
_FINEST_M = 0.2
_TILE_PX, _MOST_TILES, _OVERLAP_PX = 512, 96, 2
_PAPER = (236, 239, 243)
"""The colour of the map where it has no imagery, as in `report.css`."""
_SATURATION = 0.7
"""Of the imagery, so that the colours on it stand out."""
_CLOSE_UPS, _CLOSE_UP_M, _CLOSE_UP_PIXEL_M = 16, 4.5, 0.1
_SLOW_KM2 = 10
_THREADS, _CACHE_BYTES = 8, 128 << 20


@dataclass(frozen=True)
class Tile:
    """A piece of the imagery."""

    uri: str
    corners: list[float]
    """x and y on the map of its top-left, top-right and bottom-left corners."""


@dataclass(frozen=True)
class CloseUp:
    """A detection in the middle of its picture."""

    uri: str
    score: float


@dataclass(frozen=True)
class Pictures:
    """All that the page takes from the imagery."""

    tiles: list[Tile] = field(default_factory=list)
    sure: list[CloseUp] = field(default_factory=list)
    doubtful: list[CloseUp] = field(default_factory=list)


def take_pictures(content: Content, plane: Plane, source: Source | None, name: str, most_bytes: int) -> Pictures:
    """Read the imagery of the last flight. The tiles take up to `most_bytes` as text."""
    reopen = partial(reopen_imagery, content.flights[-1].scanned, source, content.ground, content.metric_wkt, name)
    gsd_m, cells = _layout(content.ground)
    with native_limits(_CACHE_BYTES), reopen(gsd_m) as imagery:
        if shapely.area(content.ground).sum() > _SLOW_KM2 * 1e6:
            log.info("Reducing the imagery. Files without overviews have to be read whole; --no-imagery skips that.")
        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
            try:
                pieces = list(filter(None, pool.map(partial(_piece, imagery, content.metric_wkt, plane), cells)))
            except BaseException:
                imagery.mosaic.reader.stop()
                raise
    if not pieces:
        raise SourceError(f"None of the imagery of {name} could be read. Say where it is with --source.")
    shrink = 1.0
    while sum(map(len, uris := [_jpeg(pixels, 70, shrink) for pixels, _ in pieces])) > most_bytes:
        shrink *= 0.8
    tiles = [Tile(uri, placed) for uri, (_, placed) in zip(uris, pieces, strict=True)]
    if content.cars is None:
        return Pictures(tiles)
    with reopen(_CLOSE_UP_PIXEL_M) as imagery:
        sure = _close_ups(imagery, content.cars, SURE, content.metric_wkt)
        return Pictures(tiles, sure, _close_ups(imagery, content.doubtful, 0, content.metric_wkt))


def _layout(ground: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the finest pixel size at which few enough tiles cover the ground, and those tiles."""
    extent = shapely.box(*shapely.total_bounds(ground))
    gsd_m = _FINEST_M * np.ceil(np.sqrt(shapely.area(ground).sum() / _MOST_TILES) / _TILE_PX / _FINEST_M * 2) / 2
    gsd_m = max(gsd_m, _FINEST_M)
    while len(cells := squares(ground, gsd_m * _TILE_PX)) > _MOST_TILES:
        gsd_m *= 1.2
    return float(gsd_m), shapely.intersection(cells, extent)


def _piece(imagery: Imagery, wkt: str, plane: Plane, cell: shapely.Geometry) -> tuple[np.ndarray, list[float]] | None:
    """Return a tile's pixels and corners, if it shows anything."""
    bounds = tuple(shapely.bounds(reproject(cell, wkt, imagery.catalog.crs_wkt)))
    geobox = imagery.grid(_OVERLAP_PX).geobox(bounds)
    # Collars are told by their width in metres. At its true size, one dark pixel of an overview would pass for one.
    image = imagery.mosaic.read(replace(geobox, gsd_m=_FINEST_M)).image
    if not image.mask.any():
        return None
    inner = cv2.erode(image.mask.astype(np.uint8), np.ones((3, 3), np.uint8))  # or its edge would be black
    is_shown = cv2.resize(inner, (geobox.width, geobox.height), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(cv2.cvtColor(image.pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    muted = cv2.addWeighted(image.pixels, _SATURATION, grey, 1 - _SATURATION, 0)
    pixels = np.where(is_shown[..., None], muted, np.array(_PAPER, np.uint8))
    xy = corners(geobox.transform, geobox.height, geobox.width)[[0, 1, 3]]
    placed = plane.place(np.column_stack(transformer(geobox.crs_wkt, wkt).transform(*xy.T)))
    return pixels, placed.round(2).ravel().tolist()


def _close_ups(imagery: Imagery, found: Centres | None, least_score: float, wkt: str) -> list[CloseUp]:
    """Return a random few of the detections that score at least so much, the best first."""
    if found is None:
        return []
    among = np.flatnonzero(found.score >= least_score)
    picks = np.random.default_rng(0).choice(among, min(_CLOSE_UPS, len(among)), replace=False)
    close_ups = []
    for pick in picks[np.argsort(-found.score[picks], kind="stable")]:
        x, y = transformer(wkt, imagery.catalog.crs_wkt).transform(*found.xy[pick])
        try:
            image, _ = cut(imagery, (x, y, x, y), _CLOSE_UP_M)
        except SourceError:
            continue
        if image.mask.any():
            close_ups.append(CloseUp(_jpeg(image.pixels, 88), float(found.score[pick])))
    return close_ups


def _jpeg(pixels: np.ndarray, quality: int, shrink: float = 1) -> str:
    size = [max(1, round(side * shrink)) for side in pixels.shape[1::-1]]
    pixels = cv2.cvtColor(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
