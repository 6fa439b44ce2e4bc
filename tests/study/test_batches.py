"""A scan is read in batches, whose size changes no figure."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import tilecar
from tilecar.files.scan import open_scan
from tilecar.files.vectors import middles
from tilecar.study.locator import Locator
from tilecar.study.sampling import correction
from tilecar.synthetic.town import CRS

from ..scenery import points, square
from .made_scans import check, write_scored


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet", ".geojson"])
def test_small_batches_give_the_same_corrected_counts(suffix, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 300, (500, 2))
    scan = write_scored(tmp_path / f"a{suffix}", xy[:470], rng.uniform(0.4, 1, 470), square(0, 0, 300, 300))
    tilecar.sample(scan, labels := tmp_path / "labels.gpkg", plots=10, seed=0)
    whole = tilecar.count(scan, grid=100, labels=check(labels, xy))
    monkeypatch.setattr(middles, "BATCH", 97)
    monkeypatch.setattr(correction, "_KEPT_DETECTIONS", 100)
    assert max(len(batch.xy) for batch in open_scan(scan).batches("cars", CRS)) == 97
    pd.testing.assert_frame_equal(tilecar.count(scan, grid=100, labels=labels), whole)


def test_cars_of_any_shape_count_and_blank_rows_do_not(tmp_path):
    scan = write_scored(tmp_path / "a.gpkg", [(5, 5)], 0.9, square(0, 0, 100, 100))
    shapes = [square(9, 9, 11, 11), None, shapely.Polygon(), *points([(20, 20)]), points([(30, 30)])[0].buffer(2)]
    gpd.GeoDataFrame(geometry=shapes, crs=CRS).to_file(scan, layer="cars")
    centres = open_scan(scan).centres("cars", CRS)
    np.testing.assert_allclose(
        centres.xy, shapely.get_coordinates(points([(10, 10), (20, 20), (30, 30)])), atol=1e-6, rtol=0
    )
    assert centres.score.tolist() == [1, 1, 1]


@pytest.mark.parametrize("distance_m", [None, 3])
def test_the_locator_finds_what_an_index_of_the_places_does(distance_m):
    rng = np.random.default_rng(0)
    xy = rng.integers(-20, 520, (60_000, 2)).astype(float)  # many lie on borders
    corners = rng.integers(0, 480, (200, 2))
    shapes = np.append(shapely.box(*corners.T, *(corners + rng.integers(1, 20, (200, 2))).T), [None, shapely.Polygon()])
    index = shapely.STRtree(shapely.points(xy))
    expected = index.query(shapes, "dwithin", distance_m) if distance_m else index.query(shapes, "intersects")
    assert set(zip(*Locator(shapes, distance_m).pairs(xy), strict=True)) == set(zip(*expected[::-1], strict=True))
