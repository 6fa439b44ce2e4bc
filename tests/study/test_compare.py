import geopandas as gpd
import numpy as np
import pyogrio
import pytest
from affine import Affine

import tilecar
from tilecar.study.pairing import survey_shift
from tilecar.synthetic.town import CRS

from ..scenery import run, square, write_raster
from .made_scans import write_scored

GROUND, EAST = square(0, 0, 200, 100), np.array([1, 0])
BAYS = np.mgrid[6:190:2.5, 8:95:12].reshape(2, -1).T
CHANCE = np.random.default_rng(0).random((3, len(BAYS)))
FIRST, STRANGERS = CHANCE[0] < 0.6, CHANCE[1] < 0.6
SECOND = np.where(CHANCE[2] < 0.6, FIRST, STRANGERS)


def totals(*arguments, **options):
    return tilecar.compare(*arguments, **options).attrs["compare"]


def test_a_flight_that_lies_5_5_m_off_vacates_no_place(town, town_scan, town_cars, tmp_path):
    moved = write_raster(tmp_path / "a.tif", town.pixels, Affine.translation(5.5, 0) @ town.transform)
    tilecar.scan(moved, tmp_path / "a.gpkg")
    result = totals(town_scan, tmp_path / "a.gpkg")
    assert result["shift_m"] == pytest.approx([5.5, 0], abs=0.1)
    # The shift moves the detector's cells too, so a false alarm at the threshold may come or go. No car does.
    assert result["places"]["both"] >= len(town.cars)
    assert result["places"]["before"] <= len(town_cars) - len(town.cars)
    assert result["places"]["after"] <= 3


@pytest.mark.parametrize("shift", [(0, 0), (2.5, 0), (5, 0), (-7.5, 12), (3, -24)])
def test_a_shift_is_found_even_by_whole_bays_and_rows(shift):
    noise = np.random.default_rng(0).normal(0, 0.2, (SECOND.sum(), 2))
    assert -survey_shift(BAYS[FIRST], BAYS[SECOND] + shift + noise) == pytest.approx(shift, abs=0.1)


@pytest.mark.parametrize(
    "second",
    [
        BAYS[STRANGERS] + 5 * EAST,
        BAYS[FIRST] + 40 * EAST,
        BAYS[FIRST] + 70 * EAST,
        BAYS[FIRST][:3] + 5 * EAST,
        BAYS[FIRST] + np.where(BAYS[FIRST, :1] < 98, 3, -3),
        np.random.default_rng(0).uniform(0, (200, 100), (400, 2)),
        np.empty((0, 2)),
    ],
    ids=["other cars in the same bays", "far", "very far", "few", "two shifts", "unrelated", "none"],
)
def test_a_shift_that_the_cars_do_not_show_is_unknown(second):
    assert survey_shift(BAYS[FIRST], second) is None


def test_a_few_cars_that_have_not_moved_show_that_there_is_no_shift():
    assert survey_shift(BAYS[FIRST][:4], BAYS[FIRST][:4]) == pytest.approx([0, 0])


def test_without_the_shift_there_are_counts_but_no_places(tmp_path):
    before = write_scored(tmp_path / "a.gpkg", BAYS[FIRST], 0.9, GROUND)
    after = write_scored(tmp_path / "b.gpkg", BAYS[STRANGERS] + 5 * EAST, 0.9, GROUND)
    assert "unknown" in run("compare", before, after, "-o", tmp_path / "c.gpkg").stdout
    assert "places" not in pyogrio.list_layers(tmp_path / "c.gpkg")[:, 0]
    result = totals(before, after)
    assert (result["shift_m"], result["places"], result["change"]) == (None, None, STRANGERS.sum() - FIRST.sum())


def test_cars_that_a_shift_takes_off_the_imagery_have_not_left(tmp_path):
    moved = BAYS[FIRST] + 20 * EAST
    before = write_scored(tmp_path / "a.gpkg", BAYS[FIRST], 0.9, GROUND)
    result = totals(before, write_scored(tmp_path / "b.gpkg", moved[moved[:, 0] < 200], 0.9, GROUND))
    assert (result["change"], result["places"]["before"]) == (0, 0)


@pytest.mark.parametrize(
    ("min_scores", "suffix", "level"),
    [((0.3, 0.8), "gpkg", 0.3), ((0.8, 0.3), "gpkg", 0.8), ((0.3, 0.8), "parquet", 0.8), ((0.8, 0.3), "geojson", 0.8)],
)
def test_two_thresholds_do_not_read_as_a_change(min_scores, suffix, level, tmp_path):
    score = CHANCE[2][FIRST].clip(0.05)
    result = totals(
        *(
            write_scored(tmp_path / f"{each}.{suffix}", BAYS[FIRST], score, GROUND, min_score=each)
            for each in min_scores
        )
    )
    assert (result["change"], result["min_score"]) == (0, level)
    assert result["places"] == {"both": (score >= level).sum(), "before": 0, "after": 0}


def test_two_models_need_a_sample_of_each(tmp_path):
    scans = [
        write_scored(tmp_path / "a.gpkg", BAYS[FIRST], 0.9, GROUND),
        write_scored(tmp_path / "b.gpkg", BAYS[FIRST & SECOND], 0.9, GROUND, model="b"),
    ]
    with pytest.raises(tilecar.TilecarError, match="different models"):
        tilecar.compare(*scans)
    tilecar.sample(scans[0], labels := tmp_path / "labels.gpkg").assign(checked=True).to_file(labels, layer="areas")
    result = totals(*scans, labels_before=labels, labels_after=labels)
    assert result["change"] < result["change_low"] == result["change_high"] == 0


def test_places_are_those_in_the_zones(tmp_path):
    scans = [write_scored(tmp_path / f"{i}.gpkg", BAYS[each], 0.9, GROUND) for i, each in enumerate((FIRST, SECOND))]
    zones = gpd.GeoSeries([square(0, 0, 50, 100), square(30, 0, 70, 100), square(300, 0, 400, 100)], crs=CRS)
    result, is_inside = totals(*scans, tmp_path / "c.gpkg", zones=zones), BAYS[:, 0] < 70
    first, second = FIRST & is_inside, SECOND & is_inside
    expected = {"both": (first & second).sum(), "before": (first & ~second).sum(), "after": (second & ~first).sum()}
    assert (result["cars_before"], result["cars_after"], result["places"]) == (first.sum(), second.sum(), expected)
    assert gpd.read_file(tmp_path / "c.gpkg", layer="places").occupied.value_counts().to_dict() == expected
