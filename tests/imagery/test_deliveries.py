import json
import struct

import cv2
import geopandas as gpd
import numpy as np
import pytest
import rasterio.shutil
from affine import Affine

import tilecar
from tilecar.imagery.options import ImageryOptions
from tilecar.imagery.prepare import prepare
from tilecar.study.pairing import pair_up

from ..scenery import agreement, assert_same_cars, centres, cut_into_files, run, square, write_raster


def truncate(path, share=0.5):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


@pytest.mark.parametrize(("name", "driver"), [("{}_{}.tif", "GTiff"), ("{}_{}.jpg", "JPEG"), ("{}_{}.png", "PNG")])
def test_a_truncated_file_fails_its_own_ground_only(name, driver, town, town_cars, tmp_path):
    folder = cut_into_files(tmp_path / "in", town.pixels, town.transform, [], [1500], name=name, driver=driver)
    truncate(folder / name.format(0, 1500), 0.1)
    result = run("scan", folder, "-o", tmp_path / "cars.gpkg")
    assert result.exit_code == 3
    assert name.format(0, 1500) in result.stderr
    coverage = gpd.read_file(tmp_path / "cars.gpkg", layer="coverage").dissolve("status").geometry
    assert coverage["failed"].within(square(149.99, -158, 230, -8))
    assert coverage["failed"].contains(square(150.01, -156.99, 228.99, -22))
    assert coverage.area.sum() == pytest.approx(coverage["failed"].area + coverage["scanned"].area)
    seen = centres(town_cars[town_cars.centroid.within(coverage["scanned"])])
    assert agreement(centres(gpd.read_file(tmp_path / "cars.gpkg", layer="cars")), seen) > 0.97


@pytest.mark.parametrize("damage", ["garbage", "empty", "lost world file"])
def test_a_file_without_a_place_is_listed(damage, town, tmp_path):
    folder = cut_into_files(
        tmp_path / "in", town.pixels[:400, :800], town.transform, [], [400], name="{}_{}.png", driver="PNG"
    )
    if damage == "lost world file":
        (folder / "0_400.png.aux.xml").unlink()
    else:
        (folder / "0_400.png").write_bytes(b"x" * 100 * (damage == "garbage"))
    result = run("scan", folder, "-o", tmp_path / "cars.gpkg")
    assert result.exit_code == 3
    coverage = gpd.read_file(tmp_path / "cars.gpkg", layer="coverage")
    assert coverage.reason[coverage.geometry.isna()].str.contains("0_400.png").tolist() == [True]
    assert json.loads(run("inspect", folder, "--json").stdout)["unreadable"] == [str(folder / "0_400.png")]


def test_a_vrt_whose_member_is_missing_fails_that_ground(town, tmp_path):
    rasterio.shutil.copy(
        write_raster(tmp_path / "a.tif", town.pixels[:300, :300], town.transform), tmp_path / "a.vrt", "VRT"
    )
    (tmp_path / "a.tif").unlink()
    with pytest.raises(tilecar.TilecarError, match=r"a\.vrt could not be read.*a\.tif"):
        tilecar.scan(tmp_path / "a.vrt")


def forged(path, town):
    write_raster(path, town.pixels[:64, :64], town.transform, compress="deflate", blockysize=64)
    data = path.read_bytes()
    for tag in (256, 257):
        data = data.replace(struct.pack("<HHII", tag, 3, 1, 64), struct.pack("<HHII", tag, 4, 1, 900_000))
    path.write_bytes(data)


VRT = '<VRTDataset rasterXSize="9000000" rasterYSize="9000000"><SRS>EPSG:32632</SRS>{}</VRTDataset>'.format(
    '<GeoTransform>0,0.1,0,5400000,0,-0.1</GeoTransform><VRTRasterBand dataType="Byte" band="1"/>'
)
REFUSED = {
    "missing.tif": (lambda path, town: None, "does not exist"),
    "text.tif": (lambda path, town: path.write_text("hello"), "could not be opened"),
    "photo.png": (lambda path, town: cv2.imwrite(str(path), town.pixels[:99, :99]), "not georeferenced"),
    "coarse.tif": (
        lambda path, town: write_raster(path, town.pixels[:99, :99], town.transform @ Affine.scale(6)),
        "60 cm",
    ),
    "mercator.tif": (
        lambda path, town: write_raster(path, town.pixels[:99, :99], Affine(1, 0, 0, 0, -1, 8.4e6), 3857),
        "50 cm",
    ),
    "wrong.tif": (
        lambda path, town: write_raster(path, town.pixels[:99, :99], town.transform, 4326),
        "nowhere in its CRS",
    ),
    "a.ecw": (lambda path, town: path.write_bytes(b"e"), "gdal_translate"),
    "a.SID": (lambda path, town: path.write_bytes(b"m"), "MrSID"),
    "many.tif": (lambda path, town: write_raster(path, np.ones((9, 9, 8), np.uint8), town.transform), "--bands"),
    "forged.tif": (forged, "900,000 × 900,000"),
    "huge.vrt": (lambda path, town: path.write_text(VRT), "at most 100,000"),
    "broken.zip": (lambda path, town: path.write_bytes(b"PK"), "could not be opened"),
    "list.txt": (lambda path, town: path.write_text("a.tif", encoding="utf-16"), "UTF-8"),
    "folder": (lambda path, town: path.mkdir(), "holds no imagery"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_sources_get_one_message_and_leave_nothing(name, town, tmp_path):
    make, cause = REFUSED[name]
    make(tmp_path / name, town)
    before = set(tmp_path.iterdir())
    result = run("scan", tmp_path / name, "-o", tmp_path / "cars.gpkg")
    assert result.exit_code == 1
    [message] = result.stderr.splitlines()
    assert name in message
    assert cause in message
    assert set(tmp_path.iterdir()) == before
    assert json.loads(run("inspect", tmp_path / name, "--json").stdout)["blockers"] == [message.removeprefix("Error: ")]


def test_two_flights_in_one_folder_are_refused_until_allowed(town, small_file, tmp_path):
    write_raster(tmp_path / "2019/a.tif", town.pixels[:500, :500], town.transform)
    cut_into_files(tmp_path / "2023", town.pixels[800:1300, :500], town.transform, [250], [250])
    with pytest.raises(tilecar.TilecarError, match=r"100% of the ground.*2019.*--allow-overlap"):
        tilecar.scan(tmp_path)
    assert_same_cars(tilecar.scan(tmp_path, allow_overlap=True), tilecar.scan(small_file))


def test_far_apart_files_cost_nothing_for_the_ground_between(town, small_file, tmp_path):
    write_raster(tmp_path / "a.tif", town.pixels[:500, :500], town.transform)
    write_raster(tmp_path / "b.tif", town.pixels[:500, :500], Affine.translation(200_000, 900_000) @ town.transform)
    cars = tilecar.scan(tmp_path)
    assert cars.attrs["scan"]["chunks"] <= 8
    assert_same_cars(cars[cars.source.str.endswith("a.tif")].reset_index(drop=True), tilecar.scan(small_file))


def test_overviews_are_used_only_where_fine_enough(town, tmp_path):
    for gsd_m, level in ((0.025, 1), (0.05, 0), (0.07, 0), (0.09, None)):
        plain = write_raster(tmp_path / "a.tif", town.pixels, town.transform @ Affine.scale(gsd_m / 0.1))
        rasterio.shutil.copy(plain, tmp_path / "cog.tif", "COG", compress="none", overview_resampling="nearest")
        assert prepare(tmp_path / "cog.tif", ImageryOptions(), 0.1).catalog.assets[0].overview == level


def test_inspect_describes_a_delivery(town, tmp_path):
    cut_into_files(tmp_path, town.pixels[:900, :900], town.transform, [300, 600], [300, 600])
    (tmp_path / "300_300.tif").unlink()
    report = json.loads(run("inspect", tmp_path, "--json").stdout)
    assert (report["files"], report["crs"], report["gaps"], report["blockers"]) == (8, "EPSG:32632", 1, [])
    assert (report["area_km2"], report["gaps_km2"], *report["pixel_m"]) == pytest.approx(
        (0.0072, 0.0009, 0.1, 0.1), rel=0.01
    )
    assert report["bands"] == {"1,2,3 as red,green,blue (uint8)": 8}
    assert report["estimate"]["core_seconds"] >= 0
    text = run("inspect", tmp_path).stdout
    assert "Blockers: none" in text
    assert report["warnings"][0] in text.partition("Warnings:")[2]


@pytest.mark.parametrize(
    ("source", "least", "most"),
    [
        ("banepa.tif", 40, 80),
        ("colorado/*_CL_1.tif", 3, 5),
        ("colorado/*_alpha.tif", 3, 5),
        ("colorado/*_extmask.tif", 3, 5),
    ],
)
def test_real_orthophotos_scan_sensibly(source, least, most, data):
    assert least <= len(tilecar.scan(data / "imagery" / source)) <= most


def test_tiles_whose_pixels_differ_slightly_leave_no_seam(data, tmp_path):
    whole = tilecar.scan(data / "imagery/banepa.tif", tmp_path / "whole.gpkg")
    tiles = tilecar.scan(
        data / "imagery/banepa-tiles", tmp_path / "tiles.gpkg", aoi=f"{tmp_path}/whole.gpkg|layername=coverage"
    )
    # The two were compressed apart, so cars near the threshold fall either way. No sure one may.
    assert agreement(centres(tiles, 32645), centres(whole, 32645)) > 0.94
    for one, other in ((tiles, whole), (whole, tiles)):
        sure = centres(one[one.score > 0.92], 32645)
        assert len(pair_up(sure, centres(other, 32645), 0.5)[0]) == len(sure) > 30
    assert tiles.attrs["scan"]["km2"]["nodata"] == whole.attrs["scan"]["km2"]["nodata"] == 0
