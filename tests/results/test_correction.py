import geopandas as gpd
import numpy as np
import pytest

import tilecar
from tilecar.results.estimate import draw, estimate
from tilecar.synthetic.town import CRS

from ..scenery import points, square, write_scan


def city(rng):
    """Cars in clusters, over eight districts with their own rates of misses and false alarms."""
    district = np.repeat(np.arange(8), 400)
    cars = rng.poisson(rng.uniform(1, 12, 8)[district] * rng.gamma(0.6, 1 / 0.6, len(district)))
    found = rng.binomial(cars, rng.uniform(0.78, 0.98, 8)[district])
    return cars, found + rng.poisson(rng.uniform(0.02, 0.4, 8)[district])


def test_the_interval_covers_the_truth_in_95_of_100_cities():
    covered = 0
    for rng in map(np.random.default_rng, range(1000)):
        cars, found = city(rng)
        plots = draw(found, np.zeros(len(found)), 30, rng)
        low, high = estimate(
            found.sum(), len(found), found[plots.index], cars[plots.index], np.ones(30), plots.weight.to_numpy()
        ).interval
        covered += low <= cars.sum() <= high
    print(covered)
    assert 930 <= covered <= 970


def check(path, truth, plots=slice(None)):
    """Do the user's part: put the true cars in, and tick the plots."""
    areas = gpd.read_file(path, layer="areas")
    areas.loc[areas.index[plots], "checked"] = True
    areas.to_file(path, layer="areas")
    gpd.GeoDataFrame(geometry=points(truth), crs=CRS).to_file(path, layer="cars")
    return path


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
    assert table.cars_corrected.isna().tolist() == [False, False, True]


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


def test_areas_that_were_not_drawn_at_random_are_refused(town_scan, town_labels):
    with pytest.raises(tilecar.TilecarError, match="not a random sample"):
        tilecar.count(town_scan, labels=town_labels)
