import csv
import sqlite3

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import tilecar
from tilecar.synthetic.town import CRS

from ..scenery import points, run, square, write_scan

CARS = [(10, 10), (20, 10), (50, 10), (60, 10), (90, 90)]


@pytest.fixture
def scan(tmp_path):
    return write_scan(
        tmp_path / "cars.gpkg", CARS, {"scanned": square(0, 0, 100, 100), "failed": square(100, 0, 200, 100)}
    )


def zones(*shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=CRS)


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize("crs", [CRS, 4326, 2154])
def test_counts_shares_and_occupancy(crs, scan, tmp_path, caplog):
    shapes = square(0, 0, 40, 50), square(0, 60, 50, 100), square(80, 50, 120, 100), square(150, 0, 190, 50), None
    zones(*shapes, name=["é", "b", "c", "d", "e"], spaces=[4, 9, 10, 5, 1]).to_crs(crs).to_file(tmp_path / "zones.gpkg")
    assert (
        run(
            "count", scan, "--zones", tmp_path / "zones.gpkg", "--capacity", "Spaces", "-o", tmp_path / "n.gpkg"
        ).exit_code
        == 0
    )
    table = gpd.read_file(tmp_path / "n.gpkg", layer="zones")
    assert (table.name[0], table.crs, values(table.cars)) == ("é", crs, [2, 0, 1, None, None])
    assert table.observed_share.tolist() == pytest.approx([1, 1, 0.5, 0, 0], abs=1e-3)
    assert values(table.occupancy) == pytest.approx([0.5, 0, 0.2, None, None], abs=1e-3)
    assert values(table.cars_per_ha) == pytest.approx([10, 0, 10, None, None], abs=0.02)
    assert "first number 5, have no usable shape" in caplog.text


def test_a_car_on_a_border_or_near_two_lines_counts_once(scan):
    assert tilecar.count(scan, zones(square(0, 0, 50, 50), square(50, 0, 100, 50))).cars.tolist() == [3, 1]
    streets = zones(*(shapely.LineString(points([(x, 0), (x, 50)])) for x in (8, 12, 55)))
    assert tilecar.count(scan, streets, distance=9).cars.tolist() == [1, 1, 2]


def test_overlapping_zones_each_hold_their_cars(scan):
    table = tilecar.count(scan, nested := zones(square(0, 0, 100, 100), square(0, 0, 30, 30), kind=["a", "a"]))
    assert (table.cars.tolist(), table.attrs["count"]["cars"]) == ([5, 2], 5)
    assert tilecar.count(scan, nested, by="kind").cars.tolist() == [5]


def test_bays_sum_into_streets_and_exclusions_leave_count_and_capacity(scan):
    bays = zones(
        *(square(x - 2, 8, x + 2, 12) for x in (10, 20, 30, 50)), street=["A", "A", "A", "B"], n=1, bay=[1, 2, 3, 4]
    )
    table = tilecar.count(scan, bays, by="street", capacity="n", exclude=zones(square(15, 0, 25, 20)))
    assert table[["street", "n", "cars", "observed_capacity", "occupancy"]].to_numpy().tolist() == [
        ["A", 3, 1, 2, 0.5],
        ["B", 1, 1, 1, 1],
    ]
    assert "bay" not in table


def test_grid_density_and_edits(scan):
    assert values(tilecar.count(scan, grid=100).cars) == [5, None]
    np.testing.assert_equal(tilecar.density(scan, 100).to_numpy(), [[5, np.nan]])
    with sqlite3.connect(scan) as database:
        database.execute("DELETE FROM cars WHERE fid <= 2")
    zones(square(30, 30, 34, 32)).to_file(scan, layer="cars", mode="a")
    assert tilecar.count(scan).cars.tolist() == [4]


def test_awkward_columns_and_shapes(scan, tmp_path):
    bow_tie = shapely.Polygon(points([(0, 0), (70, 30), (70, 0), (0, 30)]))
    awkward = zones(bow_tie, square(80, 80, 99, 99), fid=[1, 1], Cars=["x", "y"], name=["=1+1", "<b>"], level=[-1, 2])
    for suffix in (".gpkg", ".csv"):
        tilecar.count(scan, awkward, tmp_path / f"n{suffix}")
    table = gpd.read_file(tmp_path / "n.gpkg", layer="zones")
    assert table[["fid_zone", "Cars_zone", "name", "cars"]].to_numpy().tolist() == [
        [1, "x", "=1+1", 4],
        [1, "y", "<b>", 1],
    ]
    row = next(csv.DictReader((tmp_path / "n.csv").read_text("utf-8-sig").splitlines()))
    assert (row["name"], row["level"], row["cars"], "moving" in row["counted"]) == ("'=1+1", "-1", "4", True)


@pytest.mark.parametrize(
    ("layer", "options", "cause"),
    [
        (gpd.GeoDataFrame(geometry=[square(0, 0, 9, 9)]), {}, "has no CRS"),
        (zones(shapely.LineString(points([(0, 0), (9, 0), (9, 9)]))), {}, "--distance"),
        (zones(square(0, 0, 9, 9).boundary, shapely.LineString(points([(0, 0), (9, 9)]))), {}, "first feature 2"),
        (zones(square(0, 0, 9, 9), n=["1,200"]), {"capacity": "n"}, "'1,200'"),
        (zones(square(0, 0, 9, 9), n=[1]), {"by": "street"}, "no column 'street'"),
    ],
)
def test_ambiguous_zones_are_refused(layer, options, cause, scan):
    with pytest.raises(tilecar.TilecarError, match=cause):
        tilecar.count(scan, layer, **options)


def test_a_file_of_several_layers_needs_one_named(scan):
    with pytest.raises(tilecar.TilecarError, match=r"\|layername="):
        tilecar.count(scan, scan)
    assert values(tilecar.count(scan, f"{scan}|layername=coverage").cars) == [5, None]


@pytest.mark.parametrize("shift", [(0, 0), (1.9, -0.8)])
def test_two_flights_are_compared_on_common_ground_despite_a_shift(shift, tmp_path):
    rng = np.random.default_rng(0)
    bays = np.array([(x, y) for x in np.arange(6, 190, 2.5) for y in range(8, 95, 6)])
    bays = bays[np.abs(bays[:, 0] - 100) > 4]
    first = rng.random(len(bays)) < 0.6
    second = np.where(rng.random(len(bays)) < 0.7, first, ~first)
    is_common = bays[:, 0] < 100
    before = write_scan(tmp_path / "a.gpkg", bays[first], {"scanned": square(0, 0, 200, 100)})
    after = write_scan(
        tmp_path / "b.gpkg", (bays + shift + rng.normal(0, 0.15, bays.shape))[second & is_common], crs=4326
    )
    table = tilecar.compare(
        before, after, tmp_path / "c.gpkg", zones=zones(square(0, 0, 200, 100), square(150, 0, 160, 9))
    )
    assert table.attrs["compare"]["shift_m"] == pytest.approx(shift, abs=0.1)
    first, second = first[is_common], second[is_common]
    assert values(table.change) == [second.sum() - first.sum(), None]
    places = gpd.read_file(tmp_path / "c.gpkg", layer="places").occupied.value_counts().to_dict()
    assert places == {
        "both": (first & second).sum(),
        "before": (first & ~second).sum(),
        "after": (second & ~first).sum(),
    }
