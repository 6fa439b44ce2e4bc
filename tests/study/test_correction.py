from functools import partial

import geopandas as gpd
import numpy as np
import pytest

import tilecar
from benchmarks.cities import EVERYWHERE, change_of, city, count_of, coverage_and_width, zones_of
from tilecar.study.sampling.draw import weights
from tilecar.synthetic.town import CRS

from ..scenery import points, square, write_labels, write_scan
from .made_scans import check, corrected, write_scored

HIDING = partial(city, rate=0.05, hides=0.7)


def test_the_interval_covers_the_truth_and_is_no_wider_than_it_must_be():
    coverage, width = coverage_and_width(count_of(city), 200)
    assert coverage >= 0.95
    assert width < 0.2


@pytest.mark.parametrize(
    ("run", "runs"),
    [
        (count_of(HIDING), 100),
        (count_of(partial(city, rate=0.1, hides=0.7)), 100),
        (count_of(partial(city, rate=0.05, false_cars=1)), 100),
        (count_of(HIDING, checked=10), 60),
        (count_of(HIDING, more=[(40, EVERYWHERE)]), 100),
        (count_of(HIDING, within=slice(200), more=[(20, slice(200))]), 100),
        (zones_of(HIDING, 1), 25),
        (zones_of(HIDING, 40, more=[(20, EVERYWHERE)]), 40),
        (change_of(count_of(city), count_of(HIDING)), 60),
    ],
    ids=[
        "1 in 20 hides",
        "1 in 10",
        "false cars",
        "first few",
        "topped up",
        "zone topped up",
        "tiny",
        "small",
        "change",
    ],
)
def test_the_interval_covers_errors_that_few_plots_hold(run, runs):
    assert coverage_and_width(run, runs)[0] >= 0.92


def test_draws_on_different_ground_add_up_to_all_of_it():
    each, zone = city(np.random.default_rng(0)), np.zeros(3200, int)
    draws = [(30, EVERYWHERE), (20, slice(800)), (10, EVERYWHERE)]
    designs = [each.sample(np.random.default_rng(seed), draws, zone) for seed in range(80)]
    totals = [weights(design, np.ones(60, bool)) @ each.true[design.index] for design in designs]
    assert np.mean(totals) == pytest.approx(each.true.sum(), rel=0.03)


def test_doubtful_detections_narrow_the_interval():
    (_, blind), (coverage, width) = (
        coverage_and_width(count_of(partial(HIDING, doubted=each)), 100) for each in (0, 0.5)
    )
    assert coverage >= 0.9
    assert width < 0.9 * blind


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    """The same 6,000 cars, of which one scan finds 95% and the other 70%."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("flights")
    truth, ground = rng.uniform(0, 1000, (6000, 2)), {"scanned": square(0, 0, 1000, 1000)}
    return truth, [
        write_scan(folder / f"{recall}.gpkg", truth[rng.random(6000) < recall], ground) for recall in (0.95, 0.7)
    ]


def test_a_checked_sample_corrects_the_total_and_each_zone(flights, tmp_path):
    truth, (_, scan) = flights
    zones = gpd.GeoSeries([square(0, 0, 500, 1000), square(500, 0, 1000, 950), square(500, 950, 1000, 1000)], crs=CRS)
    plots = tilecar.sample(scan, labels := tmp_path / "labels.gpkg", plots=50, zones=zones, seed=0)
    assert (len(plots), plots.weight.sum(), plots.checked.any()) == (50, pytest.approx(400), False)
    with pytest.raises(tilecar.TilecarError, match="no checked polygon"):
        tilecar.count(scan, labels=labels)
    table = tilecar.count(scan, zones, labels=check(labels, truth, slice(45)))
    totals = table.attrs["count"]
    assert totals["cars"] < totals["cars_low"] < 6000 < totals["cars_high"] < 6800
    assert table.cars_low[0] < (truth[:, 0] < 500).sum() < table.cars_high[0]
    assert table.correction[:2].tolist() == ["estimated"] * 2


def test_checked_plots_are_never_replaced(town_scan, town_labels):
    with pytest.raises(tilecar.TilecarError, match="has checked plots"):
        tilecar.sample(town_scan, town_labels, overwrite=True)


def test_a_drop_in_recall_does_not_read_as_fewer_cars(flights, tmp_path):
    truth, scans = flights
    for seed, scan in enumerate(scans):
        tilecar.sample(scan, tmp_path / f"{seed}.gpkg", seed=seed)
    first, second = (check(tmp_path / f"{seed}.gpkg", truth) for seed in (0, 1))
    totals = tilecar.compare(*scans, labels_before=first, labels_after=second).attrs["compare"]
    assert totals["change"] < totals["change_low"] < 0 < totals["change_high"]


def test_areas_that_were_not_drawn_at_random_speak_only_for_themselves(flights, tmp_path, caplog):
    truth, (_, scan) = flights
    labels = write_labels(tmp_path / "labels.gpkg", points(truth), [square(0, 0, 100, 100), square(50, 0, 150, 100)])
    with pytest.raises(tilecar.TilecarError, match="not a random sample"):
        tilecar.count(scan, labels=labels)
    table = tilecar.count(scan, gpd.GeoSeries([square(0, 0, 150, 90), square(0, 90, 150, 200)], crs=CRS), labels=labels)
    assert table.correction.fillna("none").tolist() == ["exact", "none"]
    assert table.cars_low[0] == table.cars_high[0] == (truth < (150, 90)).all(1).sum()
    assert "cars_corrected" not in table.attrs["count"]
    assert "Only 1 of 2 zones are corrected" in caplog.text


@pytest.mark.parametrize("side_m", [90, 230])
def test_a_sample_of_all_the_ground_gives_the_exact_count(side_m, tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, side_m, (200, 2))
    found = np.vstack([truth[:170], rng.uniform(0, side_m, (9, 2))])
    scan = write_scored(tmp_path / "a.gpkg", found, rng.uniform(0.3, 1, 179), square(0, 0, side_m, side_m))
    tilecar.sample(scan, labels := tmp_path / "labels.gpkg", plots=99)
    assert corrected(scan, labels=check(labels, truth)) == (200, 200, 200)
    table = tilecar.count(scan, grid=100, labels=labels)
    assert table.cars_low.sum() == table.cars_high.sum() == 200


def test_a_faultless_sample_does_not_claim_a_faultless_scan(flights, tmp_path):
    empty = write_scan(tmp_path / "empty.gpkg", [], {"scanned": square(0, 0, 1000, 1000)})
    for scan in (flights[1][0], empty):
        tilecar.sample(scan, labels := tmp_path / f"labels-{scan.name}", seed=0)
        low, cars, high = corrected(scan, labels=check(labels))
        assert low <= 0.95 * cars <= 1.05 * cars < high


def test_the_draw_favours_plots_with_doubtful_detections(tmp_path):
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.uniform(0, 1000, (1000, 2)), rng.uniform(0, (100, 1000), (1000, 2))])
    scan = write_scored(tmp_path / "a.gpkg", xy, np.repeat([0.99, 0.4], 1000), square(0, 0, 1000, 1000))
    plots = tilecar.sample(scan, tmp_path / "labels.gpkg", seed=0)
    assert plots.within(square(0, 0, 100, 1000)).sum() >= 8  # of 30, on a tenth of the ground


def test_zones_without_plots_are_refused(flights, tmp_path):
    truth, (scan, _) = flights
    tilecar.sample(scan, labels := tmp_path / "labels.gpkg", seed=0)
    with pytest.raises(tilecar.TilecarError, match="Only 0 checked plots"):
        tilecar.count(scan, gpd.GeoSeries([square(2000, 0, 2100, 50)], crs=CRS), labels=check(labels, truth))
