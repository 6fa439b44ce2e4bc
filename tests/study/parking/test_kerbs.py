import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import tilecar

from ...scenery import square
from .made import MAIN, areas, lines, rectangles, row, scan_of

PARKED = row(10, 62.2, 4.4)


def kerbs(streets, cars=PARKED, ground=(-50, -150, 300, 150), **options):
    return tilecar.parking(scan_of(cars, ground), streets=streets, **options).kerbs


def test_a_kerb_has_its_figures_and_one_without_a_sign_of_parking_has_unknown_spaces():
    left, right = (each for _, each in kerbs(lines(MAIN, ward=["North"])).iterrows())
    assert (left.ward, left.side, left.length_m, left.layout, left.cars) == ("North", "left", 208, "parallel", 10)
    assert (left.cars_per_100m, left.spaces, left.spaces_from, left.occupancy) == (4.81, 40, "estimated", 0.25)
    assert left.geometry.centroid.y - right.geometry.centroid.y == pytest.approx(8.7)
    assert (right.side, right.cars) == ("right", 0)
    assert right[["spaces", "spaces_from", "occupancy", "layout"]].isna().all()


@pytest.mark.parametrize(
    ("degrees", "step", "layout", "spaces"),
    [(0, 6, "parallel", 32), (55, 3.2, "diagonal", 52), (90, 2.6, "perpendicular", 104)],
)
def test_spaces_follow_the_layout_and_the_settings(degrees, step, layout, spaces):
    left = kerbs(lines(MAIN), row(20, 50, 5.3, step, degrees), parallel=6.5, diagonal=4, perpendicular=2).iloc[0]
    assert (left.layout, left.spaces) == (layout, spaces)


@pytest.mark.parametrize(
    ("other", "tags", "usable", "spaces"),
    [
        ([(104, -50), (104, 50)], {}, [187, 187], 17),
        ([(104, 0), (104, 50)], {}, [187, 208], 17),
        ([(104, 2), (104, 50)], {}, [187, 208], 17),
        ([(104, 1), (104, -50)], {}, [208, 187], 40),
        ([(104, -50), (104, 50)], {"bridge": "yes"}, [208, 208], 40),
        ([(104, -50), (104, 50)], {"tunnel": "yes"}, [208, 208], 40),
        ([(104, 0), (104, 50)], {"highway": "service", "service": "driveway"}, [204, 208], 38),
        ([(104, -8), (104, 8)], {"highway": "footway", "footway": "crossing"}, [204, 204], 38),
        ([(104, -8), (104, 8)], {"highway": None, "railway": "tram"}, [208, 208], 40),
    ],
    ids=["crossroads", "T", "undershoot", "overshoot", "bridge", "tunnel", "driveway", "crossing", "tramway"],
)
def test_junctions_and_driveways_take_kerb_on_their_own_side(other, tags, usable, spaces):
    columns = pd.DataFrame([{"highway": "residential"}, {"highway": "residential"} | tags])
    found = kerbs(lines(MAIN, other, **columns))
    assert (found.usable_m[:2].tolist(), found.spaces[0]) == (usable, spaces)


def test_unseen_kerb_is_never_free():
    streets = lines(MAIN, [(0, 500), (208, 500)], **{"parking:both": ["lane"] * 2})
    for found in kerbs(streets, ground=(0, -50, 104, 50)), kerbs(streets, exclude=areas([square(104, -9, 300, 9)])):
        assert found.observed_share.tolist() == [0.5, 0.5, 0, 0]
        assert (found.observed_spaces.tolist(), found.occupancy[:2].tolist()) == ([20, 20, 0, 0], [0.5, 0])
        assert found[["cars", "cars_per_100m", "occupancy"]][2:].isna().all(axis=None)


def test_given_spaces_go_before_estimates():
    bays = areas(rectangles(row(10, 97, 4.4), (5.8, 2)))
    for found, spaces in (
        (kerbs(lines(MAIN), bays=bays), 16),
        (kerbs(lines(MAIN, Capacity=["20"]), bays=bays), 20),
        (kerbs(lines(MAIN, places=[25]), capacity="places"), 25),
    ):
        assert (found.spaces[0], found.spaces_from[0], found.occupancy[0]) == (spaces, "given", 10 / spaces)
        assert np.isnan(found.spaces[1])


def test_kerbs_are_summed_by_name_by_column_and_in_districts():
    streets = lines(
        [(0, 0), (104, 0)],
        [(104, 0), (208, 0)],
        [(0, 80), (104, 80)],
        NAME=["High St", "High St ", None],
        ward=list("aab"),
    )
    cars, districts = scan_of(PARKED + row(10, 33.2, 76)), areas([square(0, -20, 52, 99), square(52, -20, 250, 99)])
    study = tilecar.parking(cars, streets=streets, zones=districts)
    assert study.streets[["NAME", "cars", "spaces", "length_m"]].fillna("").values.tolist() == [
        ["High St", 10, 40, 416],
        ["", 5, 20, 208],
    ]
    assert study.zones[["kerbside", "spaces"]].values.tolist() == [[13, 20], [2, 40]]
    assert tilecar.parking(cars, streets=streets, by="WARD").streets.ward.tolist() == ["a", "b"]


def test_an_osmnx_geopackage_is_taken_as_it_is(tmp_path):
    edges = lines(MAIN, MAIN[::-1], highway=["['residential', 'service']"] * 2, osmid=["[1, 2]"] * 2).to_crs(4326)
    edges.set_geometry(edges.boundary).to_file(tmp_path / "graph.gpkg", layer="nodes")
    edges.to_file(tmp_path / "graph.gpkg", layer="edges")
    assert kerbs(tmp_path / "graph.gpkg").cars.tolist() == [10, 0]
    listed = edges.assign(highway=[["residential", "service"]] * 2, osmid=[[1, 2], 3], u=[1, 2], v=[2, 1]).set_index(
        ["u", "v"]
    )
    assert kerbs(listed, output=tmp_path / "study.gpkg").cars.tolist() == [10, 0]
    assert gpd.read_file(tmp_path / "study.gpkg", layer="kerbs").osmid[0] == "[1, 2]"


def test_a_ring_has_an_inner_and_an_outer_kerb():
    turn = np.radians(np.arange(0, 360, 8))
    ring = shapely.get_coordinates(shapely.Point(100, 0).buffer(40).exterior)
    cars = np.column_stack([100 + 44 * np.cos(turn), 44 * np.sin(turn), np.degrees(turn) + 90])
    assert sorted(kerbs(lines(ring), cars).cars) == [0, 45]
