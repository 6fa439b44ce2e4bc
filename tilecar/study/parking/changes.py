"""Two studies of the same streets, car parks or bays, compared on the ground that both observed."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import metric_crs
from tilecar.core.errors import VectorError
from tilecar.core.polygons import polygons_of, shared_area, shared_pieces, subdivide
from tilecar.files.vectors.read import geometries_in
from tilecar.study.count import interval_columns, interval_facts
from tilecar.study.locator import Locator
from tilecar.study.parking.kerbs import observed_shares
from tilecar.study.parking.places import PLACES
from tilecar.study.parking.positions import Poses
from tilecar.study.parking.result import Study
from tilecar.study.parking.segments import dot
from tilecar.study.parking.spaces import counted, ratio
from tilecar.study.parking.tables import street_rows
from tilecar.study.sampling.estimate import Estimate
from tilecar.study.zones.zone_table import with_columns

_FLIGHTS = ("before", "after")
_IDS = {"kerbs": "kerb", "car_parks": "car_park", "bays": "bay"}
_SAME_M = {"kerbs": 15, "car_parks": 0.5, "bays": 0.5}
"""How far the middles of one feature may be apart in two studies. A kerb is drawn where that flight's cars stood."""
_APART_M = 3
_SAME_SHARE = 0.02
"""Corrected figures are compared only where a flight observed no more than this beyond what both did."""
_PARTS = ("corrected", "low", "high")


@dataclass(frozen=True)
class Changes:
    """The tables by layer, and the totals: those of the first layer, and a part for each."""

    tables: dict[str, gpd.GeoDataFrame]
    totals: dict[str, Any]


def compare_studies(before: Study, after: Study, min_score: float | None) -> Changes:
    """Compare the layers that both have, leaving out the cars that a scan at `min_score` would not have."""
    studies = before, after
    names = " and ".join(study.output or f"the study {flight}" for study, flight in zip(studies, _FLIGHTS, strict=True))
    west, south, east, north = before.coverage.total_bounds
    wkt = metric_crs(before.coverage.crs.to_wkt(), (west + east) / 2, (south + north) / 2)
    first, second = (
        subdivide(polygons_of(geometries_in(s.coverage[s.coverage.status == "scanned"], wkt, names))) for s in studies
    )
    common = polygons_of(shared_pieces(first, second)[1])
    if not len(common):
        raise VectorError(f"{names} observed no ground in common. Compare studies of the same place.")
    layers = [name for name in _IDS if name in before.layers and name in after.layers]
    if not layers:
        raise VectorError(f"{names} have no layer in common. Make both from the same streets, car parks or bays.")

    cars = [_cars_on(study, common, wkt, min_score) for study in studies]
    by_place = {place: _change([int((each.place == place).sum()) for each in cars]) for place in PLACES}
    totals: dict[str, Any] = {"by_place": by_place}
    tables = {}
    for name in layers:
        old, new = (study.layers[name].sort_values(_IDS[name], ignore_index=True) for study in studies)
        sums = _sums(name, old, new, cars, common, wkt, names)
        rows = new.iloc[:, : new.columns.get_loc(_IDS[name]) + 1 + (name == "kerbs")].set_geometry(new.geometry)
        is_alike = np.fmax(old.observed_share, new.observed_share) - ratio(sums.seen, sums.extent) <= _SAME_SHARE
        tables[name] = with_columns(rows, _columns(sums) | _corrected_columns(old, new, is_alike))
        totals[name] = _totals(sums) | _corrected_totals([s.metadata.totals[name] for s in studies], sums, old, new)
        if name == "kerbs" and after.streets is not None:
            by, streets = after.metadata.settings.get("by"), after.streets
            row = street_rows(new, streets.columns[0] if by else None)[1]  # which may have been renamed
            if row.max() + 1 != len(streets):
                raise VectorError(
                    f"{names}: the second's kerbs and streets no longer agree. Run tilecar parking again."
                )
            sums = sums.groupby(row).sum(min_count=1)
            columns = _columns(sums)
            if (
                before.streets is not None
                and before.metadata.settings.get("by") == by
                and len(before.streets) == len(streets)
            ):
                columns |= _corrected_columns(before.streets, streets, is_alike.groupby(row).all())
            rows = streets.iloc[:, : streets.columns.get_loc("length_m")].set_geometry(streets.geometry)
            tables["streets"] = with_columns(rows, columns)
    return Changes(tables, totals[layers[0]] | totals)


def _cars_on(study: Study, common: np.ndarray, wkt: str, min_score: float | None) -> pd.DataFrame:
    cars, own_score = study.cars, study.metadata.scanned.settings.min_score
    is_counted = Locator(common).holds(Poses.of(cars.geometry.values, cars.crs.to_wkt(), wkt).xy)
    if min_score is not None and "score" in cars:  # one below its scan's own threshold was put there by hand
        is_counted &= ~cars.score.between(own_score, min_score, "left").to_numpy(bool, na_value=False)
    return cars.loc[is_counted, ["place", *_IDS.values()]]


def _sums(
    name: str,
    old: gpd.GeoDataFrame,
    new: gpd.GeoDataFrame,
    cars: list[pd.DataFrame],
    common: np.ndarray,
    wkt: str,
    names: str,
) -> pd.DataFrame:
    """Return what can be added up: each feature's extent, what both saw of that, its spaces there, and its cars."""
    first, shapes = (geometries_in(each, wkt, names) for each in (old, new))
    if not _are_same(first, shapes, name) or (
        name == "kerbs" and not np.allclose(old.length_m, new.length_m, 0.01, 0.1)
    ):
        option = "streets" if name == "kerbs" else name.replace("_", "-")
        raise VectorError(
            f"{names} were made with different --{option}. Run tilecar parking on both scans with one file."
        )
    share = observed_shares(shapes, common) if name == "kerbs" else shared_area(shapes, common) / shapely.area(shapes)
    own = np.array([each.observed_share.to_numpy(float) for each in (old, new)])
    share = np.where((share > 0) & (own.min(0) - share < _SAME_SHARE), own.min(0), np.minimum(share, own.min(0)))
    # Both flights get the same spaces, so that a change of occupancy is a change of cars.
    seen = [
        each.observed_spaces.to_numpy(float) * np.nan_to_num(ratio(share, each.observed_share)) for each in (old, new)
    ]
    if name == "bays":
        share[(old.status == "unseen") | (new.status == "unseen")] = 0
    extent = new.length_m.to_numpy(float) if name == "kerbs" else np.ones(len(new))
    sums = pd.DataFrame({"extent": extent, "seen": extent * share, "spaces": np.fmax(*seen) * (share > 0)})
    for flight, each, table in zip(_FLIGHTS, cars, (old, new), strict=True):
        counts = each[_IDS[name]].value_counts().reindex(new[_IDS[name]], fill_value=0).to_numpy(int)
        sums[flight] = (counts + (table.doubtful.to_numpy(int) if name == "bays" else 0)) * (share > 0)
    return sums


def _are_same(first: np.ndarray, second: np.ndarray, name: str) -> bool:
    if len(first) != len(second):
        return False
    old, new = (shapely.get_coordinates(shapely.centroid(each)) for each in (first, second))
    # A street that was turned round has its left kerb on the other side.
    is_turned = name == "kerbs" and (dot(old[::2] - old[1::2], new[::2] - new[1::2]) < -(_APART_M**2)).any()
    return bool((np.hypot(*(old - new).T) <= _SAME_M[name]).all() and not is_turned)


def _change(counts: list[Any]) -> dict[str, Any]:
    return {"cars_before": counts[0], "cars_after": counts[1], "change": counts[1] - counts[0]}


def _columns(sums: pd.DataFrame) -> dict[str, Any]:
    counts = [counted(sums[flight].to_numpy(), sums.seen.to_numpy()) for flight in _FLIGHTS]
    occupancy = {f"occupancy_{flight}": ratio(sums[flight], sums.spaces).round(4) for flight in _FLIGHTS}
    seen = {
        "observed_share": ratio(sums.seen, sums.extent).round(6),
        "observed_spaces": sums.spaces.round(2).to_numpy(),
    }
    return _change(counts) | occupancy | seen


def _totals(sums: pd.DataFrame) -> dict[str, Any]:
    spaces, counts = float(sums.spaces.sum()), [int(sums[flight].sum()) for flight in _FLIGHTS]
    occupancy = {
        f"occupancy_{f}": round(n / spaces, 4) if spaces else None for f, n in zip(_FLIGHTS, counts, strict=True)
    }
    return _change(counts) | occupancy | {"observed_spaces": round(spaces, 2)}


def _corrected_columns(old: pd.DataFrame, new: pd.DataFrame, is_alike: pd.Series) -> dict[str, pd.Series]:
    if "cars_corrected" not in old or "cars_corrected" not in new:
        return {}
    first, second = (each[[f"cars_{part}" for part in _PARTS]].to_numpy(float) for each in (old, new))
    rows = np.flatnonzero(is_alike & ~np.isnan(first + second).any(1)).tolist()
    return interval_columns("change", {row: Estimate(*second[row]) - Estimate(*first[row]) for row in rows}, len(new))


def _corrected_totals(totals: list[dict[str, Any]], sums: pd.DataFrame, *tables: pd.DataFrame) -> dict[str, float]:
    own_seen = max(float(sums.extent @ table.observed_share) for table in tables)
    if not all("cars_corrected" in each for each in totals) or sums.seen.sum() < (1 - _SAME_SHARE) * own_seen:
        return {}
    first, second = (Estimate(*(each[f"cars_{part}"] for part in _PARTS)) for each in totals)
    return interval_facts("change", second - first)
