"""Samples that are drawn inside zones and topped up, and the figures that they give."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import tilecar
from tilecar.files import container
from tilecar.files.labels import metadata_of
from tilecar.files.scan import open_scan
from tilecar.study.observed import Observed
from tilecar.study.sampling.correction import Corrector
from tilecar.study.sampling.flight import doubtful_in
from tilecar.study.sampling.groups import AssignedGroups
from tilecar.study.sampling.progress import running_total
from tilecar.study.sampling.top_up import add_plots
from tilecar.synthetic.town import CRS

from ..scenery import points, run, square
from .made_scans import check, corrected, write_scored

RNG = np.random.default_rng(2)
TRUTH = np.mgrid[2:1000:6, 2:1000:6].reshape(2, -1).T + 0.3
TRUTH, FALSE = TRUTH[(CHANCE := RNG.random(len(TRUTH))) < 0.25], TRUTH[CHANCE > 0.995]
SCORE = np.append(np.where(RNG.random(len(TRUTH)) < 0.88, 0.97, RNG.choice([0, 0.3], len(TRUTH))), [0.6] * len(FALSE))
FOUND, SCORE = np.vstack([TRUTH, FALSE])[SCORE > 0], SCORE[SCORE > 0]
PARKS = gpd.GeoDataFrame(
    {"spaces": [4000, 90, 60]},
    geometry=[square(20, 20, 430, 330), square(610, 610, 670, 660), square(805, 105, 845, 145)],
    crs=CRS,
)
STREETS = gpd.GeoSeries([shapely.LineString(points([(10, y), (990, y + 40)])) for y in range(50, 950, 45)], crs=CRS)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("zoned") / "cars.gpkg"
    return write_scored(path, FOUND, SCORE, square(0, 0, 1000, 1000), date="2026-04-12", attribution=["=City"])


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels.gpkg"


def true_in(shapes):
    return [int(shapely.intersects(shape, points(TRUTH)).sum()) for shape in shapes]


def rows(path, layer):
    with closing(sqlite3.connect(path)) as database:
        return pd.read_sql(f"SELECT * FROM {layer}", database)


def tick(path, last):
    areas = gpd.read_file(path, layer="areas")
    areas.assign(checked=areas["plot"] <= last).to_file(path, layer="areas")


def test_plots_lie_inside_the_zones_and_give_what_was_promised(scan, labels):
    plots = tilecar.sample(scan, labels, zones=PARKS.to_crs(4326), seed=0)
    assert len(plots) == 30
    assert plots.within(PARKS.union_all().buffer(0.01)).all()
    promise = plots.attrs["sample"]["support"]
    assert promise["zones"] == {"exact": 2, "estimated": 1, "borrowed": 0}

    table = tilecar.count(scan, PARKS, labels=check(labels, TRUTH), capacity="spaces")
    true, totals = true_in(PARKS.geometry), table.attrs["count"]
    assert table.correction.tolist() == ["estimated", "exact", "exact"]
    assert table.cars_low[1:].tolist() == table.cars_high[1:].tolist() == true[1:]
    assert table.cars[0] < table.cars_low[0] < true[0] < table.cars_high[0]
    assert table.occupancy_high.tolist() == pytest.approx(table.cars_high / PARKS.spaces, abs=1e-3)
    assert totals["occupancy_low"] < sum(true) / 4150 < totals["occupancy_high"]
    width = (totals["cars_high"] - totals["cars_low"]) / totals["cars_corrected"]
    assert width == pytest.approx(promise["below"] + promise["above"], rel=0.3)
    with pytest.raises(tilecar.TilecarError, match="other ground"):
        tilecar.count(scan, labels=labels)


@pytest.mark.parametrize("is_exported", [False, True])
def test_streets_are_sampled_as_lines_and_each_borrows(is_exported, scan, labels, tmp_path):
    plots = tilecar.sample(scan, labels, zones=STREETS, seed=0)
    assert plots.within(STREETS.buffer(15.01).union_all()).all()
    assert plots.attrs["sample"]["support"]["zones"]["borrowed"] == len(STREETS)
    check(labels, TRUTH)
    if is_exported:
        for layer in ("cars", "areas"):
            gpd.read_file(labels, layer=layer).to_file(tmp_path / "exported.gpkg", layer=layer)
        labels = tmp_path / "exported.gpkg"
    table = tilecar.count(scan, STREETS, distance=8, labels=labels)
    true, totals = np.array(true_in(STREETS.buffer(8))), table.attrs["count"]
    assert (set(table.correction), totals["correction"]) == ({"borrowed"}, "estimated")
    assert ((table.cars_low <= true) & (true <= table.cars_high)).mean() >= 0.9
    assert np.abs(table.cars_corrected - true).sum() < 0.6 * np.abs(table.cars - true).sum()
    assert totals["cars_low"] < true.sum() < totals["cars_high"]
    with pytest.raises(tilecar.TilecarError, match="other ground"):
        tilecar.count(scan, labels=labels)


def test_a_zone_without_plots_borrows_and_says_so(scan, labels, tmp_path):
    plots = tilecar.sample(scan, labels, seed=0)
    PARKS[2:].to_file(tmp_path / "park.gpkg")
    assert not plots.intersects(PARKS.geometry[2]).any()
    arguments = "count", scan, "--zones", tmp_path / "park.gpkg", "--labels", check(labels, TRUTH)
    output = run(*arguments, "--capacity", "spaces", "-o", tmp_path / "n.csv").output
    assert "1 borrowing from the whole sample" in output
    assert "Occupancy: " in output
    row = pd.read_csv(tmp_path / "n.csv").iloc[0]
    assert (row.correction, row.plots) == ("borrowed", 0)
    assert row.cars_low <= true_in(PARKS.geometry)[2] <= row.cars_high


def test_a_zone_that_the_user_draws_around_and_checks_is_exact(scan, labels):
    tilecar.sample(scan, labels, seed=0)
    areas = gpd.read_file(labels, layer="areas")
    pd.concat([areas, PARKS[:1].buffer(1).to_frame("geometry")]).assign(checked=True).to_file(labels, layer="areas")
    table = tilecar.count(scan, PARKS, labels=check(labels, TRUTH))
    assert (table.correction[0], table.cars_corrected[0]) == ("exact", true_in(PARKS.geometry)[0])
    low, _, high = corrected(scan, labels=labels)
    assert low < len(TRUTH) < high


def test_adding_plots_keeps_every_row_and_narrows_the_interval(scan, labels):
    tilecar.sample(scan, labels, seed=0)
    low, _, high = corrected(scan, labels=check(labels, TRUTH))
    before = [rows(labels, layer) for layer in ("areas", "cars")]
    result = run("sample", scan, "-o", labels, "--add", 60, "--seed", 0)
    assert "60 more plots" in result.output
    assert "With all 90 plots checked" in result.output
    for layer, old in zip(("areas", "cars"), before, strict=True):
        pd.testing.assert_frame_equal(rows(labels, layer)[old.columns][: len(old)], old)
    areas = gpd.read_file(labels, layer="areas")
    assert (areas["plot"].tolist(), areas.checked.sum()) == (list(range(1, 91)), 30)
    assert areas.union_all().area == pytest.approx(90 * 2500)
    assert len(gpd.read_file(labels, layer="areas", bbox=areas.geometry[89].centroid.buffer(1).bounds)) == 1
    assert corrected(scan, labels=labels)[::2] == (low, high)
    new_low, _, new_high = corrected(scan, labels=check(labels, TRUTH))
    assert new_low < len(TRUTH) < new_high < new_low + 0.7 * (high - low)


def test_added_plots_are_filled_in_once_and_deleted_cars_stay_deleted(scan, labels):
    first = tilecar.sample(scan, labels, zones=PARKS[:1], plots=20, seed=0).union_all()
    cars = gpd.read_file(labels, layer="cars")
    cars[~cars.within(first)].to_file(labels, layer="cars")
    added = add_plots(labels, 999, scan)
    assert added.attrs["sample"]["support"]["total"] == "exact"
    cars = gpd.read_file(labels, layer="cars")
    assert not cars.within(first).any()
    assert cars.within(added.union_all()).sum() == shapely.within(points(FOUND[SCORE > 0.5]), added.union_all()).sum()
    assert corrected(scan, PARKS[:1], labels=check(labels, TRUTH)) == (true_in(PARKS.geometry)[0],) * 3
    with pytest.raises(tilecar.TilecarError, match="already has every plot"):
        add_plots(labels, 1, scan)


def test_plots_can_be_added_to_one_zone(scan, labels):
    tilecar.sample(scan, labels, seed=0)
    added = tilecar.sample(scan, labels, add=10, zones=PARKS[1:], seed=0)
    assert len(added) <= 5
    assert added.intersects(PARKS[1:].union_all()).all()
    assert tilecar.count(scan, PARKS[1:], labels=check(labels, TRUTH)).cars_high.tolist() == true_in(PARKS.geometry)[1:]
    low, _, high = corrected(scan, labels=labels)
    assert low < len(TRUTH) < high


def test_a_sample_of_the_first_release_can_be_topped_up(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "released/0.1.0", tmp_path / "0.1.0")
    scan, labels = stored / "cars.gpkg", stored / "labels.gpkg"
    assert running_total(labels) is None
    assert running_total(labels, scan).cars == pytest.approx(158.1, abs=0.05)
    assert len(tilecar.sample(scan, labels, add=3, bundle=stored / "plots.zip", source=stored / "town.tif")) == 3
    assert len(zipfile.ZipFile(stored / "plots.zip").namelist()) == 15
    assert corrected(scan, labels=labels)[1] == 158.1
    assert len(tilecar.sample(scan, labels, add=30)) == 5
    cars = gpd.read_file(labels, layer="cars")
    true = cars[~cars["ignore"]].within(gpd.read_file(labels, layer="areas").union_all()).sum()
    assert corrected(scan, labels=check(labels)) == (true,) * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"count": 0}, "at least 1"),
        ({"zones": gpd.GeoSeries([square(900, 900, 950, 950)], crs=CRS)}, "lie off the ground"),
        ({"other": FOUND + 3}, "other imagery"),
    ],
)
def test_a_refused_addition_changes_nothing(options, cause, scan, labels, tmp_path):
    tilecar.sample(scan, labels, zones=PARKS, seed=0)
    before, options = labels.read_bytes(), {"count": 5, **options}
    if "other" in options:
        options["cars"] = write_scored(tmp_path / "b.gpkg", options.pop("other"), SCORE, square(0, 0, 1000, 1000))
    with pytest.raises(tilecar.TilecarError, match=cause):
        add_plots(labels, **options)
    assert labels.read_bytes() == before


@pytest.mark.parametrize("zones", [None, PARKS])
def test_the_running_total_needs_no_scan_and_equals_the_count(zones, scan, labels):
    tilecar.sample(scan, labels, zones=zones, seed=0)
    add_plots(labels, 10, seed=0)
    design = container.items(labels)
    assert running_total(labels) is None
    cars = gpd.read_file(labels, layer="cars")
    with closing(sqlite3.connect(labels)) as database, database:
        database.execute("DELETE FROM cars WHERE score < 0.7")
        database.execute("UPDATE gpkg_metadata SET metadata = replace(metadata, 'cars.gpkg', 'gone.gpkg')")
    assert (design["scan"] != metadata_of(labels).scan, (cars.score < 0.7).any()) == (True, True)
    tick(labels, 7)
    assert running_total(labels) is None
    for last in (8, 30, 33, 40):
        tick(labels, last)
        total = running_total(labels)
        assert (total.low, total.cars, total.high) == pytest.approx(corrected(scan, zones, labels=labels), abs=0.2)


def test_skipping_a_kind_of_ground_is_refused(scan, labels):
    plots = tilecar.sample(scan, labels, seed=0)
    with pytest.raises(tilecar.TilecarError, match="no usable checked plot of stratum 1"):
        tilecar.count(scan, labels=check(labels, TRUTH, plots.stratum > 2))


def test_a_sample_records_its_scan_and_its_doubtful_detections(scan, labels):
    plots = tilecar.sample(scan, labels, seed=0)
    metadata = metadata_of(labels)
    assert (labels.parent / metadata.scan).samefile(scan)
    assert (metadata.date, metadata.attribution, metadata.scanned.model) == ("2026-04-12", ["=City"], "a")
    doubtful = points(FOUND[SCORE < 0.5])
    for plot, listed in zip(plots.geometry, doubtful_in(plots, plots.crs.to_wkt()), strict=True):
        expected = shapely.get_coordinates(doubtful[shapely.within(doubtful, plot)])
        assert sorted(listed[:, :2].round(1).tolist()) == sorted(expected.round(1).tolist())


def test_the_flight_reaches_the_count(scan, tmp_path):
    assert "Flown: 2026-04-12.\nImagery: =City" in run("count", scan, "-o", tmp_path / "n.gpkg").output
    items = container.items(tmp_path / "n.gpkg")
    assert (items["date"], items["attribution"], items["scanned"]["model"]) == ("2026-04-12", ["=City"], "a")
    assert json.loads(run("count", scan, "-o", tmp_path / "n.csv", "--json").output)["date"] == "2026-04-12"
    row = pd.read_csv(tmp_path / "n.csv").iloc[0]
    assert (row.flight_date, row.imagery_credit) == ("2026-04-12", "'=City")


def test_assigned_cars_keep_their_group_and_missed_ones_go_by_the_ground(labels, tmp_path):
    parked, moving, missed, false = [(10, 10), (20, 10), (60, 10)], [(30, 10)], [(70, 10), (70, 40)], [(80, 10)]
    path = write_scored(tmp_path / "a.gpkg", parked + moving + false, 0.9, square(0, 0, 100, 50))
    tilecar.sample(path, labels)
    scan = open_scan(path)
    corrector = Corrector(scan, check(labels, parked + moving + missed), Observed.by([scan], None))
    ground = [square(0, 5, 50, 15), square(50, 5, 100, 15), square(200, 5, 250, 15)]
    xy = scan.centres("cars", scan.metric_wkt).xy
    result = corrector.correct(AssignedGroups(3, ground, [0, 1, 2], xy, [0, 0, 1, -1, 1]))
    np.testing.assert_equal(result.cars, [2, 2, np.nan])
    assert result.basis.tolist() == ["exact", "exact", None]
    assert result.totals(np.array([4, 4, np.nan]))["occupancy_high"] == 0.5


def test_a_study_stands_for_its_streets_and_car_parks(scan, labels, tmp_path):
    inputs = {"streets": STREETS[:3].to_frame("geometry"), "car_parks": PARKS[1:2]}
    tilecar.parking(scan, output=tmp_path / "study.gpkg", **inputs)
    plots = tilecar.sample(scan, labels, zones=tmp_path / "study.gpkg", seed=0)
    assert plots.within(STREETS[:3].buffer(20).union_all() | PARKS.geometry[1].buffer(0.01)).all()
    totals = tilecar.parking(scan, labels=check(labels, TRUTH), **inputs).attrs["parking"]
    assert (totals["kerbs"]["correction"], totals["car_parks"]["correction"]) == ("estimated", "exact")
    assert totals["car_parks"]["cars_corrected"] == true_in(PARKS.geometry)[1]
