"""OpenStreetMap's tags, in whichever form an export has left them."""

import re
from collections.abc import Callable

import geopandas as gpd
import numpy as np
import pandas as pd

from tilecar.files.vectors.columns import as_text
from tilecar.study.parking.inputs import find_column

_NO = ("", "no", "f", "false", "0", "0.0", "n")


class Tags:
    """Reads tags from columns, or from the `other_tags` in which GDAL's OSM driver gathers most of them."""

    def __init__(self, frame: gpd.GeoDataFrame) -> None:
        self.frame = frame

    def _text(self, key: str) -> pd.Series:
        if column := find_column(self.frame, (key, key.replace(":", "_"))):
            return as_text(self.frame[column])
        if column := find_column(self.frame, ("other_tags",)):
            return as_text(self.frame[column]).str.extract(f'"{key}"=>"([^"]*)"')[0]
        return pd.Series(pd.NA, self.frame.index, "string")

    def read(self, keys: tuple[str, ...], parse: Callable[[str], object], missing: object) -> np.ndarray:
        """Parse each distinct value once, from the first of `keys` that a feature has."""
        text = self._text(keys[0])
        for key in keys[1:]:
            text = text.fillna(self._text(key))
        index, values = pd.factorize(text)
        parsed = [*(parse(value.strip().lower()) for value in values), missing]
        return np.array(parsed, object if isinstance(missing, str) else type(missing))[index]

    def is_any(self, key: str, *wanted: str) -> np.ndarray:
        """Tell where a tag has one of these values."""
        return self.read((key,), lambda text: not set(words(text)).isdisjoint(wanted), False)

    def is_set(self, key: str, *but: str) -> np.ndarray:
        """Tell where a tag says anything but no."""
        return self.read((key,), lambda text: text not in _NO and bool(set(words(text)) - {*_NO, *but}), False)


def words(text: str) -> list[str]:
    """Return the values in a cell, which OSMnx fills with a list where it has joined ways."""
    return [word for word in re.findall(r"\w+", text) if word not in ("nan", "none", "null")]
