from dataclasses import replace
from importlib.util import find_spec

import cv2
import geopandas as gpd
import numpy as np
import pytest
import shapely

import tilecar
from tilecar.detector.model_file import fingerprint, load_model
from tilecar.files import container
from tilecar.learning.mining import Round
from tilecar.learning.recipes import zhu
from tilecar.synthetic.town import CRS

from ..scenery import run, square, write_labels, write_raster

QUARTERS = [square(x, y, x + 72, y + 78) for x in (2, 76, 150) for y in (-157, -78)]


@pytest.fixture(scope="module")
def labels(town, tmp_path_factory):
    path = tmp_path_factory.mktemp("points") / "labels.gpkg"
    return write_labels(path, shapely.points(town.cars[:, 0]), QUARTERS, "EPSG:4326")


def test_sample_correct_adapt_and_count_on_strange_imagery(town, tmp_path):
    negative = write_raster(tmp_path / "a.tif", 255 - cv2.GaussianBlur(town.pixels, (0, 0), 2.5), town.transform)
    tilecar.scan(negative, before := tmp_path / "before.gpkg")
    labels, model = tmp_path / "labels.gpkg", tmp_path / "city.tilecar"
    assert (
        run("sample", before, "-o", labels, "--plots", 12, "--seed", 1, "--bundle", tmp_path / "plots.zip").exit_code
        == 0
    )
    gpd.read_file(labels, layer="areas").assign(checked=True).to_file(labels, layer="areas")
    gpd.GeoDataFrame(geometry=shapely.points(town.cars[:, 0]), crs=CRS).to_file(labels, layer="cars")
    report = tilecar.train(tmp_path / "plots.zip", labels, model)
    assert report["adapted"]
    assert report["after"]["errors"] < 0.85 * report["before"]["errors"]
    tilecar.scan(negative, after := tmp_path / "after.gpkg", model=model)
    assert "trained or tuned on 100%" in run("evaluate", after, labels).stderr
    totals = tilecar.count(after, labels=labels).attrs["count"]
    assert totals["cars_low"] <= len(town.cars) <= totals["cars_high"]
    plots = tilecar.sample(after, everything := tmp_path / "everything.gpkg", plots=99)
    plots.assign(checked=True).to_file(everything, layer="areas")
    gpd.GeoDataFrame(geometry=shapely.points(town.cars[:, 0]), crs=CRS).to_file(everything, layer="cars")
    totals = tilecar.count(after, labels=everything).attrs["count"]
    assert totals["cars_low"] == len(town.cars) == totals["cars_high"]


def test_adapting_to_a_second_survey_keeps_the_first(town, town_labels, labels, tmp_path):
    grain = np.random.default_rng(0).normal(30, 7, town.pixels.shape)
    surveys = {
        "negative": 255 - cv2.GaussianBlur(town.pixels, (0, 0), 2.5),
        "murky": (cv2.GaussianBlur(town.pixels, (0, 0), 4.5) * 0.35 + grain).clip(0, 255).astype(np.uint8),
    }
    first, second = (write_raster(tmp_path / f"{name}.tif", each, town.transform) for name, each in surveys.items())

    def f1(source, model):
        tilecar.scan(source, tmp_path / "cars.gpkg", model=model, overwrite=True)
        return tilecar.evaluate(tmp_path / "cars.gpkg", town_labels)["f1"]

    assert tilecar.train(first, labels, tmp_path / "a.tilecar")["adapted"]
    adapted = load_model(tmp_path / "a.tilecar")
    alone = f1(first, adapted)
    for base in (adapted, replace(adapted, memory=load_model("default").memory)):  # the second kept no samples
        report = tilecar.train(second, labels, tmp_path / "b.tilecar", model=base, overwrite=True)
        assert report["adapted"]
        assert f1(first, tmp_path / "b.tilecar") > alone - 0.02


def test_a_model_that_cannot_be_bettered_is_handed_back(town_file, town_cars, tmp_path):
    labels = write_labels(tmp_path / "labels.gpkg", town_cars.geometry.values, QUARTERS)
    result = run("train", town_file, "--labels", labels, "-o", tmp_path / "a.tilecar")
    assert "did not help" in result.stdout
    assert "--model" not in result.stdout
    assert fingerprint(load_model(tmp_path / "a.tilecar")) == fingerprint(load_model("default"))


@pytest.mark.parametrize(
    ("shift_m", "cars", "cause"), [(5000, 999, "lies on the imagery"), (0, 9, "needs 30"), (25, 999, "hardly agrees")]
)
def test_wrong_labels_are_refused(shift_m, cars, cause, town, town_file, tmp_path):
    areas = shapely.transform(QUARTERS, lambda xy: xy + shift_m * (shift_m > 100))
    path = write_labels(
        tmp_path / "l.gpkg", shapely.points(town.cars[:cars, 0] + np.array([shift_m, -shift_m / 3])), areas
    )
    with pytest.raises(tilecar.TilecarError, match=cause):
        tilecar.train(town_file, path, tmp_path / "a.tilecar")


@pytest.mark.parametrize("recipe", ["elmikaty", "zhu", "default"])
def test_each_recipe_trains_from_scratch(recipe, town_file, town_labels, labels, tmp_path, monkeypatch):
    if recipe == "default" and not find_spec("torch"):
        pytest.skip("torch is not installed")
    monkeypatch.setattr(zhu, "OVERHEAD", replace(zhu.OVERHEAD, rounds=(Round(6, 0.003, 500), Round(6, 0.05, 500))))
    options = {"recipe": recipe, "effort": 0.07 if recipe == "default" else 1, "terms": "Ours.", "credits": ["A town"]}
    assert tilecar.train(town_file, labels, tmp_path / "a.tilecar", **options)["validation_f1"] > 0.6
    tilecar.scan(town_file, tmp_path / "cars.gpkg", model=tmp_path / "a.tilecar")
    assert tilecar.evaluate(tmp_path / "cars.gpkg", town_labels)["f1"] > 0.6
    recorded = container.items(tmp_path / "cars.gpkg")
    assert (recorded["model_terms"], recorded["model_credits"]) == ("Ours.", ["A town"])


def test_a_bundle_of_neighbouring_plots_is_one_survey_and_two_bundles_are_not(town_scan, tmp_path):
    for name in "ab":
        tilecar.sample(town_scan, tmp_path / f"{name}.gpkg", plots=99, size=40, bundle=tmp_path / f"{name}.zip")
    report = tilecar.inspect(tmp_path / "a.zip")
    assert report["overlap_share"] > 0.6
    assert not report["blockers"]
    assert "two flights" in tilecar.inspect([tmp_path / "a.zip", tmp_path / "b.zip"])["blockers"][0]
