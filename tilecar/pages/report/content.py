"""What a report says, whichever kind of result it is about. Shapes are in metres."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from tilecar.files.metadata import ScanMetadata
from tilecar.files.scan import Centres

UNKNOWN = "–"


@dataclass(frozen=True)
class Figure:
    """A number for the top of the page."""

    value: str
    label: str
    note: str = ""

    @property
    def words(self) -> str:
        """The label, whose first word is in the singular after a 1."""
        return re.sub(r"^(car|zone|space|bay|place)s\b", r"\1", self.label) if self.value == "1" else self.label


@dataclass(frozen=True)
class Column:
    """Values, and how to write one. The page sorts all but text by the first number in what is written."""

    heading: str
    values: pd.Series | pd.DataFrame
    write: Callable[..., str]
    """Takes a value from each column of `values`, unless the first is missing."""
    kind: Literal["text", "number", "share", "interval"] = "number"

    def texts(self, rows: int) -> list[str]:
        """Return the first cells."""
        values = pd.DataFrame(self.values.iloc[:rows])
        cells = zip(values.iloc[:, 0].isna().tolist(), *(each.tolist() for _, each in values.items()), strict=True)
        return [UNKNOWN if is_missing else self.write(*row) for is_missing, *row in cells]


@dataclass(frozen=True)
class Key:
    """One entry of the map's legend."""

    label: str
    colour: str
    style: Literal["solid", "faint", "blank", "outline"] = "solid"
    """Blank is hatched or dashed, so that what was not seen never looks like a low figure."""


@dataclass(frozen=True)
class Dots:
    """Cars on the map."""

    title: str
    groups: dict[Key, np.ndarray]
    """Places (n, 2) by their key."""
    is_detail: bool = False
    """Whether they appear only from close by, since from afar they would hide the shapes that they count in."""


@dataclass(frozen=True)
class Shapes:
    """Areas, lines or points on the map."""

    title: str
    shapes: np.ndarray
    keys: Sequence[Key]
    key_of: np.ndarray
    details: Sequence[Column] = ()
    """What a click on each shows. The first is its name."""


@dataclass(frozen=True)
class Table:
    """Rows that lead to the map. They come with the most important first, since a very long table is cut."""

    title: str
    notes: list[str]
    columns: Sequence[Column]
    layer: Shapes
    row_of: np.ndarray | None = None
    """The row of each of the layer's shapes, unless each has its own."""

    def rows(self, most: int) -> list[tuple[str, ...]]:
        """Return the cells of the first rows."""
        return list(zip(*(column.texts(most) for column in self.columns), strict=True))


@dataclass(frozen=True)
class Flight:
    """A scan that the result rests on."""

    scanned: ScanMetadata
    label: str = ""
    """Which one, if there are two."""


@dataclass(frozen=True, kw_only=True)
class Content:
    """All of a report but its pictures."""

    title: str
    answer: Figure
    basis: str
    """What the answer rests on, in a sentence or two."""
    figures: list[Figure]
    places: dict[Key, int] = field(default_factory=dict)
    """Where the detected cars stood."""
    flights: list[Flight]
    """The last one's imagery is shown."""
    metric_wkt: str
    ground: np.ndarray
    """Polygons over all that the map has to show."""
    layers: list[Dots | Shapes]
    """From the bottom up."""
    tables: list[Table] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    """Sentences on what this result could not see."""
    coverage: dict[str, float] = field(default_factory=dict)
    """km² by status."""
    failures: list[str] = field(default_factory=list)
    is_corrected: bool = False
    method: list[tuple[str, str]] = field(default_factory=list)
    """Headed paragraphs on the steps that follow the scan."""
    cars: Centres | None = None
    doubtful: Centres | None = None
