"""What is decoded: JPEG tiles at full or reduced size, overviews, and the levels of JPEG 2000."""

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.enums import Resampling
from rasterio.windows import Window

import tilecar
from tilecar.gdal.capi import Dataset
from tilecar.imagery.options import ImageryOptions
from tilecar.imagery.prepare import open_imagery
from tilecar.imagery.read.jpeg_tiles import JpegTiles

from ..scenery import agreement, assert_same_cars, centres, cut_into_files, write_raster

JPEG = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr"}
FINE = Affine.scale(0.5)


def read(path, window=None):
    with open_imagery(path, ImageryOptions(), 0.1) as imagery:
        [asset] = imagery.catalog.assets
        return asset, imagery.mosaic.reader.read(asset, window or Window(0, 0, asset.width, asset.height))


def averaged(path, factor):
    with rasterio.open(path) as file:
        values = file.read().astype(np.float32)
    values = np.pad(values, [(0, 0), *((0, -side % factor) for side in values.shape[1:])], "edge")
    return values.reshape(len(values), -1, factor, values.shape[2] // factor, factor).mean((2, 4))


@pytest.fixture
def gdal_reads(monkeypatch):
    """The overview and the number of pixels of each window that GDAL decodes."""
    reads, real = [], Dataset.read

    def noted(dataset, bands, window, out):
        reads.append((dataset.overview, window.width * window.height))
        return real(dataset, bands, window, out)

    monkeypatch.setattr(Dataset, "read", noted)
    return reads


LAYOUTS = {
    "YCbCr tiles": (3, JPEG),
    "RGB tiles": (3, JPEG | {"photometric": "rgb"}),
    "tables in each tile": (3, JPEG | {"jpegtablesmode": 0, "blockxsize": 48, "blockysize": 80}),
    "strips": (3, JPEG | {"tiled": False, "blockysize": 32}),
    "grey": (1, JPEG | {"photometric": "minisblack"}),
    "RGBA": (4, JPEG | {"photometric": "rgb", "alpha": "yes"}),
}


@pytest.mark.parametrize("factor", [1, 2, 4, 16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_jpeg_tiles_decode_as_gdal_decodes_them(layout, factor, town, tmp_path, gdal_reads):
    count, options = LAYOUTS[layout]
    pixels = np.dstack([town.pixels[:555, :701], np.full((555, 701), 255, np.uint8)])[..., :count]
    path = write_raster(tmp_path / "a.tif", pixels, town.transform @ Affine.scale(1 / factor), **options)
    asset, raw = read(path)
    assert (asset.reduction, raw.losses, gdal_reads) == (factor, (), [])
    assert np.abs(raw.values - averaged(path, factor)[:3]).mean() < 1.2
    window = Window(3, 17, asset.width - 9, asset.height - 20)
    assert np.array_equal(read(path, window)[1].values, raw.values[:, *window.toslices()])


def test_separate_bands_are_left_to_gdal(town, tmp_path):
    options = JPEG | {"photometric": "rgb", "interleave": "band"}
    path = write_raster(tmp_path / "a.tif", town.pixels[:555, :701], town.transform @ FINE, **options)
    assert np.abs(read(path)[1].values - averaged(path, 2)).max() <= 1


def test_each_tile_is_decoded_once(town, tmp_path, monkeypatch):
    path, tiles, real = write_raster(tmp_path / "a.tif", town.pixels, town.transform, **JPEG), [], JpegTiles.decode
    monkeypatch.setattr(JpegTiles, "decode", lambda *given: tiles.append(given[1]) or real(*given))
    tilecar.scan(path, workers=1)
    assert len(set(tiles)) == np.prod(np.ceil(np.divide(town.pixels.shape[:2], 256)))
    assert len(tiles) <= len(set(tiles)) + 16  # the patches that tell a photograph


@pytest.mark.parametrize("factor", [1, 2])
def test_the_same_jpeg_tiles_give_the_same_cars_in_any_files(factor, town, tmp_path):
    pixels = cv2.resize(town.pixels[:768, :1792], None, fx=factor, fy=factor)
    transform = town.transform @ Affine.scale(1 / factor)
    whole = tilecar.scan(write_raster(tmp_path / "whole.tif", pixels, transform, **JPEG))
    folder = cut_into_files(tmp_path / "cut", pixels, transform, [256], [512, 768], **JPEG)
    assert len(whole) > 20
    assert_same_cars(tilecar.scan(folder, workers=2, chunk_size=1), whole)


def test_a_reduced_file_keeps_its_mask_and_loses_only_its_damaged_tile(town, tmp_path, monkeypatch):
    monkeypatch.setattr("tilecar.imagery.read.reader._PAUSES_S", (0,))
    mask = (np.indices((768, 1024))[1] < 900).astype(np.uint8) * 255
    path = write_raster(tmp_path / "a.tif", town.pixels[:768, :1024], town.transform @ FINE, mask=mask, **JPEG)
    intact = read(path)[1].values
    with rasterio.open(path) as file, path.open("rb+") as damaged:
        damaged.seek(int(file.get_tag_item("BLOCK_OFFSET_2_1", "TIFF", 1)) + 600)
        damaged.write(b"\xff\xd9")
    raw = read(path)[1]
    assert [loss.window for loss in raw.losses] == [Window(256, 128, 128, 128)]
    assert np.array_equal(raw.mask, mask[::2, ::2])
    raw.values[:, 128:256, 256:384] = intact[:, 128:256, 256:384]
    assert np.array_equal(raw.values, intact)


def with_overview(path, pixels, transform, resampling, **options):
    with rasterio.open(write_raster(path, pixels, transform, **{"tiled": True} | options), "r+") as file:
        file.build_overviews([2], Resampling[resampling])
    return path


@pytest.mark.parametrize("shape", [(800, 1200), (801, 1203)])
@pytest.mark.parametrize("resampling", ["average", "cubic", "lanczos", "bilinear", "nearest"])
def test_an_overview_is_read_unless_it_is_by_nearest_neighbour(resampling, shape, town, tmp_path, gdal_reads):
    path = with_overview(tmp_path / "a.tif", town.pixels[: shape[0], : shape[1]], town.transform @ FINE, resampling)
    values = read(path)[1].values
    with rasterio.open(path, overview_level=0) as overview:
        assert np.array_equal(values, overview.read()) == (resampling != "nearest")
    if resampling == "nearest":
        assert np.abs(values - averaged(path, 2)).max() <= 0.5
    else:
        assert sum(size for level, size in gdal_reads if level is None) < np.prod(shape) / 10


@pytest.mark.parametrize("options", [{}, JPEG])
@pytest.mark.parametrize("before", ["blank", "another picture"])
def test_a_stale_overview_is_read_only_where_it_is_still_true(before, options, town, tmp_path):
    now = np.tile(town.pixels[:512, :2048], (1, 4, 1))
    old = now.copy()
    old[:, 6144:] = 0 if before == "blank" else now[::-1, 6144:]
    path = with_overview(tmp_path / "a.tif", old, town.transform @ FINE, "cubic", **options)
    with rasterio.open(path, "r+") as file:
        file.write(now[:, 6144:].transpose(2, 0, 1), window=Window(6144, 0, 2048, 512))
    values = read(path)[1].values
    assert np.abs(values - averaged(path, 2))[..., 3072:].mean() < 1.2
    with rasterio.open(path, overview_level=0) as overview:
        assert np.abs(values - overview.read().astype(int))[..., :2048].mean() < (1.2 if options else 1e-9)


@pytest.mark.parametrize(("serves", "level"), [(1.6, None), (2.0, 0)])
def test_jpeg_2000_is_read_at_the_coarsest_level_that_serves(serves, level, town, tmp_path, monkeypatch, gdal_reads):
    monkeypatch.setattr("tilecar.imagery.resolution._SERVES", serves)
    plain = write_raster(tmp_path / "a.tif", town.pixels[:601, :1101], town.transform)
    rasterio.shutil.copy(plain, path := tmp_path / "a.jp2", "JP2OpenJPEG", quality=20, blockxsize=512, blockysize=512)
    cars = tilecar.scan(path)
    assert {overview for overview, _ in gdal_reads} == {level}
    assert cars.attrs["scan"]["km2"]["scanned"] == pytest.approx(60.1 * 110.1 / 1e6, rel=0.002)
    assert agreement(centres(cars), centres(tilecar.scan(plain)), 0.5) > 0.9
