"""Tells whether a scan shows the flight that a sample was checked on. The imagery need not be at hand.

Names and paths prove nothing, but cars do: between flights they come and go. So a sample records what its scan had
found in each plot, and another scan is set against that and against the checked cars.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.polygons import touched
from tilecar.files import container
from tilecar.files.labels import Labels
from tilecar.files.scan import Scan
from tilecar.files.vectors.read import FilePath, geometries_in, read_layer
from tilecar.study.accuracy.matching import near_ignored
from tilecar.study.accuracy.training_ground import from_degrees, in_degrees
from tilecar.study.detections import Detections, is_near, lowest_score_of

_BY_CHANCE = 2
"""So many cars may differ in any case."""
_TURNOVER = 0.1
"""The share of the surest cars that may differ between two scans of one flight."""
_NEW_IN_ANY_CASE, _GONE_IN_ANY_CASE = 0.25, 0.9
"""Shares of the surest cars that no change of model explains."""
_SURE_BUT_FALSE = 0.25
"""How many more may seem new where a sample no longer holds the false cars that the user has deleted."""


@dataclass(frozen=True)
class _Drawn:
    """What the scan from which a sample was drawn had found in its plots."""

    xy: np.ndarray
    score: np.ndarray
    model: str | None
    has_false_cars: bool
    """Whether the cars that the user has deleted are among them."""


def flight_columns(plots: np.ndarray, found: Detections, model: str | None, metric_wkt: str) -> dict[str, Any]:
    """Return the columns in which plots record the model, and the longitude, latitude and score of what it found."""

    def listed(cars: Detections) -> list[str]:
        points = shapely.points(cars.xy)
        index, rows = (
            shapely.STRtree(points),
            np.column_stack([np.reshape(in_degrees(points, metric_wkt), (-1, 2)), cars.score.round(4)]),
        )
        return [json.dumps(rows[index.query(plot, "intersects")].tolist(), separators=(",", ":")) for plot in plots]

    return {"model": model or "", "detected": listed(found[found.is_car]), "doubtful": listed(found[~found.is_car])}


def doubtful_in(areas: pd.DataFrame, crs_wkt: str) -> list[np.ndarray]:
    """Return for each row of a sample's `areas` the x, y and score of its doubtful detections, if it records any."""
    return [unlisted([text], crs_wkt) for text in areas.reindex(columns=["doubtful"])["doubtful"]]


def unlisted(cells: Iterable[object], crs_wkt: str) -> np.ndarray:
    """Return the x, y and score of all that some cells of `flight_columns` list."""
    cars = np.array([car for text in cells if isinstance(text, str) for car in json.loads(text)], float).reshape(-1, 3)
    return np.column_stack([shapely.get_coordinates(from_degrees(cars[:, :2].tolist(), crs_wkt)), cars[:, 2]])


def check_flight(scan: Scan, found: Detections, labels: Labels, path: FilePath, metric_wkt: str) -> None:
    """Refuse a sample whose cars are not those of the scan.

    Only the surer half of each side's cars is asked, since the rest may differ with the model and its threshold.
    """
    true, scanned = shapely.get_coordinates(shapely.centroid(labels.cars)), scan.ground("scanned", metric_wkt)
    drawn = _recorded(labels, metric_wkt) or _filled_in(Path(path).expanduser(), true, metric_wkt)
    is_same_model = drawn.model is not None and drawn.model == scan.metadata.model

    def surest(xy: np.ndarray, score: np.ndarray, least: float) -> np.ndarray:
        """Pick those on the checked ground of this scan. Under one model, the other side must reach their score."""
        points = shapely.points(xy)
        is_asked = touched(points, labels.areas)
        is_asked[is_asked] = touched(points[is_asked], scanned) & ~near_ignored(points[is_asked], labels.ignored)
        middle = np.median(score[is_asked]) if is_asked.any() else 0
        return xy[is_asked & (score >= max(middle, least * is_same_model))]

    is_confirmed, cars = is_near(drawn.xy, true), found[found.is_car]
    theirs = surest(drawn.xy[is_confirmed], drawn.score[is_confirmed], lowest_score_of(scan))
    ours = surest(cars.xy, cars.score, drawn.score.min() if len(drawn.score) else 0)
    gone, new = int((~is_near(theirs, found.xy)).sum()), int((~is_near(ours, np.vstack([true, drawn.xy]))).sum())

    gone_share, new_share = (n / len(of) if n > _BY_CHANCE else 0 for n, of in ((gone, theirs), (new, ours)))
    if _is_other_flight(gone_share, new_share, is_same_model=is_same_model, has_false_cars=drawn.has_false_cars):
        raise VectorError(
            f"{path} was checked on other imagery than {scan.name} shows: the scan lacks {gone} of the sample's "
            f"{len(theirs)} surest cars, and the sample lacks {new} of the scan's {len(ours)}. "
            "Give a sample of this flight, or draw one with tilecar sample."
        )


def _is_other_flight(gone: float, new: float, *, is_same_model: bool, has_false_cars: bool) -> bool:
    """Judge by the shares of the surest cars that have gone, and that are new.

    One model finds the same cars every time. Another may well find fewer, or more, but hardly both among the surest.
    """
    surely_new = new if has_false_cars else new - _SURE_BUT_FALSE
    if is_same_model:
        return max(gone, surely_new) > _TURNOVER
    return min(gone, new) > _TURNOVER or gone > _GONE_IN_ANY_CASE or surely_new > _NEW_IN_ANY_CASE


def _recorded(labels: Labels, metric_wkt: str) -> _Drawn | None:
    """Read the optional columns of `flight_columns`, if all the areas have them."""
    assert labels.table is not None
    columns = labels.table.reindex(columns=["model", "detected"])
    if columns.empty or columns["detected"].isna().any():
        return None
    try:
        cars = unlisted(columns["detected"], metric_wkt)
    except (ValueError, TypeError):
        return None
    models = columns["model"].fillna("").unique()
    return _Drawn(cars[:, :2], cars[:, 2], (models[0] or None) if len(models) == 1 else None, has_false_cars=True)


def _filled_in(path: Path, true: np.ndarray, metric_wkt: str) -> _Drawn:
    """Take the cars that were filled in and kept, which have a score. Failing those, take all the checked cars."""
    if model := container.items(path).get("model"):
        cars = read_layer(path, "cars")
        if "score" in cars and len(cars := cars[cars["score"].notna()]):
            xy = shapely.get_coordinates(shapely.centroid(geometries_in(cars, metric_wkt, path)))
            return _Drawn(xy, cars["score"].to_numpy(float), model, has_false_cars=False)
    return _Drawn(true, np.ones(len(true)), None, has_false_cars=False)
