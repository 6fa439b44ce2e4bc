"""`scan`: the main job."""

import datetime
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import geopandas as gpd

from tilecar.core.errors import IncompleteScanWarning
from tilecar.core.quiet import no_new_filters
from tilecar.detector.model import Model
from tilecar.files.vectors.region import Areas
from tilecar.files.vectors.source import FilePath
from tilecar.imagery.options import Source
from tilecar.pipeline.run import run_scan

if TYPE_CHECKING:
    from distributed import Client


@no_new_filters()
def scan(
    source: Source,
    output: FilePath | None = None,
    *,
    model: FilePath | Model = "default",
    min_score: float | None = None,
    layer: str | None = None,
    aoi: Areas | None = None,
    exclude: Areas | None = None,
    date: str | datetime.date | None = None,
    bands: str | Sequence[str] | None = None,
    crs: str | None = None,
    stretch: Sequence[float] | None = None,
    allow_overlap: bool = False,
    chunk_size: int | None = None,
    workers: int | None = None,
    client: "Client | None" = None,
    scheduler: FilePath | None = None,
    read_timeout: float = 120,
    overwrite: bool = False,
    progress: bool = False,
) -> gpd.GeoDataFrame:
    """Find the cars in orthophotos.

    Args:
        source: A file, folder, glob, URL, web service or list file, several of those, or an xarray `DataArray`.
        output: The file to write: `.gpkg`, `.parquet` or `.geojson`. With one, a stopped scan can be resumed.
        model: A shipped model's name, or a `.tilecar` file.
        min_score: The probability from which a detection is a car. By default the model's own.
        layer: Which layer of a web service, or which collection or asset of a STAC source.
        aoi: Keep only cars whose centre is in these polygons. A large web service needs it.
        exclude: Drop cars whose centre is in these polygons.
        date: When the imagery was taken, such as `"2026-04-12T10:30"`. By default what the source says.
        bands: What each band is, in the file's order, such as `"nir,red,green"`.
        crs: The CRS of files that have none or only a local one: a code, WKT or a `.prj` file.
        stretch: The values for black and white, in place of those that a sample gives.
        allow_overlap: Scan even if much of the ground is covered twice.
        chunk_size: The side of one task, in working pixels. It never changes the result.
        workers: The number of threads. By default one for each core.
        client: A Dask client to run on, in place of threads.
        scheduler: The address or scheduler file of a Dask cluster to run on.
        read_timeout: The seconds after which a read counts as hung.
        overwrite: Whether an earlier scan at `output` may be replaced.
        progress: Whether to show a progress bar.

    Returns:
        One oriented rectangle for each car, best first. `attrs["scan"]` holds a summary. The frame, or any
        of its rows, can be given to `count`, `compare`, `sample`, `evaluate` and `report` in place of a file.

    Warns:
        IncompleteScanWarning: Some ground could not be read.
    """
    with run_scan(
        source,
        output,
        model=model,
        min_score=min_score,
        layer=layer,
        aoi=aoi,
        exclude=exclude,
        date=date,
        bands=bands,
        crs=crs,
        stretch=stretch,
        allow_overlap=allow_overlap,
        chunk_size=chunk_size,
        workers=workers,
        client=client,
        scheduler=scheduler,
        read_timeout=read_timeout,
        overwrite=overwrite,
        progress=progress,
    ) as (result, summary):
        cars = result.as_frame()
    cars.attrs["scan"] = summary
    if problems := summary["problems"]:
        more = f" ({len(problems) - 1} more in attrs['scan'].)" if len(problems) > 1 else ""
        warnings.warn(f"Some ground was not scanned. {problems[0]}{more}", IncompleteScanWarning, stacklevel=3)
    return cars
