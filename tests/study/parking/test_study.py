"""The command, its files, its corrections and its comparisons."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest

import tilecar
from tilecar.files import container
from tilecar.synthetic.town import draw_town

from ...scenery import EAST, NORTH, points, run, square
from ..made_scans import check
from .made import MAIN, areas, lines, rectangles, result_of, row, scan_of

PARKED = row(10, 120.2, 4.4)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result_of(rectangles(PARKED), square(0, -50, 208, 50), date="2026-04-12T10:30").write(tmp_path / "cars.gpkg")
    lines(MAIN, name=["=Café"], side=["both"]).to_crs(4326).to_file("streets.geojson")
    areas([square(0, 20, 50, 40)]).to_file("parks.gpkg")
    return tmp_path


def test_the_command_writes_layers_with_the_flights_date_and_a_table_by_street(folder):
    given = "parking", "cars.gpkg", "--streets", "streets.geojson", "--car-parks", "parks.gpkg"
    said = run(*given, "-o", "study.gpkg").stdout
    assert "20 cars in 40 estimated spaces, 50% full" in said and "2026-04-12T10:30" in said
    assert set(pyogrio.list_layers("study.gpkg")[:, 0]) == {
        "cars",
        "kerbs",
        "streets",
        "car_parks",
        "coverage",
        "layer_styles",
    }
    assert container.items(folder / "study.gpkg")["date"] == "2026-04-12T10:30"
    kerbs = gpd.read_file("study.gpkg", layer="kerbs", fid_as_index=True)
    assert (kerbs.side.tolist(), kerbs.side_zone[1], kerbs.kerb.tolist()) == (
        ["left", "right"],
        "both",
        list(kerbs.index),
    )
    assert json.loads(run(*given, "-o", "study.csv", "--json").stdout)["kerbs"]["occupancy"] == 0.5
    assert pd.read_csv("study.csv")[["name", "cars", "flight_date"]].values.tolist() == [
        ["'=Café", 20, "2026-04-12T10:30"]
    ]
    assert run(*given, "-o", "study.gpkg", "--overwrite").exit_code == 0
    assert not list(folder.glob("*-kept*"))


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 2, "Give --streets"),
        ("--streets parks.gpkg", 1, "holds no lines"),
        ("--bays streets.geojson", 1, "holds no polygons"),
        ("--streets streets.geojson --by ward", 1, "Choose one of: name"),
        ("--streets streets.geojson --capacity side", 1, "not plainly a number"),
        ("--streets streets.geojson --capacity lots", 1, "no column 'lots'"),
        ("--streets streets.geojson --parallel 0", 2, "--parallel 0"),
        ("--streets elsewhere.gpkg", 1, "nothing on the scanned ground"),
        ("--car-parks parks.gpkg --overwrite -o parks.gpkg", 1, "also an input"),
    ],
)
def test_bad_input_is_refused_with_its_cause(folder, options, status, cause):
    lines([(9000, 0), (9100, 0)]).to_file("elsewhere.gpkg")
    done = run("parking", "cars.gpkg", "-o", "study.gpkg", *options.split())
    assert (done.exit_code, cause in done.stderr, (folder / "study.gpkg").exists()) == (status, True, False)


@pytest.mark.parametrize("name", ["cars.gpkg", "cars.parquet", "cars.geojson"])
@pytest.mark.parametrize("crs", [3857, 4326])
def test_a_scan_in_any_format_and_crs_gives_the_same_study(name, crs, tmp_path):
    made = result_of(rectangles(PARKED), square(0, -50, 208, 50))
    type(made)(*(each.to_crs(crs) for each in (made.cars, made.doubtful, made.coverage)), made.metadata).write(
        tmp_path / name
    )
    kerbs = tilecar.parking(tmp_path / name, tmp_path / "study.gpkg", streets=lines(MAIN)).kerbs
    assert (kerbs.layout[0], kerbs.occupancy[0], kerbs.length_m[0]) == ("parallel", 0.5, 208)


def test_no_cars_and_cars_drawn_in_as_points_are_studied_too(folder):
    bays = areas(rectangles(PARKED[:2]))
    study = tilecar.parking(scan_of([]), "none.gpkg", streets=lines(MAIN), car_parks="parks.gpkg", bays=bays)
    assert (len(study.cars), study.kerbs.occupancy[0], study.car_parks.occupancy[0]) == (0, 0, 0)
    areas(points([car[:2] for car in PARKED])).to_file("cars.gpkg", layer="cars")
    assert tilecar.parking("cars.gpkg", "points.gpkg", streets=lines(MAIN)).kerbs.occupancy[0] == 0.5


def test_a_checked_sample_corrects_kerbs_streets_and_car_parks(tmp_path):
    town, rng = draw_town(gsd_m=0.5, traffic=2), np.random.default_rng(0)
    true = town.cars[:, 0] - (EAST, NORTH)
    poses = np.column_stack([true, np.degrees(np.arctan2(*town.cars[:, 1].T[::-1]))])
    result_of(rectangles(poses[rng.random(len(true)) < 0.8]), town.outline).write(scan := tmp_path / "cars.gpkg")
    tilecar.sample(scan, labels := tmp_path / "labels.gpkg", plots=24, seed=0)
    study = tilecar.parking(
        scan, streets=town.streets, car_parks=town.car_parks, bays=town.bays, labels=check(labels, true)
    )
    for name, place in {"kerbs": "kerbside", "car_parks": "car_park", "bays": "car_park"}.items():
        sums = study.totals[name]
        assert sums["cars"] < sums["cars_low"] <= (town.places == place).sum() <= sums["cars_high"]
        assert sums["occupancy_high"] == pytest.approx(sums["cars_high"] / sums["observed_spaces"], abs=0.001)
    for table in study.kerbs, study.streets, study.car_parks:
        known = table[table.occupancy > 0]
        assert len(known) and ((known.occupancy_low <= known.occupancy_corrected) & known.correction.notna()).all()


def test_two_studies_are_compared_on_the_kerb_that_both_saw(folder):
    inputs = {"streets": lines(MAIN, name=["High St"]), "car_parks": "parks.gpkg"}
    tilecar.parking("cars.gpkg", "before.gpkg", **inputs)
    later = scan_of(PARKED[:5] + row(10, 27.4, -4.4) + [(20, 30, 90)], (0, -50, 104, 50), date="2026-09")
    after = tilecar.parking(later, "after.gpkg", **inputs)
    said = run("compare", "before.gpkg", "after.gpkg", "-o", "change.gpkg").stdout
    assert "Kerbs: 17 cars before, 9 after (-8)" in said and "Flown 2026-04-12T10:30 and 2026-09" in said
    kerbs = gpd.read_file("change.gpkg", layer="kerbs")
    assert kerbs[["side", "change", "occupancy_before", "occupancy_after"]].values.tolist() == [
        ["left", -12, 0.85, 0.25],
        ["right", 4, 0, 0.2],
    ]
    streets = tilecar.compare("before.gpkg", after)
    assert streets[["name", "change", "observed_share"]].values.tolist() == [["High St", -8, 0.5]]
    assert streets.attrs["compare"]["car_parks"]["change"] == 1
    assert container.items(folder / "change.gpkg")["date"] == "2026-04-12T10:30/2026-09"


def test_studies_that_cannot_be_compared_are_refused(folder):
    study = tilecar.parking(scan_of(PARKED, model="a"), streets=lines(MAIN))
    for other, cause in (
        (tilecar.parking("cars.gpkg", streets=lines([(0, 0), (150, 0)])), "different --streets"),
        (tilecar.parking("cars.gpkg", streets=lines(MAIN[::-1])), "different --streets"),
        (tilecar.parking("cars.gpkg", car_parks="parks.gpkg"), "no layer in common"),
        (tilecar.parking(scan_of(PARKED, model="b"), streets=lines(MAIN)), "different models"),
        ("cars.gpkg", "two studies, or two scans"),
    ):
        with pytest.raises(tilecar.TilecarError, match=cause):
            tilecar.compare(study, other)


def test_corrected_studies_give_the_change_an_interval(folder):
    studies = []
    for name, true in {"a": PARKED[:12], "b": PARKED}.items():
        result_of(rectangles(true[2:]), square(0, -30, 150, 30)).write(scan := folder / f"{name}.gpkg")
        tilecar.sample(scan, labels := folder / f"{name}-labels.gpkg", plots=100, seed=0)
        studies.append(tilecar.parking(scan, streets=lines(MAIN), labels=check(labels, [car[:2] for car in true])))
    change = tilecar.compare(*studies)
    assert studies[0].kerbs.cars_corrected[0] == 12
    assert change.change_low[0] == change.change_high[0] == change.attrs["compare"]["change_corrected"] == 8
