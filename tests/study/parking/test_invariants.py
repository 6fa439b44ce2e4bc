"""Every car counts once, and how the streets were drawn changes no total."""

from itertools import pairwise
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from shapely.ops import substring

import tilecar
from tilecar.files.metadata import ScanMetadata
from tilecar.files.scan import ScanResult

from ...scenery import square
from .made import ORIGIN, areas, lines, rectangles, scan_of


def tangle(rng):
    """Bent streets that cross anywhere, cars along them and strewn about, and car parks and bays that overlap."""
    paths = rng.uniform(0, 250, (7, 1, 2)) + np.cumsum(rng.normal(0, 35, (7, 1, 2)) + rng.normal(0, 8, (7, 5, 2)), 1)
    streets = lines(*paths, name=list("abcabcd"), lanes=rng.choice(["1", "2", "4", None], 7))
    line, along = streets.geometry.values[rng.integers(0, 7, 400)], rng.uniform(0, 0.99, 400)
    here, ahead = (
        shapely.get_coordinates(shapely.line_interpolate_point(line, along + step, normalized=True))
        for step in (0, 0.001)
    )
    angle = np.arctan2(*(ahead - here).T[::-1])
    out = (rng.choice([-4.5, -1.6, 1.6, 4.5, 4.5, 7], 400) + rng.normal(0, 0.3, 400))[:, None]
    beside = here - ORIGIN + out * np.column_stack([-np.sin(angle), np.cos(angle)])
    cars = np.vstack([np.column_stack([beside, np.degrees(angle)]), rng.uniform(0, 250, (200, 3))])
    parks = areas(square(x, y, x + 50, y + 40) for x, y in rng.uniform(0, 200, (4, 2)))
    bays = areas(rectangles(cars[rng.integers(0, len(cars), 30)] + rng.normal(0, 0.5, (30, 3)), (5, 2.5)))
    return scan_of(cars, (20, 20, 230, 230)), streets, {"car_parks": parks, "bays": bays}


def reversed_(streets, rng):
    return streets.set_geometry(
        np.where(rng.random(len(streets)) < 0.6, streets.reverse(), streets.geometry), crs=streets.crs
    )


def split(streets, rng):
    cuts = [pairwise([0, *np.sort(rng.uniform(0.05, 0.95, 3)), 1]) for _ in streets.index]
    parts = [
        substring(line, *ends, normalized=True)
        for line, each in zip(streets.geometry, cuts, strict=True)
        for ends in each
    ]
    return streets.loc[streets.index.repeat(4)].reset_index(drop=True).set_geometry(parts, crs=streets.crs)


def doubled(streets, rng):
    return pd.concat([streets, reversed_(split(streets, rng), rng)]).sample(frac=1, random_state=rng)


def assert_same_totals(study, other):
    assert study.cars.place.tolist() == other.cars.place.tolist()
    for name in set(study.layers) - {"streets"}:
        for key in set(study.totals[name]) - {"count"}:  # of rows
            assert other.totals[name][key] == pytest.approx(study.totals[name][key], abs=key.endswith("_m"))


@pytest.mark.parametrize("seed", range(6))
def test_every_car_counts_once_however_the_streets_are_drawn(seed):
    rng = np.random.default_rng(seed)
    cars, streets, others = tangle(rng)
    study = tilecar.parking(cars, streets=streets, **others)
    placed, places = study.cars, study.totals["places"]
    assert placed.geometry.geom_equals_exact(cars.geometry, 0).all()
    assert min(places.values()) > 0 and sum(places.values()) == len(cars)
    assert placed.kerb.notna().tolist() == (placed.place == "kerbside").tolist()
    assert ((placed.car_park.notna() | placed.bay.notna()) & placed.kerb.isna()).tolist() == (
        placed.place == "car_park"
    ).tolist()
    for name, table in {"kerb": study.kerbs, "car_park": study.car_parks, "bay": study.bays}.items():
        assert placed[name].value_counts().to_dict() == table[table.cars > 0].set_index(name).cars.to_dict()
    assert study.streets.cars.sum() == places["kerbside"]
    assert study.streets.spaces.sum() == study.kerbs.spaces.sum() == study.totals["kerbs"]["spaces"]
    for change in reversed_, split, doubled:
        assert_same_totals(study, tilecar.parking(cars, streets=change(streets, rng), **others))


def test_the_same_holds_for_a_raw_export(data):
    labels, rng = Path(__file__).parents[3] / "labels/train/boston.gpkg", np.random.default_rng(0)
    coverage = gpd.read_file(labels, layer="areas")[["geometry"]].assign(status="scanned", reason="")
    found = gpd.read_file(labels, layer="cars")
    cars = ScanResult(found, found[:0], coverage, ScanMetadata()).as_frame()
    streets = gpd.read_file(data / "open/boston/streets.geojson")
    study = tilecar.parking(cars, streets=streets)
    halves = [
        streets.set_geometry([substring(line, *ends, normalized=True) for line in streets.geometry], crs=4326)
        for ends in ((0, 0.4), (0.4, 1))
    ]
    for other in reversed_(streets, rng), pd.concat(halves), pd.concat([streets, reversed_(streets, rng)]):
        assert_same_totals(study, tilecar.parking(cars, streets=other))
