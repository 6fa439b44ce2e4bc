"""Files with like headers are described as GDAL describes each, and a lazy array's chunks are computed once."""

from dataclasses import astuple

import numpy as np
import pytest
import rasterio
import rioxarray
from affine import Affine

import tilecar
from tilecar.gdal.settings import current_settings
from tilecar.imagery.catalog import twins
from tilecar.imagery.catalog.catalog import read_catalog
from tilecar.imagery.options import ImageryOptions

from ..scenery import assert_same_cars, cut_into_files, write_raster


def described(folder):
    return [astuple(asset) for asset in read_catalog(folder, ImageryOptions(), 0.1, current_settings()).assets]


@pytest.mark.parametrize("options", [{}, {"endianness": "big"}, {"tiled": True, "compress": "jpeg"}])
@pytest.mark.parametrize("scale", [1, 0.5])
def test_like_files_are_opened_once_and_odd_ones_each(options, scale, town, tmp_path, monkeypatch):
    pixels, transform = town.pixels[:64, :64], town.transform @ Affine.scale(scale)
    cut_into_files(tmp_path, town.pixels[:128, :256], transform, [64], [64, 128, 192], **options)
    for number, (name, odd) in enumerate({"crs": {"crs": "EPSG:25832"}, "nodata": {"nodata": 7}, "aux": {}}.items()):
        write_raster(
            tmp_path / f"{name}.tif", pixels, transform @ Affine.translation(number * 64, 128), **options | odd
        )
    (tmp_path / "aux.tif.aux.xml").write_text(
        '<PAMDataset><Metadata><MDI key="FLIGHT_DATE">2026-04-12</MDI></Metadata></PAMDataset>'
    )
    for left in (0, 64):
        path = write_raster(tmp_path / f"point{left}.tif", pixels, transform @ Affine.translation(left, 192))
        with rasterio.open(path, "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
    opened, real = [], rasterio.DatasetReader
    monkeypatch.setattr(rasterio, "DatasetReader", lambda path: opened.append(path) or real(path))
    quick = described(tmp_path)
    assert (len(quick), len(opened)) == (13, 6)
    monkeypatch.setattr(twins.Twins, "read_header", lambda *given: None)
    assert quick == described(tmp_path)


def test_a_large_chunk_of_a_derived_array_is_computed_once(town, tmp_path):
    path = write_raster(tmp_path / "a.tif", np.tile(town.pixels[:800, :1900], (2, 1, 1)), town.transform, tiled=True)
    array, computed = rioxarray.open_rasterio(path, chunks={"band": 3, "y": 1600, "x": 1600}), []
    noted = array.data.map_blocks(lambda block: computed.append(block.shape) or block, meta=array.data._meta)
    cars = tilecar.scan(array.copy(data=noted), workers=2)
    assert sorted(computed) == [(3, 1600, 300), (3, 1600, 1600)]
    assert_same_cars(cars, tilecar.scan(path))
