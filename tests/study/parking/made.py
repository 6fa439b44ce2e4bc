"""Made-up streets and the cars on them, in metres from the made-up origin."""

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core import boxes
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult
from tilecar.synthetic.town import CRS

from ...scenery import EAST, NORTH, square

ORIGIN = np.array([EAST, NORTH])
MAIN = [(0, 0), (208, 0)]


def row(first, last, y, step=5.8, degrees=0):
    return [(x, y, degrees) for x in np.arange(first, last + 1e-6, step)]


def result_of(shapes, ground, score=0.9, **metadata):
    found = gpd.GeoDataFrame({"score": np.broadcast_to(score, len(shapes))}, geometry=shapes, crs=CRS)
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=[ground], crs=CRS)
    is_car = found.score >= 0.5
    return ScanResult(found[is_car], found[~is_car], coverage, ScanMetadata(settings=ScanSettings(0.5), **metadata))


def rectangles(poses, size=(4.5, 1.9)):
    poses = np.reshape(poses, (-1, 3))
    return boxes.polygons(boxes.from_pose(poses[:, :2] + ORIGIN, np.radians(poses[:, 2]), np.array(size)))


def scan_of(poses, ground=(-50, -150, 300, 150), **options):
    """A scan's frame with a car at each (x, y, degrees)."""
    return result_of(rectangles(poses), square(*ground), **options).as_frame()


def scan_of_town(town, **options):
    return result_of(boxes.polygons(town.cars), town.outline, **options)


def lines(*coordinates, **columns):
    return gpd.GeoDataFrame(columns, geometry=[shapely.LineString(each + ORIGIN) for each in coordinates], crs=CRS)


def areas(shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=CRS)
