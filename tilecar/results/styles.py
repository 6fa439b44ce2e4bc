"""How each layer looks in QGIS."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tilecar.results.qml import CLEAR, Colour, Rule, at_centre, dot, fill, stroke, style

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
_INK = (30, 30, 30, 255)
_STREET, _DISTRICT = 4000, 25_000
"""Scale denominators. Past the first a car is smaller than a millimetre."""


def cars() -> str:
    """Outlines in a street, dots over a district, and faint dots that add up to a density over a city."""
    colour = (255, 45, 120)
    return style(
        [
            Rule("Car", fill((*colour, 40), (*colour, 255), 0.4), scales=(0, _STREET)),
            Rule("Car (district)", at_centre(dot((*colour, 220), 0.9)), scales=(_STREET + 1, _DISTRICT)),
            Rule("Car (city)", at_centre(dot((*colour, 70), 0.6)), scales=(_DISTRICT + 1, 0)),
        ]
    )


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


def _classes(field: str, values: Sequence[float], ramp: Sequence[Colour], form: str, *, as_lines: bool) -> str:
    """Colour by the classes between `values`. Unseen zones are hatched, never coloured as empty."""
    ends = ["", *(f"{value:g}" for value in values), ""]
    names = ["", *(form.format(value) for value in values), ""]
    rules = [
        Rule(
            "Not observed",
            stroke(_GREY, 0.4) if as_lines else fill(_GREY, _GREY, 0.2, hatch="b_diagonal"),
            f'"{field}" IS NULL',
        )
    ]
    for i, colour in enumerate(ramp[j * (len(ramp) - 1) // len(values)] for j in range(len(values) + 1)):
        tests = [f'"{field}" {sign} {end}' for sign, end in ((">=", ends[i]), ("<", ends[i + 1])) if end]
        label = (
            f"{names[i]} to {names[i + 1]}" if len(tests) == 2 else f"{names[i]} and up" if i else f"under {names[1]}"
        )
        rules.append(
            Rule(
                label,
                stroke(colour, 1.4) if as_lines else fill(colour, (90, 90, 90, 110), 0.1),
                " AND ".join(tests),
            )
        )
    return style(rules)


def _round_quantiles(values: np.ndarray, shares: Sequence[float]) -> list[float]:
    values = values[values > 0]
    return sorted({float(f"{value:.2g}") for value in np.quantile(values, shares)}) if len(values) else [1.0]


def zones(frame: pd.DataFrame, *, as_lines: bool) -> str:
    """Occupancy if there is any, and otherwise density."""
    if "occupancy" in frame:
        return _classes("occupancy", [0.25, 0.5, 0.7, 0.85], _WARM, "{:.0%}", as_lines=as_lines)
    breaks = _round_quantiles(frame["cars_per_ha"].to_numpy(float), [0.05, 0.35, 0.65, 0.9])
    return _classes("cars_per_ha", breaks, _WARM, "{:g} cars/ha", as_lines=as_lines)


def changes(frame: pd.DataFrame, *, as_lines: bool) -> str:
    """Blue for fewer cars, and red for more."""
    large = max(2, round(_round_quantiles(frame["change"].abs().to_numpy(float, na_value=0), [0.7])[0])) - 0.5
    return _classes("change", [-large, -0.5, 0.5, large], _DIVERGING, "{:+g} cars", as_lines=as_lines)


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
