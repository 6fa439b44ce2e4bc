"""The content of the report of a count, or of a comparison of two."""

from typing import Any

import numpy as np
import pandas as pd
import shapely

from tilecar.files.metadata import ComparisonMetadata, CountMetadata
from tilecar.pages.report import figures, legends, wording
from tilecar.pages.report.content import Column, Content, Dots, Figure, Flight, Key, Shapes, Table
from tilecar.pages.report.rows import Rows, around, metres_around, names_of, shown, split
from tilecar.pages.report.stored import Stored

COMPARING = "Only ground that both flights saw is compared. Two moments show a difference, and not a trend."
_ZONING = (
    "A car counts in the zone that holds its middle. Where zones overlap it counts in each, but once in the total."
)
_PLACES = {
    "both": Key("In both flights", "#e8ebf0"),
    "before": Key("In the first only", legends.FEWER),
    "after": Key("In the second only", legends.MORE),
}


def _read_zones(stored: Stored, totals: dict[str, Any], *counts: str) -> tuple[Rows, str]:
    """Return the zones and their CRS. `counts` name the columns of cars, before which come the user's own."""
    frame = stored.read("zones", *counts, "observed_share")
    if len(frame) != totals.get("zones", len(frame)) or any(frame[name].sum() < totals[name] for name in counts):
        raise stored.edited("zones or cars have been added to its layer 'zones', or taken out")
    own, frame = split(frame, counts[0])
    names = names_of(own, "zone", "zone" if list(own) == ["zone"] else totals.get("by"))
    wkt = metres_around(frame[shown(frame)], stored.name)
    return Rows.of(frame, "zone", names, wkt, stored.name), wkt


def _tables(zones: Rows, layer: Shapes) -> list[Table]:
    """Return the table of the zones, unless it would only repeat the answer."""
    return [Table("By zone", figures.notes(zones.frame), layer.details, layer)] * (len(zones.frame) > 1)


def of_count(stored: Stored, metadata: CountMetadata) -> Content:
    """Describe a count."""
    totals, (zones, wkt) = metadata.totals, _read_zones(stored, metadata.totals, "cars")
    rows, columns, facts = zones.frame, figures.car_columns(zones.frame), []
    if "occupancy" in rows and rows.occupancy.notna().any():
        columns += [*figures.occupancy_columns(rows), Column("Spaces seen", rows.observed_capacity, wording.whole)]
        title, classes = "Occupancy", legends.by_occupancy(figures.best(rows, "occupancy"), rows.cars.notna())
        facts = _occupancy(rows, totals)
    elif (shapely.get_dimensions(zones.shapes) == 2).any() and "cars_per_ha" in rows:
        columns.append(Column("Detected per hectare", rows.cars_per_ha, wording.tenths))
        title, classes = "Cars per hectare", legends.by_amount(rows.cars_per_ha)
    else:
        title, classes = "Cars", legends.by_amount(figures.best(rows, "cars"))
    if len(rows) > 1:
        seen = rows.cars.count()
        facts.append(Figure(wording.whole(seen), "zones seen", f"of {len(rows):,}" if seen < len(rows) else ""))
    layer = zones.layer(title, classes, columns)
    return Content(
        title="Car count",
        answer=figures.total(totals, "cars", "cars"),
        basis=figures.basis(totals, "cars"),
        figures=facts,
        flights=[Flight(metadata.scanned)],
        metric_wkt=wkt,
        ground=around(zones.shapes[shown(rows)]),
        layers=[layer],
        tables=_tables(zones, layer),
        unseen=zones.unseen,
        coverage=metadata.scanned.km2,
        failures=metadata.scanned.problems,
        is_corrected="cars_corrected" in rows,
        method=[("Zones", _ZONING)] * (len(rows) > 1),
    )


def _occupancy(rows: pd.DataFrame, totals: dict[str, Any]) -> list[Figure]:
    """Return the occupancy of the zones that have one, and their spaces."""
    known = rows[rows.occupancy.notna()]
    spaces = known.observed_capacity.sum()
    if figures.is_corrected(totals, "occupancy"):
        occupancy = figures.total(totals, "occupancy", "occupancy", wording.percent)
    else:
        note = "as detected" * figures.is_corrected(totals, "cars")
        occupancy = Figure(wording.percent(known.cars.sum() / spaces), "occupancy", note)
    where = f"in {wording.some(len(known), 'zone')}" * (len(known) < len(rows))
    return [occupancy, Figure(wording.whole(spaces), "spaces seen", where)]


def of_comparison(stored: Stored, metadata: ComparisonMetadata) -> Content:
    """Describe a comparison of two counts."""
    totals, (zones, wkt) = metadata.totals, _read_zones(stored, metadata.totals, "cars_before", "cars_after")
    rows = zones.frame
    layer = zones.layer("Change in cars", legends.by_change(figures.best(rows, "change")), figures.change_columns(rows))
    layers: list[Dots | Shapes] = [layer]
    facts = [figures.total(totals, f"cars_{flight}", f"cars {flight}") for flight in figures.FLIGHTS]
    if "places" in stored.layers and totals.get("places"):
        xy, places = stored.dots("places", wkt, "occupied")
        layers.append(
            Dots(
                "A car stood here", {key: xy[places.occupied == name] for name, key in _PLACES.items()}, is_detail=True
            )
        )
        facts.append(Figure(wording.whole(totals["places"]["both"]), "places taken in both"))
    shift_m = np.hypot(*totals.get("shift_m") or (0, 0))
    shift = f" The two surveys lay {shift_m:.1f} m apart, and that shift was taken out." if shift_m >= 0.5 else ""
    return Content(
        title="Change between two flights",
        answer=figures.total(totals, "change", "change in cars", wording.signed),
        basis=figures.change_basis(totals),
        figures=facts,
        flights=[Flight(metadata.scanned_before, "Before"), Flight(metadata.scanned, "After")],
        metric_wkt=wkt,
        ground=around(zones.shapes[shown(rows)]),
        layers=layers,
        tables=_tables(zones, layer),
        unseen=zones.unseen,
        failures=[*metadata.scanned_before.problems, *metadata.scanned.problems],
        is_corrected="change_corrected" in rows,
        method=[("Comparing", COMPARING + shift)],
    )
