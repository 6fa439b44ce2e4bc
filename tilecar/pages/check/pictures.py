"""The imagery of each plot, as a JPEG."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import shapely

from tilecar.core.crs import reproject
from tilecar.core.errors import SourceError
from tilecar.core.grid import GeoBox, apply
from tilecar.files.labels import read_sampled
from tilecar.files.metadata import ScanMetadata
from tilecar.imagery.options import Source
from tilecar.pages.check.plots import CONTEXT_M, Plot, outlines
from tilecar.study.sampling.bundle import shows
from tilecar.study.sampling.ground import recorded_ground
from tilecar.study.scanned_imagery import cut, reopen_imagery

_PIXEL_M = 0.1
"""Whatever the model works at, since the eye gains from all that the imagery has."""
_KEPT = 16
_MAX_PLOT_M = 750
"""Somewhat more than the largest plot that `sample` draws."""
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


@dataclass(frozen=True)
class Picture:
    """A plot's imagery. The page gives places on it in metres from its top-left corner."""

    jpeg: bytes
    geobox: GeoBox
    metric_wkt: str

    @property
    def size_m(self) -> list[float]:
        """Its width and height."""
        return [self.geobox.width * self.geobox.gsd_m, self.geobox.height * self.geobox.gsd_m]

    def to_page(self, shapes: np.ndarray) -> np.ndarray:
        """Return the coordinates (n, 2) on the picture of shapes in the plot's CRS."""
        xy = shapely.get_coordinates(reproject(shapes, self.metric_wkt, self.geobox.crs_wkt))
        return (apply(~self.geobox.transform, xy) * self.geobox.gsd_m).round(3)

    def from_page(self, xy: np.ndarray) -> np.ndarray:
        """Return points in the plot's CRS for coordinates (n, 2) on the picture."""
        points = shapely.points(apply(self.geobox.transform, xy / self.geobox.gsd_m))
        return reproject(points, self.geobox.crs_wkt, self.metric_wkt)


class Pictures:
    """Cuts plots from one source, and keeps the last few."""

    def __init__(self, labels: Path, scanned: ScanMetadata, source: Source | None) -> None:
        ground, wkt = outlines(labels)
        sampled = (read(labels, wkt) for read in (read_sampled, recorded_ground))
        ground = np.concatenate([ground, *(each for each in sampled if each is not None)])  # where plots may be added
        self._imagery = reopen_imagery(scanned, source, ground, wkt, str(labels), _PIXEL_M)
        self.is_bundle = all(asset.bundle for asset in self._imagery.catalog.assets)
        self._thread = ThreadPoolExecutor(1)  # the reader opens the files anew for each thread that calls it
        self._kept = lru_cache(_KEPT)(self._cut)

    def of(self, plot: Plot) -> Picture:
        """Return a plot's picture. One that lacks part of the plot is refused, as that ground would pass for empty."""
        has_cars = any(mark.is_inside and mark.kind == "car" for mark in plot.marks)
        return self._thread.submit(self._kept, plot.outline, plot.metric_wkt, has_cars).result()

    def _cut(self, outline: shapely.Geometry, metric_wkt: str, has_cars: bool) -> Picture:
        west, south, east, north = outline.bounds
        if max(east - west, north - south) > _MAX_PLOT_M:
            raise SourceError(f"This area is over {_MAX_PLOT_M} m across, too large for the page. Check it in QGIS.")
        outline = reproject(outline, metric_wkt, self._imagery.catalog.crs_wkt)
        image, geobox = cut(self._imagery, outline.bounds, CONTEXT_M)
        if not shows(image, geobox, outline, has_cars=has_cars):
            what = "bundle" if self.is_bundle else "imagery"
            raise SourceError(
                f"The {what} does not show all of this plot. Give all the imagery that was scanned with --source."
            )
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(image.pixels, cv2.COLOR_RGB2BGR), _JPEG)[1]
        return Picture(jpeg.tobytes(), geobox, metric_wkt)

    def close(self) -> None:
        """End any read, and close the imagery."""
        self._imagery.mosaic.reader.stop()
        self._thread.shutdown(cancel_futures=True)
        self._imagery.mosaic.reader.close()
