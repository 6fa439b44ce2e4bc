"""The content of the report of a comparison of two parking studies."""

from typing import Any

import numpy as np

from tilecar.files.metadata import ComparisonMetadata
from tilecar.pages.report import figures, legends, wording
from tilecar.pages.report.content import Content, Figure, Flight, Table
from tilecar.pages.report.of_zones import COMPARING
from tilecar.pages.report.rows import around, metres_around, shown
from tilecar.pages.report.stored import Stored
from tilecar.pages.report.study_layers import KINDS, PLACING, TOTALLED, rows_of, street_of_kerbs

_COLUMNS = ("cars_before", "cars_after", "change", "observed_share")


def of_two_studies(stored: Stored, metadata: ComparisonMetadata) -> Content:
    """Describe a comparison of two studies. Its main table is the layer `zones`."""
    totals = metadata.totals
    totalled, main = [name for name in TOTALLED if name in totals], totals["of"]
    frames = {name: stored.read("zones" if name == main else name, *_COLUMNS) for name in {*totalled, main}}
    wkt = metres_around(frames[main][shown(frames[main])], stored.name)
    rows = {
        name: rows_of(stored, frame, name, totals.get("by") if name in (main, "kerbs") else None, wkt)
        for name, frame in frames.items()
    }
    layers, tables = [], []
    for name in totalled:
        each, frame = rows[name], rows[name].frame
        classes = legends.by_change(figures.best(frame, "change"))
        layers.append(layer := each.layer(f"Change by {each.noun}", classes, figures.change_columns(frame)))
        if name == "kerbs":
            streets = rows["streets"]
            columns, row_of = (
                streets.columns(figures.change_columns(streets.frame)),
                street_of_kerbs(stored, each, streets),
            )
            tables.append(Table("By street", figures.notes(streets.frame), columns, layer, row_of))
        elif name == "car_parks":
            tables.append(Table("By car park", figures.notes(frame), layer.details, layer))
    return Content(
        title="Change in parking",
        answer=figures.total(totals, "change", f"change in cars {KINDS[totalled[0]].where}", wording.signed),
        basis=figures.change_basis(totals),
        figures=_figures(totals, totalled),
        flights=[Flight(metadata.scanned_before, "Before"), Flight(metadata.scanned, "After")],
        metric_wkt=wkt,
        ground=around(np.concatenate([rows[name].shapes[shown(rows[name].frame)] for name in totalled])),
        layers=[*layers[1:], layers[0]],
        tables=tables,
        unseen=[
            sentence for name in ("streets", "car_parks", "bays") if name in rows for sentence in rows[name].unseen
        ],
        failures=[*metadata.scanned_before.problems, *metadata.scanned.problems],
        is_corrected=any("change_corrected" in each.frame for each in rows.values()),
        method=[("Placing cars", PLACING), ("Comparing", f"{COMPARING} Both are set against the same spaces.")],
    )


def _figures(totals: dict[str, Any], totalled: list[str]) -> list[Figure]:
    """Return both flights' cars and occupancy in the first layer, and the change in each of the others."""
    first, *others = totalled
    main, note = totals[first], "as detected" * figures.is_corrected(totals, "change")
    facts = [Figure(wording.whole(main[f"cars_{flight}"]), f"cars {flight}", note) for flight in figures.FLIGHTS]
    if main["occupancy_before"] is not None:
        shares = " → ".join(wording.percent(main[f"occupancy_{flight}"]) for flight in figures.FLIGHTS)
        facts.append(Figure(shares, "occupancy", note))
    return facts + [
        figures.total(totals[name], "change", f"cars {KINDS[name].where}", wording.signed) for name in others
    ]
