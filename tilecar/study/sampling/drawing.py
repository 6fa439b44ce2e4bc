"""What a first draw and a later one have in common: their ground, their rows and their record."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import reproject
from tilecar.core.errors import SettingError, VectorError
from tilecar.core.polygons import pieces_outside, polygons_of, shared_pieces, subdivide
from tilecar.files.labels import read_sampled
from tilecar.files.metadata import LabelsMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Scan
from tilecar.files.vectors.read import FilePath
from tilecar.imagery.options import Source
from tilecar.study.detections import Detections
from tilecar.study.observed import Observed
from tilecar.study.sampling.bundle import write_bundle
from tilecar.study.sampling.flight import flight_columns
from tilecar.study.sampling.frame import Frame
from tilecar.study.sampling.ground import inferred_ground, recorded_ground
from tilecar.study.sampling.plots import Plots, plot_at
from tilecar.study.scanned_imagery import imagery_of

MAX_PLOTS = 10_000
_EDGE_M = 0.1
"""How exactly a sample records its ground."""


@dataclass(frozen=True)
class Design:
    """The metadata item `design`: what the scan found on all the sampled ground, and where the plots' imagery is."""

    crs: str
    """The one in whose metres the plots are squares."""
    detected: int | None
    """None once plots have been added from another scan."""
    share: float
    lean: float
    has_doubtful: bool
    bundle: str | None
    """Relative to the sample's folder."""

    @classmethod
    def of(cls, metadata: LabelsMetadata) -> "Design | None":
        """Return a sample's, if it has one."""
        item = metadata.design
        return cls(**{each.name: item[each.name] for each in fields(cls)}) if item else None


class Bundler:
    """Writes the plots' imagery. Making one checks, before any work is done, that it can."""

    def __init__(self, archive: Output, scan: Scan, source: Source | None) -> None:
        self._archive, self._scan, self._imagery = archive, scan, imagery_of(scan, source)
        archive.protect(self._imagery.catalog.inputs)

    def write(self, plots: np.ndarray, numbers: np.ndarray, found: Detections) -> Path:
        """Cut out plots, which are in metres like what was `found` in them."""
        outlines = reproject(plots, self._scan.metric_wkt, self._imagery.catalog.crs_wkt)
        has_cars = np.isin(np.arange(len(plots)), plot_at(found.xy[found.is_car], plots))
        name = self._scan.name
        return self._archive.write(lambda path: write_bundle(path, self._imagery, outlines, numbers, has_cars, name))


def seed_or_new(seed: int | None) -> int:
    """Return the seed of a draw."""
    if seed is not None and seed < 0:
        raise SettingError(f"--seed {seed}: give a whole number from 0.")
    return int(np.random.default_rng().integers(2**31)) if seed is None else seed


def relative(file: object, sample: Path) -> str | None:
    """Return the way from a sample's folder to a local file. Anything else has none."""
    if not isinstance(file, str | os.PathLike) or not os.path.exists(path := Path(file).expanduser()):  # noqa: PTH110
        return None
    try:
        return Path(os.path.relpath(path.resolve(), sample.resolve().parent)).as_posix()
    except ValueError:  # another drive
        return path.resolve().as_posix()


def scan_of(sample: Path, metadata: LabelsMetadata) -> Path | None:
    """Return the scan that a sample names, if it is still there."""
    return scan if metadata.scan and (scan := sample.resolve().parent / metadata.scan).is_file() else None


def sampled_ground(path: FilePath, plots: Plots, scan: Scan, observed: Observed) -> np.ndarray:
    """Return what a scan observed of the ground that a sample was drawn from, as simple polygons."""
    wkt = scan.metric_wkt
    ground = read_sampled(path, wkt) if plots.is_in_zones else recorded_ground(path, wkt)
    if ground is None and plots.is_in_zones:
        raise VectorError(
            f"{path} has lost its layer 'sampled', which says what ground it was drawn from. Give the GeoPackage that "
            "tilecar sample wrote."
        )
    if ground is None:
        ground = inferred_ground(*plots.first_draw, plots.plot_m, scan.ground("scanned", wkt))
    if not plots.is_in_zones and not len(pieces_outside(observed.pieces, shapely.buffer(ground, _EDGE_M))):
        return observed.pieces
    return polygons_of(shared_pieces(subdivide(ground), observed.pieces)[1])


def plot_rows(
    frame: Frame, design: pd.DataFrame, shapes: np.ndarray, found: Detections, scan: Scan, **more: Any
) -> gpd.GeoDataFrame:
    """Return the rows of `areas` for the cells of a draw, in the scan's CRS. `more` numbers the plots and the draw."""
    columns = {
        "plot": more.pop("plot"),
        "checked": False,
        **design.reset_index(drop=True),
        "strata": design["stratum"].nunique(),
        "plot_m": float(frame.size_m),
        "share": frame.scanned.share[design.index],
        **more,
        **flight_columns(shapes, found, scan.metadata.model, scan.metric_wkt),
    }
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=scan.metric_wkt).to_crs(scan.crs_wkt)


def car_rows(found: Detections, scan: Scan) -> gpd.GeoDataFrame:
    """Return the rows of `cars` that fill in what was counted, in the scan's CRS."""
    cars = found[found.is_car]
    columns = {"ignore": np.zeros(len(cars.xy), bool), "score": cars.score}
    return gpd.GeoDataFrame(columns, geometry=shapely.points(cars.xy.round(6)), crs=scan.metric_wkt).to_crs(
        scan.crs_wkt
    )


def with_facts(
    areas: gpd.GeoDataFrame, scan: Scan, output: Path, bundle: Path | None, **facts: Any
) -> gpd.GeoDataFrame:
    """Give the plots of a draw their `attrs`."""
    files = {"output": str(output), "bundle": bundle and str(bundle)}
    areas.attrs["sample"] = facts | files | scan.metadata.inherited
    return areas
