import os
from pathlib import Path

import pytest

import tilecar
from tilecar.synthetic.demo import write_truth
from tilecar.synthetic.town import draw_town

from .scenery import write_raster


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("TILECAR_DATA")
    if not folder:
        pytest.skip("TILECAR_DATA does not point at the third-party data")
    return Path(folder)


@pytest.fixture(scope="session")
def town():
    """Four blocks of the working grid meet in it."""
    return draw_town(229, 157)


@pytest.fixture(scope="session")
def town_file(town, tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("town") / "town.tif", town.pixels, town.transform, tiled=True)


@pytest.fixture(scope="session")
def town_labels(town, tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.gpkg"
    write_truth(town, path)
    return path


@pytest.fixture(scope="session")
def town_scan(town_file):
    """The GeoPackage of the town's scan. Tests that edit it take a copy."""
    path = town_file.parent.parent / "town-cars.gpkg"
    tilecar.scan(town_file, path)
    return path


@pytest.fixture(scope="session")
def town_cars(town_file):
    return tilecar.scan(town_file)


@pytest.fixture(scope="session")
def small_file(town, tmp_path_factory):
    """One car park, for tests that are not about the cars."""
    return write_raster(tmp_path_factory.mktemp("small") / "small.tif", town.pixels[:500, :500], town.transform)
