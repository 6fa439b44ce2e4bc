"""Zones and exclusions that are far away, misplaced, incomplete or very many."""

import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import tilecar
from tilecar.files.vectors.region import Region
from tilecar.synthetic.town import CRS

from ..scenery import points, square, write_scan

CARS = [(10, 10), (20, 10), (30, 30), (60, 10), (90, 90)]
WEST, EAST, UNSEEN = square(0, 0, 50, 100), square(50, 0, 100, 100), square(200, 0, 250, 100)
SINGAPORE = shapely.box(103.8, 1.3, 103.81, 1.31)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("scan") / "cars.gpkg", CARS)


def zones(*shapes, crs=CRS, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=crs)


def in_degrees(shape):
    return zones(shape).to_crs(4326).geometry[0]


def swapped(frame):
    return frame.set_geometry(frame.geometry.transform(np.fliplr))


@pytest.mark.parametrize("far", [SINGAPORE, shapely.box(-171.1, -49, -170.9, -48), shapely.box(-180, -90, 180, -60)])
@pytest.mark.parametrize("crs", [4326, 4087])
def test_a_far_zone_is_unseen(far, crs, scan, tmp_path):
    layer = zones(in_degrees(WEST), far, in_degrees(EAST), crs=4326).to_crs(crs)
    table = tilecar.count(scan, layer, tmp_path / "n.gpkg")
    assert (table.cars.tolist(), table.observed_share[1]) == ([3, pd.NA, 2], 0)
    assert table.geometry.equals(layer.geometry)


def test_far_ground_is_part_of_its_row(scan):
    table = tilecar.count(scan, zones(in_degrees(WEST), SINGAPORE, crs=4326, owner=["city", "city"]), by="owner")
    assert (table.cars[0], table.observed_share[0]) == (3, pytest.approx(5000 / (5000 + 1113 * 1106), rel=0.01))
    streets = zones(*(shapely.LineString(each.exterior) for each in (in_degrees(WEST), SINGAPORE)), crs=4326)
    assert tilecar.count(scan, streets, distance=11).cars.tolist() == [3, pd.NA]


@pytest.mark.parametrize("bounds", [(5, 45, 15, 55), (-180, -90, 180, 90), (0, 0, 370, 80), (365, 45, 375, 55)])
def test_a_zone_vastly_larger_than_the_scan_has_its_cars(bounds, scan):
    table = tilecar.count(scan, zones(shapely.box(*bounds), crs=4326))
    assert (table.cars[0], table.cars_per_ha[0]) == (5, 5)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (swapped(zones(WEST).to_crs(4326)), "x and y are swapped"),
        (swapped(zones(WEST)), "x and y are swapped"),
        (swapped(zones(WEST).to_crs(31467)), "x and y are swapped"),
        (zones(WEST, crs=32633), "are in EPSG:32632, and not in EPSG:32633"),
        (zones(WEST, crs=3857), "are in EPSG:32632"),
        (zones(in_degrees(WEST)), "are in EPSG:4326"),
        (swapped(zones(in_degrees(WEST))), "swapped and its coordinates are in EPSG:4326"),
        (zones(WEST).to_crs(3857).set_crs(CRS, allow_override=True), "are in EPSG:3857"),
        (swapped(zones(SINGAPORE, crs=4326)), "x and y are swapped"),
    ],
)
def test_a_layer_that_misses_by_mistake_is_refused(layer, cause, scan):
    for option in ("exclude", "zones"):
        with pytest.raises(tilecar.TilecarError, match=cause):
            tilecar.count(scan, **{option: layer})
    with pytest.raises(tilecar.TilecarError, match=cause):
        Region.read(layer, None, zones(WEST).crs.to_wkt(), WEST.bounds)


@pytest.mark.parametrize("layer", [zones(UNSEEN), zones(SINGAPORE, crs=4326), zones(SINGAPORE, crs=4326).to_crs(3414)])
def test_an_exclusion_that_lies_elsewhere_is_usable(layer, scan, caplog):
    assert tilecar.count(scan, exclude=layer).cars.tolist() == [5]
    assert "None of the polygons of The GeoDataFrame lies on the surveyed ground" in caplog.text


def test_a_row_with_a_gap_in_its_capacity_claims_no_occupancy(scan, caplog):
    table = tilecar.count(
        scan, zones(WEST, EAST, spaces=[6, None], owner=["city", "city"]), by="owner", capacity="spaces"
    )
    assert table.cars[0] == 5
    assert table.loc[0, ["spaces", "observed_capacity", "occupancy"]].isna().all()
    assert "'spaces' is empty for some of their zones, first for feature 2" in caplog.text


def test_a_gap_on_unseen_ground_does_no_harm(scan):
    table = tilecar.count(
        scan, zones(WEST, UNSEEN, spaces=[6, None], owner=["city", "city"]), by="owner", capacity="spaces"
    )
    assert table.loc[0, ["cars", "observed_capacity", "occupancy"]].tolist() == [3, 6, 0.5]


def legend(path):
    """For each zone, the labels and symbols of the style's rules that draw it. The filters are also SQL."""
    with closing(sqlite3.connect(path)) as database:
        qml = ElementTree.fromstring(database.execute("SELECT styleQML FROM layer_styles").fetchone()[0])
        drawn = {fid: [] for (fid,) in database.execute("SELECT fid FROM zones")}
        for rule in qml.iter("rule"):
            symbol = qml.find(f".//symbol[@name='{rule.get('symbol')}']").get("type")
            for (fid,) in database.execute(f"SELECT fid FROM zones WHERE {rule.get('filter')}"):
                drawn[fid].append((rule.get("label"), symbol))
    return list(drawn.values())


def test_the_style_draws_every_zone_as_what_it_is(scan, tmp_path):
    tilecar.count(scan, zones(WEST, EAST, EAST, UNSEEN, n=[6, None, 0, 6]), tmp_path / "a.gpkg", capacity="n")
    labels = ["50% to 70%", "Capacity unknown or 0", "Capacity unknown or 0", "Not observed"]
    assert legend(tmp_path / "a.gpkg") == [[(label, "fill")] for label in labels]
    tilecar.count(scan, zones(*points([(10, 10)]), occupancy=["full"]), tmp_path / "b.gpkg", distance=5)
    [[(label, symbol)]] = legend(tmp_path / "b.gpkg")
    assert ("cars/ha" in label, symbol) == (True, "marker")


def exclude_trees(folder, trees, **zoning):
    """Count as many cars as trees, on ground that grows with their number."""
    side, rng = (trees * 400) ** 0.5, np.random.default_rng(0)
    xy, ground = rng.random((trees, 2)) * side, square(0, 0, side, side)
    crowns = shapely.buffer(points(rng.random((trees, 2)) * side), rng.uniform(2, 9, trees), quad_segs=4)
    scan = write_scan(folder / f"{trees}.gpkg", xy, {"scanned": ground})
    table = tilecar.count(scan, exclude=zones(*crowns), **zoning)
    return table, ground, crowns, points(xy)


def test_many_exclusions_leave_the_right_ground(tmp_path):
    table, ground, crowns, cars = exclude_trees(tmp_path, 600)
    rest = ground - shapely.union_all(crowns)
    assert (table.cars[0], table.observed_share[0]) == (shapely.intersects(rest, cars).sum(), 1)
    assert table.cars_per_ha[0] == pytest.approx(table.cars[0] / rest.area * 1e4, abs=1e-3)
    assert (table.geometry[0] ^ rest).area < 1e-3


def test_the_overlays_of_an_exclusion_grow_as_the_job_does(tmp_path, monkeypatch):
    vertices = []

    def counting(overlay):
        def counted(*shapes, **options):
            vertices[-1] += sum(np.broadcast_arrays(*map(shapely.get_num_coordinates, shapes))).sum()
            return overlay(*shapes, **options)

        return counted

    for name in ("intersection", "difference", "covers"):
        monkeypatch.setattr(shapely, name, counting(getattr(shapely, name)))
    for trees in (300, 3000):
        vertices.append(0)
        exclude_trees(tmp_path, trees)
    assert vertices[1] < 11 * vertices[0]
