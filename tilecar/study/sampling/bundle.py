"""The imagery of a sample's plots, as a zip that can be checked and learnt from without the survey."""

import uuid
import zipfile
from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.features import geometry_mask

from tilecar.core.errors import SourceError
from tilecar.core.grid import GeoBox
from tilecar.core.image import MASK_CELL_PX, Image
from tilecar.imagery.asset import BUNDLE_TAG
from tilecar.imagery.prepare import Imagery
from tilecar.study.scanned_imagery import cut

_CONTEXT_M = 10
_UNSEEN_SHARE, _UNSEEN_CELLS = 0.02, 125
"""How much of a plot its image may lack. Masks differ along their edges, by a line of cells across the plot."""


def write_bundle(
    path: Path, imagery: Imagery, plots: np.ndarray, numbers: np.ndarray, has_cars: np.ndarray, scan: str
) -> None:
    """Write a zip of one lossless GeoTIFF for each plot of a `scan`."""
    tags = {BUNDLE_TAG: uuid.uuid4().hex}
    with imagery, zipfile.ZipFile(path, "w") as archive:
        for number, plot, is_taken in zip(numbers, plots, has_cars, strict=True):
            image, geobox = cut(imagery, plot.bounds, _CONTEXT_M)
            if not shows(image, geobox, plot, has_cars=is_taken):
                raise SourceError(
                    f"The imagery does not show plot {number}, though {scan} scanned it. "
                    "Give the imagery that was scanned, all of it, with --source."
                )
            with rasterio.MemoryFile() as file:
                layout = {"compress": "deflate", "predictor": 2, "tiled": True}
                with file.open(
                    driver="GTiff",
                    width=geobox.width,
                    height=geobox.height,
                    count=3,
                    dtype="uint8",
                    crs=geobox.crs_wkt,
                    transform=geobox.transform,
                    **layout,
                ) as tiff:
                    tiff.write(image.pixels.transpose(2, 0, 1))
                    tiff.update_tags(**tags)
                archive.writestr(f"plot-{number:03d}.tif", file.read())


def shows(image: Image, geobox: GeoBox, plot: shapely.Geometry, *, has_cars: bool) -> bool:
    """Tell whether an image shows a plot's ground, and is not blank where cars were found."""
    is_inside = geometry_mask([plot], image.mask.shape, geobox.transform * Affine.scale(MASK_CELL_PX), invert=True)
    row, col = np.argwhere(is_inside).T * MASK_CELL_PX
    is_blank = len(row) > 0 and not np.ptp(image.pixels[row, col], axis=0).any()
    unseen = (is_inside & ~image.mask).sum()
    return unseen <= _UNSEEN_SHARE * is_inside.sum() + _UNSEEN_CELLS and not (is_blank and has_cars)
