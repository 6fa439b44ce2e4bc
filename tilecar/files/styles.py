"""How each layer looks in QGIS."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd

from tilecar.files.qml import CLEAR, Colour, Rule, at_centre, dot, fill, stroke, style

_WARM = [
    (255, 245, 200, 190),
    (254, 204, 92, 190),
    (253, 141, 60, 190),
    (227, 60, 40, 190),
    (140, 0, 45, 190),
]
_DIVERGING = [
    (33, 102, 172, 220),
    (146, 197, 222, 200),
    (240, 240, 240, 150),
    (244, 165, 130, 200),
    (178, 24, 43, 220),
]
_GREY = (110, 110, 110, 255)
_EDGE = (90, 90, 90, 110)
_NO_CAPACITY = (150, 170, 200, 190)
_INK = (30, 30, 30, 255)
_STREET, _DISTRICT = 4000, 25_000
"""Scale denominators. Past the first a car is smaller than a millimetre."""


def cars() -> str:
    """Outlines in a street, dots over a district, and faint dots that add up to a density over a city."""
    return style(_car_rules("Car", (255, 45, 120)))


def _car_rules(label: str, colour: tuple[int, int, int], where: str = "") -> list[Rule]:
    return [
        Rule(label, fill((*colour, 40), (*colour, 255), 0.4), where, (0, _STREET)),
        Rule(f"{label} (district)", at_centre(dot((*colour, 220), 0.9)), where, (_STREET + 1, _DISTRICT)),
        Rule(f"{label} (city)", at_centre(dot((*colour, 70), 0.6)), where, (_DISTRICT + 1, 0)),
    ]


def placed_cars() -> str:
    """A colour for each place. From afar they give way to the kerbs and car parks that they count in."""
    looks = {
        "kerbside": ("Kerbside", (0, 200, 255)),
        "traffic": ("In traffic", (255, 60, 200)),
        "car_park": ("In a car park", (205, 195, 255)),
        "other": ("Other", (110, 220, 90)),
    }
    return style([_car_rules(*look, f"place = '{place}'")[0] for place, look in looks.items()])


def doubtful() -> str:
    """Dashed outlines, shown only where single cars can be judged."""
    return style([Rule("Doubtful", fill(CLEAR, (255, 200, 0, 255), line="dash"), scales=(0, _STREET))])


def coverage() -> str:
    """Scanned ground is clear, and all other ground is marked."""
    red, blue = (220, 30, 30, 255), (70, 110, 200, 255)
    return style(
        [
            Rule("Scanned", fill(CLEAR, (30, 160, 90, 255)), "status = 'scanned'"),
            Rule("No data", fill(_GREY, _GREY, 0.2, hatch="b_diagonal"), "status = 'nodata'"),
            Rule("Excluded", fill(blue, blue, 0.2, hatch="f_diagonal"), "status = 'excluded'"),
            Rule("Failed", fill(red, red, 0.6, hatch="diagonal_x"), "status = 'failed'"),
        ]
    )


def labelled_cars(*, as_points: bool) -> str:
    """Marks that leave the car visible, with a tick box for `ignore`."""
    looks = {
        "Car": ((0, 230, 255, 255), 'NOT coalesce("ignore", false)'),
        "Ignored": ((170, 170, 170, 255), '"ignore"'),
    }
    rules = [
        Rule(label, dot(colour, 2, _INK) if as_points else fill(CLEAR, colour, 0.4), where)
        for label, (colour, where) in looks.items()
    ]
    return style(rules, checkboxes=["ignore"])


def plots() -> str:
    """Orange until ticked as checked, then green."""
    rules = [
        Rule("To check", fill(CLEAR, (255, 140, 0, 255), 0.9), 'NOT coalesce("checked", false)'),
        Rule("Checked", fill(CLEAR, (40, 200, 90, 255), 0.6), '"checked"'),
    ]
    return style(rules, checkboxes=["checked"])


def matches() -> str:
    """Errors stand out from hits."""
    looks = {
        "hit": ((40, 200, 90, 255), 1.6),
        "miss": ((40, 120, 255, 255), 3),
        "false alarm": ((230, 40, 40, 255), 3),
    }
    return style([Rule(name.capitalize(), dot(*look, _INK), f"outcome = '{name}'") for name, look in looks.items()])


def _unseen_area() -> Element:
    return fill(_GREY, _GREY, 0.2, hatch="b_diagonal")


@dataclass(frozen=True)
class _Class:
    """The zones that look alike."""

    label: str
    where: str
    colour: Colour | None
    """None is hatched."""

    def symbol(self, dimension: int) -> Element:
        """Return its look for points (0), lines (1) or polygons (2)."""
        if self.colour is None:
            return (dot(CLEAR, 2, _GREY), stroke(_GREY, 0.4), _unseen_area())[dimension]
        return (dot(self.colour, 3, _EDGE), stroke(self.colour, 1.4), fill(self.colour, _EDGE, 0.1))[dimension]


def _classes(field: str, breaks: Sequence[float], ramp: Sequence[Colour], form: str) -> list[_Class]:
    """Return the classes below, between and above `breaks`, which hold every zone whose `field` is not null."""
    first, last = breaks[0], breaks[-1]
    ranges = [
        (f"under {form.format(first)}", f'"{field}" < {first:g}'),
        *(
            (f"{form.format(low)} to {form.format(high)}", f'"{field}" >= {low:g} AND "{field}" < {high:g}')
            for low, high in pairwise(breaks)
        ),
        (f"{form.format(last)} and up", f'"{field}" >= {last:g}'),
    ]
    return [_Class(*each, ramp[i * (len(ramp) - 1) // len(breaks)]) for i, each in enumerate(ranges)]


def _zone_style(count: str, classes: Sequence[_Class], dimensions: Sequence[int]) -> str:
    """Draw the classes. Unseen zones, whose `count` is null, are hatched, and never coloured as empty."""
    classes = [_Class("Not observed", f'"{count}" IS NULL', None), *classes]
    return style([Rule(each.label, each.symbol(dimension), each.where) for dimension in dimensions for each in classes])


def _round_quantiles(values: np.ndarray, shares: Sequence[float]) -> list[float]:
    values = values[values > 0]
    return sorted({float(f"{value:.2g}") for value in np.quantile(values, shares)}) if len(values) else [1.0]


def zones(frame: pd.DataFrame, dimensions: Sequence[int]) -> str:
    """Occupancy if there is any, and otherwise density."""
    if "occupancy" in frame.loc[:, "cars":]:  # what comes before `cars` is the user's
        unknown = _Class("Capacity unknown or 0", '"cars" IS NOT NULL AND "occupancy" IS NULL', _NO_CAPACITY)
        classes = [unknown, *_occupancy_classes()]
    else:
        breaks = _round_quantiles(frame["cars_per_ha"].to_numpy(float), [0.05, 0.35, 0.65, 0.9])
        classes = _classes("cars_per_ha", breaks, _WARM, "{:g} cars/ha")
    return _zone_style("cars", classes, dimensions)


def _occupancy_classes() -> list[_Class]:
    return _classes("occupancy", [0.25, 0.5, 0.7, 0.85], _WARM, "{:.0%}")


def occupancy(dimension: int) -> str:
    """Kerbs and streets (1), or car parks and districts (2). What is unseen or unknown is never coloured as empty."""

    def symbol(colour: Colour, width_mm: float) -> Element:  # a fill lets the bays and the imagery show through
        return stroke(colour, width_mm) if dimension == 1 else fill((*colour[:3], 70), colour, 0.6 * width_mm)

    is_seen = '"cars" IS NOT NULL AND "observed_share" >= 0.5'
    unseen = stroke(_GREY, 0.3, line="dot") if dimension == 1 else _unseen_area()
    rules = [
        Rule("Mostly or wholly unseen", unseen, f"NOT ({is_seen})"),
        Rule("No known spaces", symbol(_NO_CAPACITY, 0.5), f'{is_seen} AND "occupancy" IS NULL'),
    ]
    for each in _occupancy_classes():
        assert each.colour is not None
        rules.append(Rule(each.label, symbol((*each.colour[:3], 240), 1.4), f"{is_seen} AND {each.where}"))
    return style(rules)


def bays() -> str:
    """Orange for taken and blue for free, which those who cannot tell red from green can tell apart."""
    looks = {"occupied": (230, 90, 20), "free": (30, 140, 230)}
    rules = [
        Rule(name.capitalize(), fill((*rgb, 140), (*rgb, 255), 0.2), f"status = '{name}'")
        for name, rgb in looks.items()
    ]
    return style([*rules, Rule("Unseen", _unseen_area(), "status = 'unseen'")])


def changes(frame: pd.DataFrame, dimensions: Sequence[int]) -> str:
    """Blue for fewer cars, and red for more."""
    large = max(2, round(_round_quantiles(frame["change"].abs().to_numpy(float, na_value=0), [0.7])[0])) - 0.5
    return _zone_style("change", _classes("change", [-large, -0.5, 0.5, large], _DIVERGING, "{:+g} cars"), dimensions)


def places() -> str:
    """Dots that shrink as the map zooms out."""
    looks = {
        "both": ("Occupied in both", (120, 120, 120, 255)),
        "before": ("In the first only", _DIVERGING[0]),
        "after": ("In the second only", _DIVERGING[-1]),
    }
    rules = []
    for value, (label, colour) in looks.items():
        where = f"occupied = '{value}'"
        rules.append(Rule(label, dot(colour, 2, (255, 255, 255, 255)), where, (0, _STREET)))
        rules.append(Rule(f"{label} (district)", dot(colour, 0.8), where, (_STREET + 1, _DISTRICT)))
    return style(rules)
