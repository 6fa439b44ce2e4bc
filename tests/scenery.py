"""Files and comparisons that many tests need."""

import os
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from click.testing import CliRunner
from pandas.testing import assert_frame_equal

from tilecar.cli import tilecar as program
from tilecar.core import boxes
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult
from tilecar.study.pairing import pair_up
from tilecar.synthetic.town import CRS

EAST, NORTH = 500_000, 5_400_000


def write_raster(path, pixels, transform, crs=CRS, driver="GTiff", mask=None, **options):
    """Write pixels (row, col) or (row, col, band)."""
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = bands.shape
    with rasterio.open(path, "w", driver, width, height, count, crs, transform, bands.dtype, **options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def cut_into_files(folder, pixels, transform, rows, cols, margin=0, name="{}_{}.tif", **options):
    """Cut at the given rows and columns, with each piece reaching `margin` pixels into the next."""
    for top, bottom in pairwise([0, *sorted(rows), pixels.shape[0]]):
        for left, right in pairwise([0, *sorted(cols), pixels.shape[1]]):
            piece = pixels[top : bottom + margin, left : right + margin]
            write_raster(folder / name.format(top, left), piece, transform @ Affine.translation(left, top), **options)
    return folder


def write_vrt(path, members):
    """Write a mosaic of north-up files of one pixel size, as gdalbuildvrt would."""
    files = [rasterio.open(member) for member in members]
    size, (west, south, east, north) = files[0].res[0], shapely.total_bounds([shapely.box(*f.bounds) for f in files])

    def source(file, band):
        shape = f'xSize="{file.width}" ySize="{file.height}"'
        left, top = round((file.bounds.left - west) / size), round((north - file.bounds.top) / size)
        return (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{os.path.basename(file.name)}</SourceFilename>'  # noqa: PTH119
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {shape}/>'
            f'<DstRect xOff="{left}" yOff="{top}" {shape}/></SimpleSource>'
        )

    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">{"".join(source(f, band) for f in files)}</VRTRasterBand>'
        for band in (1, 2, 3)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{round((east - west) / size)}" rasterYSize="{round((north - south) / size)}">'
        f"<SRS>{CRS}</SRS><GeoTransform>{west},{size},0,{north},0,{-size}</GeoTransform>{bands}</VRTDataset>"
    )
    for file in files:
        file.close()
    return path


def assert_same_cars(found, expected):
    """Exactly the same, `source` aside."""
    assert len(expected) > 0
    assert_frame_equal(found.drop(columns="source").to_wkb(), expected.drop(columns="source").to_wkb())


def centres(cars, crs=CRS):
    return shapely.get_coordinates(shapely.centroid(cars.to_crs(crs).geometry.values))


def agreement(found, expected, within_m=1.0):
    """Return the F1 between two sets of centres in metres."""
    return 2 * len(pair_up(found, expected, within_m)[0]) / (len(found) + len(expected))


def area_by_status(path):
    coverage = gpd.read_file(path, layer="coverage")
    return coverage.area.groupby(coverage.status).sum().to_dict()


def run(*arguments):
    """Run the command line in this process."""
    return CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)


def square(west, south, east, north):
    """A box in metres from the made-up origin."""
    return shapely.box(EAST + west, NORTH + south, EAST + east, NORTH + north)


def write_scan(path, xy, coverage=None, crs=CRS):
    """Write a scan with cars at `xy`, in metres from the made-up origin. `coverage` maps statuses to ground."""
    xy = np.reshape(xy, (-1, 2)) + np.array([EAST, NORTH])
    shapes = boxes.polygons(boxes.from_pose(xy, np.full(len(xy), np.pi / 2), np.array([4.5, 1.8])))
    cars = gpd.GeoDataFrame({"score": np.full(len(xy), 0.9)}, geometry=shapes, crs=CRS).to_crs(crs)
    coverage = coverage or {"scanned": square(0, 0, 100, 100)}
    ground = gpd.GeoDataFrame({"status": list(coverage), "reason": "<why>"}, geometry=list(coverage.values()), crs=CRS)
    ScanResult(cars, cars[:0], ground.to_crs(crs), ScanMetadata(settings=ScanSettings(0.5))).write(path)
    return path


def write_labels(path, cars, areas, crs=CRS, ignore=None, **columns):
    """Write labels as a user would, without styles."""
    extra = {} if ignore is None else {"ignore": ignore}
    gpd.GeoDataFrame(extra, geometry=list(cars), crs=CRS).to_crs(crs).to_file(path, layer="cars")
    gpd.GeoDataFrame(columns, geometry=list(areas), crs=CRS).to_crs(crs).to_file(path, layer="areas")
    return path


def points(xy):
    return shapely.points(np.reshape(xy, (-1, 2)) + np.array([EAST, NORTH]))


def needs(is_there, reason):
    """Skip a test for want of a program, unless the run is one that must have them all."""
    if not is_there:
        (pytest.fail if os.environ.get("TILECAR_NEEDS_PROGRAMS") else pytest.skip)(reason)
