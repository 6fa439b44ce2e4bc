"""Lost pixels are `failed`, and only they."""

import gzip
import logging
import sqlite3
import zipfile
from contextlib import closing

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine

import tilecar
from tilecar.synthetic.town import CRS

from ..scenery import area_by_status, assert_same_cars, centres, run, square, write_raster, write_vrt

pytestmark = pytest.mark.filterwarnings("ignore::tilecar.IncompleteScanWarning")

ROWS, COLS = 768, 1024
JPEG = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr"}
SIGHT_M = 8
"""A car further than this from lost ground is found from sound pixels alone."""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("tilecar.imagery.read.reader._PAUSES_S", (0,))


@pytest.fixture(scope="module")
def plain(town, tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("plain") / "plain.tif", town.pixels[:ROWS, :COLS], town.transform)


def copy(plain, path, driver, **options):
    rasterio.shutil.copy(plain, path, driver, **options)
    return path


def patch(path, start, data):
    with path.open("rb+") as file:
        file.seek(start)
        file.write(data)


def end_jpeg_tile_early(path, col, row):
    with rasterio.open(path) as file:
        patch(path, int(file.get_tag_item(f"BLOCK_OFFSET_{col}_{row}", "TIFF", 1)) + 600, b"\xff\xd9")


def ground(path, status):
    coverage = gpd.read_file(path, layer="coverage").to_crs(CRS)
    return coverage[coverage.status == status].union_all()


def assert_failed_only(expected, source, tmp_path, *options):
    result = run("scan", source, "-o", tmp_path / "cars.gpkg", *options)
    assert result.exit_code == 3
    assert ground(tmp_path / "cars.gpkg", "failed").symmetric_difference(expected).area < 0.01 * expected.area
    assert "nodata" not in area_by_status(tmp_path / "cars.gpkg")
    return result


def halves(town, folder, name="{}.tif", **options):
    for side, left in (("west", 0), ("east", 512)):
        pixels = town.pixels[:ROWS, left : left + 512]
        write_raster(folder / name.format(side), pixels, town.transform @ Affine.translation(left, 0), **options)
    return folder / name.format("west"), folder / name.format("east")


def tile_index(path, members):
    outlines = [shapely.box(*rasterio.open(member).bounds) for member in members]
    gpd.GeoDataFrame({"location": [member.name for member in members]}, geometry=outlines, crs=CRS).to_file(path)
    return path


VIRTUAL = {
    "VRT": lambda folder, members: write_vrt(folder / "a.vrt", members),
    "nested VRT": lambda folder, members: write_vrt(folder / "a.vrt", [write_vrt(folder / "inner.vrt", members)]),
    "tile index": lambda folder, members: tile_index(folder / "a.gti.gpkg", members),
}


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("kind", VIRTUAL)
def test_a_missing_member_fails_its_own_ground(kind, workers, town, town_cars, tmp_path):
    west, east = halves(town, tmp_path)
    source = VIRTUAL[kind](tmp_path, [west, east])
    east.unlink()
    result = assert_failed_only(square(51.2, -76.8, 102.4, 0), source, tmp_path, "--workers", workers)
    assert "east.tif" in result.stderr
    assert "east.tif" in tilecar.inspect(source)["warnings"][0]
    expected = town_cars.centroid.within(square(0, -76.8, 51.2, 0)).sum()
    assert len(gpd.read_file(tmp_path / "cars.gpkg", layer="cars")) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("kind", VIRTUAL)
def test_a_members_damaged_tile_fails_alone(kind, town, tmp_path):
    source = VIRTUAL[kind](tmp_path, members := halves(town, tmp_path, **JPEG))
    end_jpeg_tile_early(members[1], 1, 1)
    assert_failed_only(square(76.8, -51.2, 102.4, -25.6), source, tmp_path)


def test_a_damaged_jpeg_tile_is_heard_whatever_the_host_has_set(plain, tmp_path, monkeypatch):
    end_jpeg_tile_early(path := copy(plain, tmp_path / "a.tif", "GTiff", **JPEG), 2, 1)
    monkeypatch.setenv("GDAL_NUM_THREADS", "ALL_CPUS")
    logging.disable(logging.CRITICAL)
    try:
        assert_failed_only(square(51.2, -51.2, 76.8, -25.6), path, tmp_path)
    finally:
        logging.disable(logging.NOTSET)


def test_damaged_geopackage_tiles(plain, tmp_path):
    with closing(sqlite3.connect(path := copy(plain, tmp_path / "a.gpkg", "GPKG"))) as database, database:
        database.execute("UPDATE a SET tile_data = zeroblob(1500) WHERE tile_row = 1")
    assert_failed_only(square(0, -51.2, 102.4, -25.6), path, tmp_path)


@pytest.mark.parametrize("driver", ["JPEG", "PNG", "ENVI", "EHdr"])
def test_a_file_that_ends_early_keeps_its_first_rows(driver, town, tmp_path):
    pixels = np.tile(town.pixels[:100, :600], (8, 1, 1))  # so that the bytes are spread evenly
    options = {"interleave": "bil"} if driver == "ENVI" else {}
    path = write_raster(tmp_path / "a.dat", pixels, town.transform, driver=driver, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert run("scan", path, "-o", tmp_path / "cars.gpkg").exit_code == 3
    assert area_by_status(tmp_path / "cars.gpkg") == pytest.approx({"scanned": 2400, "failed": 2400}, rel=0.08)


def test_padding_in_a_jpeg_loses_nothing_and_hides_no_damage(plain, tmp_path):
    expected = tilecar.scan(path := copy(plain, tmp_path / "a.jpg", "JPEG"))
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    for source in (path, write_vrt(tmp_path / "a.vrt", [path])):
        cars = tilecar.scan(source)
        assert cars.attrs["scan"]["problems"] == []
        assert_same_cars(cars, expected)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    km2 = tilecar.scan(path).attrs["scan"]["km2"]
    assert km2["failed"] == pytest.approx(km2["scanned"], rel=0.4)


def test_odd_tags_in_a_members_header_lose_nothing(plain, tmp_path):
    path = copy(plain, tmp_path / "a.tif", "GTiff")
    source, data = write_vrt(tmp_path / "a.vrt", [path]), path.read_bytes()
    patch(path, data.index(b"\x53\x01\x03\x00"), b"\x11\xee")  # SampleFormat becomes unknown, and out of order
    cars = tilecar.scan(source)
    assert cars.attrs["scan"]["problems"] == []
    assert_same_cars(cars, tilecar.scan(plain))


def test_an_overlapping_file_makes_up_for_lost_pixels(plain, tmp_path):
    end_jpeg_tile_early(copy(plain, tmp_path / "a.tif", "GTiff", **JPEG), 2, 1)
    copy(plain, tmp_path / "b.tif", "GTiff", **JPEG)
    cars = tilecar.scan(tmp_path, allow_overlap=True)
    assert cars.attrs["scan"]["problems"] == []
    assert_same_cars(cars, tilecar.scan(tmp_path / "b.tif"))


def test_replacing_a_nested_member_redoes_its_ground_and_no_other(town, town_cars, tmp_path):
    lefts = (0, 600, 1700)
    members = [
        write_raster(tmp_path / f"{a}.tif", town.pixels[:, a:b], town.transform @ Affine.translation(a, 0))
        for a, b in zip(lefts, (*lefts[1:], None), strict=True)
    ]
    source = write_vrt(tmp_path / "a.vrt", [write_vrt(tmp_path / "inner.vrt", members[:1]), *members[1:]])
    good = [member.read_bytes() for member in members]
    write_raster(members[0], town.pixels[::-1, :600], town.transform)
    members[2].write_bytes(good[2][:20_000])
    resumed = []
    for mended in (None, 0, 2):
        if mended is not None:
            members[mended].write_bytes(good[mended])
        cars = tilecar.scan(source, tmp_path / "cars.gpkg", chunk_size=1)
        resumed.append(cars.attrs["scan"]["chunks_resumed"])
    assert resumed == [0, 0, 2]
    assert_same_cars(cars, town_cars)


def zipped(plain, path, method):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.write(plain, "a.tif")
    return path


def gzipped(plain, path):
    path.write_bytes(gzip.compress(plain.read_bytes(), 1))
    return path


def copies(name, driver, **options):
    return lambda plain, folder: copy(plain, folder / name, driver, **options)


EVERY_DAMAGE = ("cut short", "zeros", "noise")
CONTAINERS = {
    "deflate tiles": (copies("a.tif", "GTiff", tiled=True, compress="deflate"), EVERY_DAMAGE),
    "deflate strips": (copies("a.tif", "GTiff", compress="deflate", interleave="band"), EVERY_DAMAGE),
    "COG": (copies("a.tif", "COG", compress="deflate"), EVERY_DAMAGE),
    "PNG": (copies("a.png", "PNG", zlevel=1), EVERY_DAMAGE),
    "GeoPackage": (copies("a.gpkg", "GPKG", tile_format="png", zlevel=1), EVERY_DAMAGE),
    "MBTiles": (copies("a.mbtiles", "MBTiles", zlevel=1), EVERY_DAMAGE),
    "stored zip": (lambda plain, folder: zipped(plain, folder / "a.zip", zipfile.ZIP_STORED), EVERY_DAMAGE),
    "deflated zip": (lambda plain, folder: zipped(plain, folder / "a.zip", zipfile.ZIP_DEFLATED), EVERY_DAMAGE),
    "gzip": (lambda plain, folder: gzipped(plain, folder / "a.tif.gz"), EVERY_DAMAGE),
    # These have no checksum. Their decoders notice an early end, and JPEG's a stray marker, as noise is full of.
    "JPEG tiles": (copies("a.tif", "GTiff", **JPEG), ("cut short", "noise")),
    "JPEG": (copies("a.jpg", "JPEG"), ("cut short", "noise")),
    "JPEG 2000": (copies("a.jp2", "JP2OpenJPEG", blockxsize=256, blockysize=256, quality=10), ("cut short",)),
    "WebP": (copies("a.webp", "WEBP"), ("cut short",)),
    "raw tiles": (copies("a.tif", "GTiff", tiled=True), ("cut short",)),
    "ENVI": (copies("a.dat", "ENVI", interleave="bsq"), ("cut short",)),
    "PCIDSK": (copies("a.pix", "PCIDSK"), ("cut short",)),
}


@pytest.mark.parametrize("seed", range(2 * len(CONTAINERS)))
def test_scanned_ground_has_the_cars_of_the_intact_file(seed, plain, tmp_path):
    rng, (make, damages) = np.random.default_rng(seed), list(CONTAINERS.values())[seed % len(CONTAINERS)]
    source = path = make(plain, tmp_path)
    if path.suffix not in (".zip", ".gz") and rng.random() < 0.3:
        source = copy(path, tmp_path / "a.vrt", "VRT")
    intact, size = tilecar.scan(source), path.stat().st_size
    start, damage = int(size * rng.uniform(0.3, 0.9)), rng.choice(damages)
    if damage == "cut short":
        path.write_bytes(path.read_bytes()[:start])
    else:
        patch(path, start, rng.bytes(5000) if damage == "noise" else bytes(5000))

    result = run("scan", source, "-o", output := tmp_path / "cars.gpkg", "--workers", rng.integers(1, 4))
    assert path.name in result.stderr
    if result.exit_code == 1:  # nothing at all could be read, so nothing is claimed
        assert not output.exists()
        return
    assert result.exit_code == 3
    near_loss, found = ground(output, "failed").buffer(SIGHT_M), gpd.read_file(output, layer="cars")
    assert not shapely.contains_xy(ground(output, "failed").buffer(-0.5), *centres(found).T).any()
    found, intact = (cars[~shapely.contains_xy(near_loss, *centres(cars).T)] for cars in (found, intact))
    assert found.geometry.to_wkb().tolist() == intact.geometry.to_wkb().tolist()
