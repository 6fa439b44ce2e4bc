"""The functions compose, and leave the program that calls them as it was."""

import json
import pickle
import subprocess
import sys

import geopandas as gpd
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tilecar
from tilecar.synthetic.town import CRS

from .scenery import square, write_raster

ZONES = gpd.GeoDataFrame(geometry=[square(0, -200, 100, 0), square(100, -200, 300, 0), square(900, 0, 999, 9)], crs=CRS)


@pytest.fixture(scope="module")
def scanned(town, tmp_path_factory):
    """A frame and its file, with some ground unseen and some cars doubtful."""
    folder, pixels = tmp_path_factory.mktemp("api"), town.pixels.copy()
    pixels[:, 1800:] = 0
    source = write_raster(folder / "a.tif", pixels, town.transform)
    min_score = tilecar.scan(source).score.quantile(0.1)
    return tilecar.scan(source, folder / "cars.gpkg", min_score=min_score), folder / "cars.gpkg"


def test_every_function_gives_the_same_for_the_frame_as_for_the_file(scanned, town_labels, tmp_path):
    def results(cars, name):
        plots = tilecar.sample(
            cars, tmp_path / f"{name}.gpkg", plots=10, size=30, seed=1, bundle=tmp_path / f"{name}.zip"
        )
        labels = tmp_path / f"{name}-checked.gpkg"
        plots.assign(checked=True).to_file(labels, layer="areas")
        gpd.read_file(town_labels, layer="cars").to_file(labels, layer="cars")
        page = tilecar.report(cars, tmp_path / f"{name}.html").read_text("utf-8")
        tables = plots, tilecar.count(cars, ZONES, labels=labels), tilecar.compare(cars, cars, zones=ZONES)
        figures = tilecar.evaluate(cars, town_labels), tables[1].attrs, tables[2].attrs, page.partition("</h1>")[2]
        return [*tables, tilecar.density(cars, 50).to_pandas()], figures

    (tables, figures), (file_tables, file_figures) = map(results, scanned, ("frame", "file"))
    assert scanned[0].attrs["scan"]["doubtful"] > 5
    assert figures == file_figures
    for table, expected in zip(tables, file_tables, strict=True):
        assert_frame_equal(pd.DataFrame(table), pd.DataFrame(expected))


CHANGES = {
    "filtered": lambda cars: cars[cars.score > cars.score.median()],
    "none left": lambda cars: cars[cars.score > 1],
    "queried and sorted": lambda cars: cars.query("length_m > 4.4").sort_values("width_m"),
    "in degrees": lambda cars: cars.iloc[::2].to_crs(4326),
    "geometry alone": lambda cars: cars[["geometry"]],
    "joined again": lambda cars: pd.concat([cars[:20], cars[50:]]),
    "pickled": lambda cars: pickle.loads(pickle.dumps(cars[:30])),
}


@pytest.mark.parametrize("change", CHANGES)
def test_some_of_the_rows_keep_the_coverage(change, scanned):
    cars = CHANGES[change](scanned[0])
    counts = tilecar.count(cars, ZONES)
    assert counts.cars[:2].tolist() == [cars.to_crs(CRS).centroid.within(zone).sum() for zone in ZONES.geometry[:2]]
    assert counts.observed_share.tolist() == tilecar.count(scanned[1], ZONES).observed_share.tolist()


def test_the_frame_can_be_saved_as_a_scan(scanned, tmp_path):
    scanned[0][:30].to_parquet(path := tmp_path / "some.parquet")
    assert tilecar.count(path).cars.tolist() == tilecar.count(gpd.read_parquet(path)).cars.tolist() == [30]


def test_a_frame_without_its_coverage_is_refused(scanned, town_cars):
    for cars in (gpd.read_file(scanned[1], layer="cars"), pd.concat([scanned[0], town_cars])):
        with pytest.raises(tilecar.TilecarError, match="has lost its coverage"):
            tilecar.count(cars)
    with pytest.raises(tilecar.TilecarError, match="has no geometry"):
        tilecar.count(scanned[0].drop(columns="geometry"))


HOST = """
import json, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import cv2, rasterio.env, threadpoolctl

def state():
    options = ["GDAL_CACHEMAX", "GDAL_NUM_THREADS", "GDAL_DISABLE_READDIR_ON_OPEN", "GDAL_HTTP_MAX_RETRY"]
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    gdal = [rasterio.env.get_gdal_config(key) for key in options]
    return {"filters": repr(warnings.filters), "gdal": gdal, "opencv": cv2.getNumThreads(), **pools}

cv2.setNumThreads(3), threadpoolctl.threadpool_limits(2)
before = state()
import tilecar
scan, count = tilecar.scan, tilecar.count
with ThreadPoolExecutor(3) as pool:
    cars, *_ = pool.map(scan, [sys.argv[1]] * 3)
tilecar.inspect(sys.argv[1]), count(cars, grid=20), tilecar.compare(cars, cars), tilecar.report(cars, "a.html")
print(json.dumps([before, state()]))
"""


def test_the_host_program_is_left_as_it_was(small_file, tmp_path):
    before, after = json.loads(subprocess.check_output([sys.executable, "-c", HOST, small_file], cwd=tmp_path))
    assert {key: after[key] for key in before} == before
