"""Zones, streets, kerbs, car parks or bays, as a report lists and draws them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import metric_crs
from tilecar.core.errors import VectorError
from tilecar.core.polygons import dissolve, overlay
from tilecar.files.vectors.columns import as_text
from tilecar.files.vectors.read import geometries_in, is_drawn, own_crs
from tilecar.pages.report import legends, wording
from tilecar.pages.report.content import Column, Shapes

_NAMING = ("name", r"(?!file|user|owner|layer).*(name|naam|nom|nome|nombre|navn|namn)|title|label|street|road", ".*id")
"""What the user's column of names may be called, the likeliest first."""
_PATH = re.compile(r"^(/|~|[A-Za-z]:[/\\]|\\\\)")
_NEIGHBOURHOOD_M, _MARGIN_M = 2000, 25
_ASPECT = 1.4
"""The map's usual width over its height. A narrower box would leave its sides blank."""
_WHOLE = 0.995
_NAMED = 12


@dataclass(frozen=True)
class Rows:
    """A layer's rows, those with the most cars first and the unseen last."""

    frame: gpd.GeoDataFrame
    noun: str
    names: pd.Series
    shapes: np.ndarray

    @classmethod
    def of(cls, frame: gpd.GeoDataFrame, noun: str, names: pd.Series, metric_wkt: str, file: str) -> "Rows":
        """Order and place them. Shapes that lie too far off become None."""
        frame = frame.sort_values("cars" if "cars" in frame else "cars_after", ascending=False, kind="stable")
        return cls(frame, noun, names[frame.index], geometries_in(frame, metric_wkt, file))

    def layer(
        self, title: str, classes: legends.Classes, columns: Sequence[Column], scanned: np.ndarray | None = None
    ) -> Shapes:
        """Return them for the map. Given the `scanned` polygons, a line loses its colour where it leaves those."""
        (keys, key_of), shapes, share = classes, self.shapes, self.frame.observed_share
        if scanned is not None:
            partly = np.flatnonzero(share.between(0, _WHOLE, "neither") & (shapely.get_dimensions(shapes) == 1))
            seen, beyond = (overlay(shapes[partly], dissolve(scanned), keep_inside=way) for way in (True, False))
            shapes = np.append(shapes, beyond)
            shapes[partly] = seen
            key_of = np.append(key_of, np.full(len(beyond), keys.index(legends.NOT_SEEN)))
        return Shapes(title, shapes, keys, key_of, self.columns(columns))

    def columns(self, figures: Sequence[Column]) -> list[Column]:
        """Put their names before some columns, and after those how much was seen."""
        names = Column(self.noun.capitalize(), self.names, wording.short, "text")
        return [names, *figures, Column("Seen", self.frame.observed_share, wording.percent)]

    @property
    def unseen(self) -> list[str]:
        """Sentences on those that were not seen, or only in part."""
        share, among = self.frame.observed_share.fillna(0), wording.some(len(self.frame), self.noun)
        if len(share) == 1:
            return [f"Of the {self.noun}, {wording.percent(share.iloc[0])} was seen."] * int(share.iloc[0] < _WHOLE)
        sentences = []
        if hidden := int((share == 0).sum()):
            names = f" ({'; '.join(map(wording.short, self.names[share == 0]))})" if hidden <= _NAMED else ""
            sentences.append(f"Not seen at all, and never counted as empty: {hidden:,} of the {among}{names}.")
        if partly := int(share.between(0, _WHOLE, "neither").sum()):
            sentences.append(f"Seen in part, with figures for that part only: {partly:,} of the {among}.")
        return sentences


def split(frame: gpd.GeoDataFrame, first_figure: str) -> tuple[pd.DataFrame, gpd.GeoDataFrame]:
    """Part the user's columns from the figures after them. Theirs may be called like figures that this result lacks."""
    first = frame.columns.get_loc(first_figure)
    return frame.iloc[:, :first], frame.iloc[:, first:]


def shown(frame: gpd.GeoDataFrame) -> np.ndarray:
    """Tell which rows the map should open on: those that were seen."""
    return (frame.observed_share > 0).to_numpy(bool)


def metres_around(frame: gpd.GeoDataFrame, file: str) -> str:
    """Return a CRS in true metres around some shapes."""
    if not is_drawn(frame.geometry.values).any():
        raise VectorError(f"{file} has nothing that was seen, so it has no figure. Make it again on scanned ground.")
    west, south, east, north = frame.total_bounds
    return metric_crs(own_crs(frame, file), (west + east) / 2, (south + north) / 2)


def around(shapes: np.ndarray) -> np.ndarray:
    """Return a few boxes that hold the shapes, with the ground between those that lie close together."""
    if (bounds := pd.DataFrame(shapely.bounds(shapes)).dropna()).empty:
        return np.empty(0, object)
    groups = bounds.groupby([(bounds[axis] - bounds[axis].min()) // _NEIGHBOURHOOD_M for axis in (0, 1)])
    low, high = groups.min().to_numpy()[:, :2] - _MARGIN_M, groups.max().to_numpy()[:, 2:] + _MARGIN_M
    wider = ((high - low) @ (-1, _ASPECT) / 2).clip(0)[:, None] * (1, 0)
    low, high = low - wider, high + wider
    return shapely.get_parts(shapely.union_all(shapely.box(*low.T, *high.T)))


def names_of(own: pd.DataFrame, noun: str, column: str | None = None) -> pd.Series:
    """Return a name for each row, from the user's `own` columns. No other of those reaches the client."""
    noun = noun.capitalize()
    numbered = f"{noun} " + pd.Series(np.arange(len(own)) + 1, own.index).astype("string")
    if (found := column if column in own else _naming(own)) is None:
        return numbered
    cells = own[found].convert_dtypes()
    names = as_text(cells).str.strip().replace("", pd.NA)
    return (f"{noun} " + names if pd.api.types.is_numeric_dtype(cells) else names).fillna(numbered)


def _naming(own: pd.DataFrame) -> str | None:
    """Find the column of names: by what it is called, or else as the first text that tells most rows apart."""
    some = {name: cells.dropna().head(1000) for name, cells in own.items() if cells.notna().any()}
    some = {name: cells for name, cells in some.items() if not as_text(cells).str.match(_PATH).any()}
    by_name = [[name for name in some if re.fullmatch(words, name.strip(), re.IGNORECASE)] for words in _NAMING]
    texts = [name for name, cells in some.items() if pd.api.types.is_string_dtype(cells) and cells.is_unique]
    return next(iter([*by_name[0], *by_name[1], *texts, *by_name[2]]), None)
