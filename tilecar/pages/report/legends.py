"""The map's colours, and the classes that they stand for. They stay apart for readers who confuse red and green."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from tilecar.pages.report import wording
from tilecar.pages.report.content import Key

CAR = "#ff2d78"
NOT_SEEN = Key("Not seen", "#7b8494", "blank")
_NO_SPACES = Key("Spaces unknown", "#d5dae3", "faint")
_FULLNESS = ("#2b83d6", "#7fd0e6", "#ffe45e", "#ff962e", "#e01f3d")
_WARM = ("#fff3c4", "#fecc5c", "#fd8d3c", "#e33c28", "#8c002d")
FEWER, MORE = "#2b83d6", "#e01f3d"
_CHANGE = (FEWER, "#a5d3ee", "#f2f2f2", "#f9b08f", MORE)

Classes = tuple[list[Key], np.ndarray]
"""The keys, and the number of each row's."""


def _floats(values: pd.Series) -> np.ndarray:
    return values.to_numpy(float, na_value=np.nan)


def _classes(
    values: np.ndarray, breaks: Sequence[float], ramp: Sequence[str], write: Callable[[float], str]
) -> Classes:
    ends = list(map(write, breaks))
    labels = [f"Under {ends[0]}", *(f"{low} to {high}" for low, high in pairwise(ends)), f"{ends[-1]} or more"]
    keys = [Key(label, ramp[i * (len(ramp) - 1) // len(breaks)]) for i, label in enumerate(labels)]
    return [*keys, NOT_SEEN], np.where(np.isnan(values), len(keys), np.digitize(values, breaks))


def by_occupancy(occupancy: pd.Series, is_seen: pd.Series) -> Classes:
    """Class by how full each is. 85% is the usual mark of parking stress."""
    keys, key_of = _classes(_floats(occupancy), [0.25, 0.5, 0.7, 0.85], _FULLNESS, wording.percent)
    return [*keys, _NO_SPACES], np.where(is_seen & occupancy.isna(), len(keys), key_of)


def by_amount(amounts: pd.Series) -> Classes:
    """Class by round quantiles."""
    values = _floats(amounts)
    quantiles = np.quantile(values[values > 0], [0.05, 0.35, 0.65, 0.9]) if (values > 0).any() else [1]
    return _classes(values, sorted({float(f"{each:.2g}") for each in quantiles}), _WARM, lambda end: f"{end:,.6g}")


def by_change(changes: pd.Series) -> Classes:
    """Class by whether cars are fewer or more, and whether by much."""
    values = _floats(changes).round()
    sizes = np.abs(values[np.abs(values) > 0])
    large = max(3, round(float(f"{np.quantile(sizes, 0.7):.1g}"))) if len(sizes) else 3
    some = f"1 to {large - 1:,}"
    labels = [f"Down {large:,} or more", f"Down {some}", "No change", f"Up {some}", f"Up {large:,} or more"]
    key_of = np.where(np.isnan(values), len(labels), np.digitize(values, [0.5 - large, -0.5, 0.5, large - 0.5]))
    keys = [
        Key(label, colour, "faint" if label == "No change" else "solid")
        for label, colour in zip(labels, _CHANGE, strict=True)
    ]
    return [*keys, NOT_SEEN], key_of
