"""Made-up scans with scores, a `doubtful` layer and a model, and the checking of their samples."""

import geopandas as gpd
import numpy as np
import shapely

import tilecar
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult
from tilecar.synthetic.town import CRS

from ..scenery import points


def write_scored(path, xy, score, ground, *, min_score=0.5, model="a", **more):
    """Write a scan of `ground` with detections at `xy`, in metres from the made-up origin."""
    shapes = shapely.buffer(points(xy), 1, cap_style="square")
    found = gpd.GeoDataFrame({"score": np.broadcast_to(score, len(shapes))}, geometry=shapes, crs=CRS)
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=[ground], crs=CRS)
    metadata = ScanMetadata(model=model, settings=ScanSettings(min_score), **more)
    ScanResult(found[found.score >= min_score], found[found.score < min_score], coverage, metadata).write(path)
    return path


def check(path, truth=None, plots=slice(None)):
    """Do the user's part: put the true cars in, and tick the plots. Replacing `cars` loses the file's metadata."""
    areas = gpd.read_file(path, layer="areas")
    areas.loc[areas.index[plots], "checked"] = True
    areas.to_file(path, layer="areas")
    if truth is not None:
        gpd.GeoDataFrame(geometry=points(truth), crs=CRS).to_file(path, layer="cars")
    return path


def corrected(*arguments, **options):
    totals = tilecar.count(*arguments, **options).attrs["count"]
    return totals["cars_low"], totals["cars_corrected"], totals["cars_high"]
