import os

import geopandas as gpd
import pytest
import shapely

import tilecar
from tilecar.imagery.services import session

from ...scenery import CRS
from . import servers


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TILECAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(session, "_PAUSES_S", (0.01, 0.01))
    return tmp_path / "cache"


@pytest.fixture(scope="package")
def painter(town_file):
    return servers.Painter(town_file)


@pytest.fixture(scope="package")
def district(painter):
    """Most of the town, in all four of its blocks."""
    return gpd.GeoSeries([shapely.box(*painter.bounds).buffer(-8)], crs=CRS)


@pytest.fixture(scope="package")
def corner(painter):
    """A car park, for tests that are not about the cars."""
    west, _, _, north = painter.bounds
    return gpd.GeoSeries([shapely.box(west + 8, north - 50, west + 50, north - 8)], crs=CRS)


@pytest.fixture(scope="package")
def expected(town_file, district):
    return tilecar.scan(town_file, aoi=district)


@pytest.fixture(scope="package")
def wms(town_file, tmp_path_factory):
    with servers.serve(servers.mapserver(tmp_path_factory.mktemp("mapserver"), town_file)) as server:
        yield server


@pytest.fixture(scope="package")
def proxy(wms, town_file, tmp_path_factory):
    with servers.serve(
        servers.mapproxy(tmp_path_factory.mktemp("mapproxy"), f"{wms.address}/wms?", town_file)
    ) as server:
        yield server


@pytest.fixture
def tiles(painter):
    with servers.serve(servers.xyz(painter)) as server:
        server.template = f"{server.address}/{{z}}/{{x}}/{{y}}.png"
        yield server
