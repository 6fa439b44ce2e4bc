"""The content of the report of a parking study."""

from typing import Any

import numpy as np
import pandas as pd

from tilecar.core.polygons import polygons_of, shared_pieces
from tilecar.files.metadata import StudyMetadata
from tilecar.files.scan import Centres
from tilecar.pages.report import figures, legends, wording
from tilecar.pages.report.content import Column, Content, Dots, Figure, Flight, Key, Shapes, Table
from tilecar.pages.report.coverage import Coverage
from tilecar.pages.report.rows import Rows, around, metres_around, shown
from tilecar.pages.report.stored import Stored
from tilecar.pages.report.study_layers import KINDS, PLACING, TOTALLED, rows_of, street_of_kerbs

_PLACES = {
    "kerbside": Key("At the kerb", "#22d3ee"),
    "car_park": Key("In a car park", "#8b7bff"),
    "traffic": Key("In traffic", "#ff4fc8"),
    "other": Key("Elsewhere", "#aab3c0"),
}
_BAYS = {"occupied": Key("Taken", "#ff7a1a"), "free": Key("Free", "#2b9bf0"), "unseen": legends.NOT_SEEN}
_ESTIMATED = "≈ These spaces are estimated."


def of_study(stored: Stored, metadata: StudyMetadata) -> Content:
    """Describe a parking study."""
    totals, settings = metadata.totals, metadata.settings
    layer = stored.read("coverage", "status", "reason")
    wkt = metres_around(layer[layer.status == "scanned"], stored.name)
    coverage = Coverage.of(layer, wkt, stored.name)
    xy, cars = stored.dots("cars", wkt, "place", "score")
    if any((cars.place == place).sum() != count for place, count in totals["places"].items()):
        raise stored.edited("its cars are not those that were counted")

    rows = {}
    wanted = [name for name in KINDS if name in totals or name in stored.layers] + ["streets"] * ("kerbs" in totals)
    for name in dict.fromkeys(wanted):
        frame = stored.read(name, KINDS[name].first_figure, "cars", "observed_share", "observed_spaces", "occupancy")
        if name in totals and len(frame) != totals[name]["count"]:
            raise stored.edited(f"rows have been added to its layer {name!r}, or taken out")
        column = settings.get("by") if name in ("kerbs", "streets") else settings.get("names", {}).get(name)
        rows[name] = rows_of(stored, frame, name, column, wkt)
    layers, tables = _layers_and_tables(stored, rows, coverage.polygons["scanned"])
    drawn = [layers[name].shapes[: len(rows[name].frame)][shown(rows[name].frame)] for name in TOTALLED if name in rows]
    near = polygons_of(shared_pieces(around(np.concatenate(drawn)), coverage.polygons["scanned"])[1])

    main = next(name for name in TOTALLED if name in totals)
    return Content(
        title="Parking study",
        answer=figures.total(totals[main], "cars", f"cars parked {KINDS[main].where}"),
        basis=figures.basis(totals[main], "cars", f" {KINDS[main].where}"),
        figures=_figures(totals, main),
        places={key: totals["places"][place] for place, key in _PLACES.items()},
        flights=[Flight(metadata.scanned)],
        metric_wkt=wkt,
        ground=near if len(near) else coverage.polygons["scanned"],
        layers=[
            coverage.layer,
            *layers.values(),
            Dots("Cars", {key: xy[cars.place == place] for place, key in _PLACES.items()}, is_detail=True),
        ],
        tables=tables,
        unseen=_unseen(rows, totals),
        coverage=coverage.km2,
        failures=coverage.failures,
        is_corrected=any("cars_corrected" in each.frame for each in rows.values()),
        method=[("Placing cars", PLACING), ("Spaces", _spaces_method(totals, settings))],
        cars=Centres(xy, cars.score.to_numpy(float, na_value=np.nan)),
    )


def _figures(totals: dict[str, Any], main: str) -> list[Figure]:
    """Return the occupancy and spaces of the main layer, and the cars and occupancy of the others."""
    facts = []
    for name in (each for each in TOTALLED if each in totals):
        own, kind = totals[name], KINDS[name]
        if name != main:
            facts.append(figures.total(own, "cars", f"cars {kind.where}"))
        if own["occupancy"] is not None:
            facts.append(figures.total(own, "occupancy", f"{kind.noun} occupancy", wording.percent))
        if name == main and own["observed_spaces"]:
            how = "estimated" if own["estimated_spaces"] >= own["spaces"] else "partly estimated"
            facts.append(
                Figure(wording.whole(own["observed_spaces"]), "spaces seen", how * (own["estimated_spaces"] > 0))
            )
        if name == "bays":
            note = "as detected" * figures.is_corrected(own, "cars")
            facts.append(Figure(wording.whole(own["free"]), "bays free", note))
    return facts


def _columns(frame: pd.DataFrame) -> list[Column]:
    """Return the cars, spaces and occupancy of some rows."""

    def spaces(number: float, source: object) -> str:
        return "≈" * ("estimated" in str(source)) + wording.whole(number)

    seen = frame.reindex(columns=["observed_spaces", "spaces_from"]).where(frame.cars.notna())
    return [*figures.car_columns(frame)[:2], *figures.occupancy_columns(frame), Column("Spaces seen", seen, spaces)]


def _notes(frame: pd.DataFrame) -> list[str]:
    is_estimated = "spaces_from" in frame and frame.spaces_from.astype("string").str.contains("estimated").any()
    return [_ESTIMATED] * bool(is_estimated) + figures.notes(frame)


def _by_occupancy(frame: pd.DataFrame) -> legends.Classes:
    return legends.by_occupancy(figures.best(frame, "occupancy"), frame.cars.notna())


def _layers_and_tables(
    stored: Stored, rows: dict[str, Rows], scanned: np.ndarray
) -> tuple[dict[str, Shapes], list[Table]]:
    """Return the map's layers from the bottom up, and the tables."""
    layers, tables = {}, []
    if zones := rows.get("zones"):
        frame = zones.frame
        places = [Column(key.label, frame[place], wording.whole) for place, key in _PLACES.items() if place in frame]
        occupancy = Column("Kerb occupancy", frame.occupancy, wording.percent, "share")
        classes = [Key("District", "#ffffff", "outline")], np.zeros(len(frame), int)
        layers["zones"] = zones.layer("Districts", classes, [*places, *[occupancy] * ("kerbs" in rows)])
        tables.append(Table("By district", ["These are as detected."], layers["zones"].details, layers["zones"]))
    if parks := rows.get("car_parks"):
        layer = layers["car_parks"] = parks.layer(
            "Car park occupancy", _by_occupancy(parks.frame), _columns(parks.frame)
        )
        tables.insert(0, Table("By car park", _notes(parks.frame), layer.details, layer))
    if bays := rows.get("bays"):
        status = pd.Index(list(_BAYS)).get_indexer(bays.frame.status) % len(_BAYS)
        words = Column("Status", bays.frame.status, lambda word: _BAYS.get(word, legends.NOT_SEEN).label, "text")
        layers["bays"] = bays.layer("Bays", (list(_BAYS.values()), status), [words])
    if kerbs := rows.get("kerbs"):
        streets, more = rows["streets"], [Column("Length (m)", kerbs.frame.length_m, wording.whole)]
        more.append(Column("Layout", kerbs.frame.layout, wording.short, "text"))
        layer = layers["kerbs"] = kerbs.layer(
            "Kerb occupancy", _by_occupancy(kerbs.frame), _columns(kerbs.frame) + more, scanned
        )
        rate = figures.best(streets.frame, "cars") / (streets.frame.length_m * streets.frame.observed_share) * 100
        columns = streets.columns(
            [*_columns(streets.frame), Column("Per 100 m", rate.replace(np.inf, np.nan), wording.tenths)]
        )
        notes = ["Each row is both sides of a street. The rate is cars per 100 m of kerb.", *_notes(streets.frame)]
        tables.insert(0, Table("By street", notes, columns, layer, street_of_kerbs(stored, kerbs, streets)))
    return layers, tables


def _unseen(rows: dict[str, Rows], totals: dict[str, Any]) -> list[str]:
    sentences = [each for name in ("streets", "car_parks", "zones") if name in rows for each in rows[name].unseen]
    if (bays := totals.get("bays")) and bays["unseen"]:
        among = wording.some(bays["count"], "bay")
        sentences.append(f"Not seen, and never counted as free: {bays['unseen']:,} of the {among}.")
    return sentences


def _spaces_method(totals: dict[str, Any], settings: dict[str, Any]) -> str:
    sentences = ["Occupancy is the cars over the spaces that were seen. It passes 100% where cars squeeze in."]
    is_estimated = {name: totals.get(name, {}).get("estimated_spaces", 0) > 0 for name in TOTALLED}
    if is_estimated["kerbs"]:
        sentences.append(
            "Where the spaces of a kerb were not given, they are estimated from its usable length: "
            "{parallel_m:g}\xa0m for a parallel space, {diagonal_m:g}\xa0m for a diagonal one and "
            "{perpendicular_m:g}\xa0m for a perpendicular one, less {clearance_m:g}\xa0m before each junction. Parking "
            "rules are not seen from the air. A kerb with no sign of parking has unknown spaces.".format(**settings)
        )
    if is_estimated["car_parks"]:
        sentences.append(f"Where those of a car park were not given, each takes {settings['car_park_m2']:g}\xa0m².")
    if doubtful := totals.get("bays", {}).get("doubtful"):
        sentences.append(f"A doubtful detection is enough to take a marked bay, as it did in {doubtful:,}.")
    if is_estimated["bays"]:
        sentences.append("A bay that is drawn larger than one space holds as many as fit.")
    if any(figures.is_corrected(totals.get(name, {}), "cars") for name in TOTALLED):
        sentences.append("The intervals allow for errors in finding cars, but not in placing them or in the spaces.")
    return " ".join(sentences)
