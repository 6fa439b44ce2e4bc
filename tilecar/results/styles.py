"""How each layer looks in QGIS."""

from tilecar.results.qml import CLEAR, Rule, at_centre, dot, fill, style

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
    grey, red, blue = (110, 110, 110, 255), (220, 30, 30, 255), (70, 110, 200, 255)
    return style(
        [
            Rule("Scanned", fill(CLEAR, (30, 160, 90, 255)), "status = 'scanned'"),
            Rule("No data", fill(grey, grey, 0.2, hatch="b_diagonal"), "status = 'nodata'"),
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
