"""Which scans, and which imagery, a sample belongs to."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine

import tilecar
from tilecar.synthetic.town import CRS

from ..scenery import points, square, write_raster
from .made_scans import check, corrected, write_scored

BAYS = np.mgrid[5:400:2.6, 5:400:16].reshape(2, -1).T
WHOLE, WEST = square(0, 0, 400, 400), square(0, 0, 200, 400)
CHANCE = np.random.default_rng(0).random((4, len(BAYS)))
IS_TAKEN, SCORE = CHANCE[0] < 0.5, 1 - CHANCE[1] ** 8 * 0.9


def write_flight(path, is_found=IS_TAKEN, ground=WHOLE, score=SCORE, **facts):
    is_found = is_found & shapely.intersects(points(BAYS), ground)
    return write_scored(path, BAYS[is_found], score[is_found], ground, **facts)


@pytest.fixture(scope="module", params=["as drawn", "layer replaced", "without the optional columns"])
def samples(request, tmp_path_factory):
    """One of the whole ground and one of its western half."""
    folder = tmp_path_factory.mktemp("samples")
    for name, ground in (("whole", WHOLE), ("west", WEST)):
        labels = folder / f"{name}.gpkg"
        plots = tilecar.sample(write_flight(folder / f"{name}-cars.gpkg", ground=ground), labels, plots=20, seed=0)
        if request.param == "without the optional columns":
            plots.drop(columns=["model", "detected"]).to_file(labels, layer="areas")
        check(labels, BAYS[IS_TAKEN] if request.param == "layer replaced" else None)
    return folder / "whole.gpkg", folder / "west.gpkg"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("moved.gpkg", {"sources": ["/elsewhere/renamed.tif"]}),
        ("strict.gpkg", {"min_score": 0.9}),
        ("strict.parquet", {"min_score": 0.999}),
        ("lenient.gpkg", {"min_score": 0.1}),
        ("worse.gpkg", {"model": "b", "is_found": IS_TAKEN & (CHANCE[2] < 0.7), "score": 1 - CHANCE[3] / 2}),
        ("bolder.gpkg", {"model": "b", "is_found": IS_TAKEN | (CHANCE[2] < 0.15), "score": 1 - CHANCE[3] / 2}),
        ("smaller.gpkg", {"ground": square(0, 0, 400, 300)}),
    ],
)
def test_another_scan_of_the_same_flight_fits(name, options, samples, tmp_path):
    _, cars, _ = corrected(write_flight(tmp_path / name, **options), labels=samples[0])
    true = IS_TAKEN & shapely.intersects(points(BAYS), options.get("ground", WHOLE))
    assert cars == pytest.approx(true.sum(), rel=0.12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ground": square(500, 0, 900, 400)}, "another place"),
        ({"is_found": CHANCE[2] < 0.5}, "other imagery"),
        ({"is_found": CHANCE[2] < 0.5, "model": "b"}, "other imagery"),
        ({"is_found": IS_TAKEN ^ (CHANCE[2] < 0.2), "model": "b"}, "other imagery"),
        ({"is_found": CHANCE[0] < 0.35}, "other imagery"),
        ({"is_found": CHANCE[0] < 0.9}, "other imagery"),
        ({"is_found": CHANCE[0] < 0, "model": "b"}, "other imagery"),
        ({"ground": square(0, 0, 450, 400)}, "other ground"),
        ({"ground": square(200, 0, 600, 400)}, "other ground"),
    ],
)
def test_another_place_or_flight_is_refused(options, cause, samples, tmp_path):
    with pytest.raises(tilecar.TilecarError, match=cause):
        tilecar.count(write_flight(tmp_path / "a.gpkg", **options), labels=samples[0])


def test_a_sample_of_a_part_corrects_only_zones_in_that_part(samples, tmp_path):
    scan = write_flight(tmp_path / "a.gpkg")
    for zones in (None, gpd.GeoSeries([square(50, 0, 250, 400)], crs=CRS)):
        with pytest.raises(tilecar.TilecarError, match="other ground"):
            tilecar.count(scan, zones, labels=samples[1])
    table = tilecar.count(scan, gpd.GeoSeries([square(10, 50, 190, 350)], crs=CRS), labels=samples[1])
    assert table.cars_corrected[0] == pytest.approx(table.cars[0], rel=0.12)


@pytest.mark.parametrize("wrong", ["elsewhere", "half", "black"])
def test_a_bundle_is_not_cut_from_the_wrong_imagery(wrong, town, town_scan, tmp_path):
    pixels = {"half": town.pixels[:, :1100], "black": town.pixels * 0}.get(wrong, town.pixels)
    source = write_raster(
        tmp_path / "a.tif", pixels, Affine.translation(5000 * (wrong == "elsewhere"), 0) @ town.transform
    )
    with pytest.raises(tilecar.TilecarError, match="--source"):
        tilecar.sample(town_scan, tmp_path / "labels.gpkg", bundle=tmp_path / "plots.zip", source=source, seed=0)
    assert [each.name for each in tmp_path.iterdir()] == ["a.tif"]


def test_a_scan_of_the_bundle_fits_its_sample(town_scan, tmp_path):
    tilecar.sample(town_scan, labels := tmp_path / "labels.gpkg", plots=8, bundle=tmp_path / "plots.zip", seed=0)
    cars = tilecar.scan(tmp_path / "plots.zip", tmp_path / "cars.gpkg")
    low, _, high = corrected(tmp_path / "cars.gpkg", labels=check(labels))
    assert low < len(cars) < high
