"""World files and .prj files are read as users saved them."""

import pytest
from pyproj import CRS as Projection

import tilecar
from tilecar.synthetic.town import CRS

from ..scenery import assert_same_cars, run, write_raster

PRJ = Projection(CRS).to_wkt("WKT1_ESRI")


@pytest.fixture(scope="module")
def expected(small_file):
    return tilecar.scan(small_file)


@pytest.fixture
def image(town, tmp_path):
    return write_raster(tmp_path / "Tile.tif", town.pixels[:500, :500], None, None)


@pytest.fixture
def world(town):
    t = town.transform
    return "".join(f"{value:.6f}\r\n" for value in (t.a, t.d, t.b, t.e, *(t @ (0.5, 0.5))))


@pytest.mark.parametrize(
    ("names", "encoding", "point"),
    [
        (("Tile.tfw", "Tile.prj"), "utf-8", "."),
        (("TILE.TFW", "TILE.PRJ"), "utf-8", "."),
        (("Tile.tifw", "Tile.tif.prj"), "utf-8-sig", "."),
        (("tile.wld", "Tile.prj"), "utf-8-sig", ","),
    ],
)
def test_sidecars_place_an_image_with_no_option(names, encoding, point, image, world, expected):
    for name, text in zip(names, (world.replace(".", point), PRJ), strict=True):
        image.with_name(name).write_text(text, encoding)
    cars = tilecar.scan(image.parent)
    assert cars.crs.to_epsg() == 32632
    assert_same_cars(cars, expected)


@pytest.mark.parametrize("text", ["0.1\n0\n0\n", "0.1\n0\n0\n-0.1\neast\nnorth\n", "0\n0\n0\n0\n5\n5\n"])
def test_a_faulty_world_file_is_named(text, image):
    image.with_suffix(".tfw").write_text(text)
    with pytest.raises(tilecar.TilecarError, match=r"world file .*Tile\.tfw does not hold six numbers"):
        tilecar.scan(image, crs=CRS)


def test_crs_takes_a_prj_and_says_when_it_contradicts_one(image, world, expected, tmp_path):
    image.with_suffix(".tfw").write_text(world)
    (tmp_path / "survey.prj").write_text(PRJ)
    assert_same_cars(tilecar.scan(image, crs=tmp_path / "survey.prj"), expected)
    image.with_suffix(".prj").write_text(PRJ)
    assert tilecar.inspect(image, crs=CRS)["warnings"] == []
    result = run("scan", image, "--crs", "EPSG:32633", "-o", tmp_path / "cars.gpkg")
    assert "--crs EPSG:32633 is used, but its .prj says EPSG:32632" in result.stderr


def test_crs_replaces_a_local_one(town, expected, tmp_path):
    path = write_raster(tmp_path / "a.tif", town.pixels[:500, :500], town.transform, 'LOCAL_CS["site",UNIT["metre",1]]')
    with pytest.raises(tilecar.TilecarError, match=r"a\.tif has only a local CRS.*--crs"):
        tilecar.scan(path, tmp_path / "cars.geojson")
    cars = tilecar.scan(path, tmp_path / "cars.geojson", crs=CRS)
    assert cars.crs == CRS
    assert_same_cars(cars, expected)
    assert len(tilecar.scan(path)) == len(expected)
