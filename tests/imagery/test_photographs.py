"""Only photographs are scanned, and all of them."""

import io
import json
import tarfile
import zipfile

import cv2
import numpy as np
import pytest
import rasterio.shutil
from affine import Affine

import tilecar
from tilecar.files.scan import open_scan

from ..scenery import agreement, area_by_status, assert_same_cars, centres, cut_into_files, run, write_raster

ROWS, COLS = 800, 1000
BESIDE = Affine.translation(COLS, 0)


@pytest.fixture(scope="module")
def pixels(town):
    return town.pixels[:ROWS, :COLS]


@pytest.fixture(scope="module")
def expected(pixels, town, tmp_path_factory):
    return tilecar.scan(write_raster(tmp_path_factory.mktemp("clean") / "a.tif", pixels, town.transform))


def noise(low, high):
    return np.random.default_rng(0).integers(low, high + 1, (300, COLS, 3))


FILLS = {
    "-10000 in floats": (lambda pixels: pixels / np.float32(255), -10000),
    "the largest float": (lambda pixels: pixels / np.float32(255), np.finfo(np.float32).max),
    "two fills": (lambda pixels: pixels * np.int16(16), np.repeat([-9999, -32768], 150)[:, None, None]),
    "65535 in 12 bits": (lambda pixels: pixels * np.uint16(16), 65535),
    "magenta": (lambda pixels: pixels, (255, 0, 255)),
    "grey": (lambda pixels: pixels, 128),
    "nearly black": (lambda pixels: pixels, noise(0, 5)),
    "noisier black": (lambda pixels: pixels, noise(0, 12)),
    "nearly white": (lambda pixels: pixels, noise(248, 255)),
    "nearly black by a hazy picture": (lambda pixels: pixels // 6 + 170, noise(0, 5)),
    "white by a dark picture": (lambda pixels: pixels // 12, 255),
}


@pytest.mark.parametrize("kind", FILLS)
def test_undeclared_fill_is_nodata_and_sets_no_stretch(kind, pixels, town, expected, tmp_path):
    convert, fill = FILLS[kind]
    padded = np.pad(convert(pixels), ((0, 300), (0, 0), (0, 0)))
    padded[ROWS:] = fill
    cars = tilecar.scan(write_raster(tmp_path / "a.tif", padded, town.transform), tmp_path / "cars.gpkg")
    assert agreement(centres(cars), centres(expected)) > 0.97
    assert area_by_status(tmp_path / "cars.gpkg") == pytest.approx({"scanned": 8000, "nodata": 3000}, rel=0.03)


@pytest.mark.parametrize("light", [0.2, 0.12])
def test_deep_shadow_is_still_scanned(light, pixels, town, tmp_path):
    shaded = pixels.copy()
    shaded[100:700, 100:500] = shaded[100:700, 100:500] * light
    assert tilecar.scan(write_raster(tmp_path / "a.tif", shaded, town.transform)).attrs["scan"]["km2"]["nodata"] == 0


DULL = {
    "dark": lambda pixels: pixels // 16,
    "hazy": lambda pixels: pixels // 6 + 170,
    "hazy in 16 bits": lambda pixels: (pixels // 6 + 80) * np.uint16(257),
    "dark and grey": lambda pixels: pixels[..., 1] // 8,
}


@pytest.mark.parametrize("kind", DULL)
def test_a_dull_survey_gets_one_stretch_however_it_is_cut(kind, pixels, town, expected, tmp_path):
    dull = DULL[kind](pixels)
    whole = tilecar.scan(write_raster(tmp_path / "a.tif", dull, town.transform), tmp_path / "cars.gpkg")
    assert agreement(centres(whole), centres(expected)) > 0.97
    assert list(open_scan(tmp_path / "cars.gpkg").metadata.stretch) == [dull.dtype.name]
    assert_same_cars(tilecar.scan(cut_into_files(tmp_path / "cut", dull, town.transform, [333], [101, 700])), whole)


def test_ordinary_8_bit_imagery_keeps_its_tones_and_dull_can(town_scan, pixels, town, tmp_path):
    assert open_scan(town_scan).metadata.stretch == {}
    path = write_raster(tmp_path / "a.tif", pixels // 16, town.transform)
    assert len(tilecar.scan(path, stretch=(0, 255))) < 0.9 * len(tilecar.scan(path))


def enlarged(pixels, interpolation, times=20):
    coarse = cv2.resize(pixels, None, fx=1 / times, fy=1 / times, interpolation=cv2.INTER_AREA)
    return cv2.resize(coarse, (COLS, ROWS), interpolation=interpolation)


def heights(pixels):
    return cv2.GaussianBlur(pixels[..., 0].astype(np.float32), (0, 0), 9) / 10


USELESS = {
    "black": (lambda pixels: pixels * 0, "blank"),
    "grey": (lambda pixels: pixels * 0 + 90, "blank"),
    "nearly black": (lambda pixels: noise(0, 5).astype(np.uint8), "blank"),
    "enlarged": (lambda pixels: enlarged(pixels, cv2.INTER_LINEAR), "enlarged"),
    "enlarged in blocks": (lambda pixels: enlarged(pixels, cv2.INTER_NEAREST), "enlarged"),
    "altitudes": (lambda pixels: heights(pixels) + 400, "height model"),
    "roofs over flat ground": (lambda pixels: (heights(pixels) > 12) * np.float32(9) + heights(pixels) / 9, "height"),
}


@pytest.mark.parametrize("kind", USELESS)
def test_what_cannot_show_cars_is_named(kind, pixels, town, tmp_path):
    make, why = USELESS[kind]
    path = write_raster(tmp_path / "a.tif", make(pixels), town.transform)
    result = run("scan", path, "-o", tmp_path / "cars.gpkg")
    assert result.exit_code == 1
    assert "a.tif is no usable photograph" in result.stderr
    assert why in result.stderr
    assert json.loads(run("inspect", path, "--json").stdout)["blockers"] == [result.stderr[len("Error: ") : -1]]


def test_imagery_that_barely_shows_cars_gets_a_warning(pixels, town, tmp_path):
    report = tilecar.inspect(write_raster(tmp_path / "a.tif", enlarged(pixels, cv2.INTER_LINEAR, 12), town.transform))
    assert report["blockers"] == []
    assert "a.tif: it is as blurred as if its pixels measured a metre" in report["warnings"][0]


def test_a_town_in_a_coarse_backdrop_is_scanned(town, tmp_path):
    backdrop = cv2.resize(enlarged(town.pixels, cv2.INTER_LINEAR), None, fx=2, fy=2)
    backdrop[:400, :400] = town.pixels[:400, :400]
    assert len(tilecar.scan(write_raster(tmp_path / "a.tif", backdrop, town.transform))) > 10


def without_palette(path, pixels, transform):
    write_raster(path, pixels[..., 0], transform @ BESIDE)
    band = '<PAMRasterBand band="1"><ColorInterp>Palette</ColorInterp></PAMRasterBand>'
    path.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")


def web_service(path, pixels, transform):
    path.write_text('<GDAL_WMS><Service name="TMS"><ServerUrl>http://127.0.0.1:9/</ServerUrl></Service></GDAL_WMS>')


COMPANIONS = {
    "dsm_0.tif": lambda path, pixels, transform: write_raster(path, (heights(pixels) * 99).astype("i2"), transform),
    "0_relief.tif": lambda path, pixels, transform: write_raster(path, pixels[::-1, :, 0], transform),
    "beside.tif": lambda path, pixels, transform: write_raster(path, heights(pixels) + 400, transform @ BESIDE),
    "overview.tif": lambda path, pixels, transform: write_raster(path, pixels[::5, ::5], transform @ Affine.scale(5)),
    "preview.tif": lambda path, pixels, transform: write_raster(path, pixels[::3, ::3], transform @ Affine.scale(3)),
    "soft.tif": lambda path, pixels, transform: write_raster(path, enlarged(pixels, 1), transform @ BESIDE),
    "undistorted/IMG_1.tif": lambda path, pixels, transform: write_raster(path, pixels, None, None),
    "IMG_2.tif": lambda path, pixels, transform: write_raster(path, pixels, None, None),
    "odd.tif": without_palette,
    "basemap.xml": web_service,
    "more.7z": lambda path, pixels, transform: path.write_bytes(b"7z\xbc\xaf\x27\x1c"),
}


@pytest.mark.parametrize("name", COMPANIONS)
def test_companions_are_passed_over_by_name(name, pixels, town, expected, tmp_path):
    write_raster(tmp_path / "in/ortho.tif", pixels, town.transform)
    COMPANIONS[name](tmp_path / "in" / name, pixels, town.transform)
    result = run("scan", tmp_path / "in", "-o", tmp_path / "cars.gpkg", "--quiet")
    assert (result.exit_code, result.stdout.split()[0]) == (0, str(len(expected)))
    [line] = result.stderr.splitlines()
    assert name in line


def test_hundreds_of_frames_take_one_line(pixels, town, tmp_path):
    write_raster(tmp_path / "ortho.tif", pixels, town.transform)
    for number in range(100):
        cv2.imwrite(str(tmp_path / f"DJI_{number:04d}.JPG"), pixels[:20])
    report = tilecar.inspect(tmp_path)
    assert (len(report["passed_over"]), len(report["warnings"])) == (100, 1)
    assert "and 97 more" in report["warnings"][0]


def in_nested_zips(path, folder):
    with zipfile.ZipFile(inner := io.BytesIO(), "w") as archive:
        archive.write(path, "b.tif")
    with zipfile.ZipFile(folder / "outer.zip", "w") as archive:
        archive.writestr("deeper/inner.zip", inner.getvalue())


def in_an_oddly_named_zip(path, folder):
    with zipfile.ZipFile(folder / "odd}na!me.zip", "w") as archive:
        archive.write(path, "Süd {1}/b.tif")


def in_a_tar(path, folder):
    with tarfile.open(folder / "b.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(path, "b.tif")


HIDING_PLACES = {
    "nested zips": in_nested_zips,
    "oddly named zip": in_an_oddly_named_zip,
    "tar": in_a_tar,
    "no suffix": lambda path, folder: path.rename(folder / "sheet_17"),
    "ENVI": lambda path, folder: rasterio.shutil.copy(path, folder / "b.dat", "ENVI"),
    "ERS": lambda path, folder: rasterio.shutil.copy(path, folder / "b.ers", "ERS"),
    "grey floats": lambda path, folder: write_raster(
        folder / "b.tif", rasterio.open(path).read(2) / np.float32(255), rasterio.open(path).transform
    ),
}


@pytest.mark.parametrize("where", HIDING_PLACES)
def test_whatever_gdal_reads_is_scanned(where, pixels, town, expected, tmp_path):
    write_raster(tmp_path / "in/a.tif", pixels, town.transform)
    far = town.transform @ Affine.translation(3072, 0)
    HIDING_PLACES[where](write_raster(tmp_path / "b.tif", pixels, far), tmp_path / "in")
    before = set((tmp_path / "in").iterdir())
    cars = tilecar.scan(tmp_path / "in")
    assert len(cars) == pytest.approx(2 * len(expected), abs=2)
    assert set((tmp_path / "in").iterdir()) == before


def test_a_tiffs_other_images_are_named(pixels, town, tmp_path):
    path = write_raster(tmp_path / "a.tif", pixels, town.transform)
    write_raster(path, pixels, town.transform @ BESIDE, append_subdataset=True)
    [warning] = tilecar.inspect(path)["warnings"]
    assert tilecar.scan(warning.rpartition(" ")[2].rstrip(".")).total_bounds[0] > (town.transform @ BESIDE).c - 3
