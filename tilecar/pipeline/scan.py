"""`scan`: the main job."""

import logging
import os
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import numpy as np
from dask.system import CPU_COUNT

from tilecar.core.errors import IncompleteScanWarning, SettingError, SourceError, VectorError
from tilecar.core.grid import Grid
from tilecar.core.ground import area_m2, is_on_earth
from tilecar.detector.model import DOUBTFUL_SCORE, Model
from tilecar.detector.model_file import fingerprint, load_model, shipped_models
from tilecar.imagery.stretch import Stretch
from tilecar.imagery.survey import Source, Survey, crs_text, open_survey, source_names
from tilecar.pipeline.job import Job
from tilecar.pipeline.journal import Journal, digest
from tilecar.pipeline.keys import chunk_keys
from tilecar.pipeline.merge import merge_cars, merge_coverage
from tilecar.pipeline.plan import Plan, plan_chunks
from tilecar.pipeline.tally import Tally
from tilecar.pipeline.threads import run_on_threads
from tilecar.results import container, scan_file
from tilecar.results.output import Output
from tilecar.results.region import Areas, Region
from tilecar.results.scan_file import ScanResult
from tilecar.results.vector_source import name_of
from tilecar.results.vectors import FilePath, file_of

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)


def scan(
    source: Source,
    output: FilePath | None = None,
    *,
    model: FilePath | Model = "default",
    min_score: float | None = None,
    aoi: Areas | None = None,
    exclude: Areas | None = None,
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
        source: A file, folder, glob, URL or list file, several of those, or an xarray `DataArray`.
        output: The file to write: `.gpkg`, `.parquet` or `.geojson`. With one, a stopped scan can be resumed.
        model: A shipped model's name, or a `.tilecar` file.
        min_score: The probability from which a detection is a car. By default the model's own.
        aoi: Keep only cars whose centre is in these polygons.
        exclude: Drop cars whose centre is in these polygons.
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
        One oriented rectangle for each car, best first. `attrs["scan"]` holds a summary.

    Warns:
        IncompleteScanWarning: Some ground could not be read.
    """
    started = time.monotonic()
    _check(min_score, chunk_size, workers, read_timeout, client, scheduler)
    detector = load_model(model)
    settings: dict[str, Any] = {
        "min_score": detector.min_score if min_score is None else float(min_score),
        "aoi": _name(aoi),
        "exclude": _name(exclude),
        "bands": bands if bands is None or isinstance(bands, str) else ",".join(bands),
        "crs": crs_text(crs),
        "allow_overlap": allow_overlap,
    }
    facts: dict[str, Any] = {
        "model": fingerprint(detector),
        "recipe": detector.recipe,
        "sources": source_names(source),
        "settings": settings,
    }
    if model not in shipped_models():
        facts["trained_on"] = detector.notes.get("trained_on", [])
    command = digest(facts, str(stretch)).hex()

    with ExitStack() as stack:
        target = journal = None
        if output is not None:
            inputs = [model, file_of(aoi), file_of(exclude), *facts["sources"]]
            overwrite = overwrite or _is_own_unfinished(Path(os.path.realpath(Path(output).expanduser())), command)
            target = Output(output, scan_file.SUFFIXES, overwrite=overwrite, kind=scan_file.KIND, inputs=inputs)
            journal = stack.enter_context(Journal(target.path))
        survey = open_survey(
            source,
            detector.gsd_m,
            crs=crs,
            bands=bands,
            allow_overlap=allow_overlap,
            read_timeout_s=read_timeout,
        )
        stack.callback(survey.reader.close)
        survey.check()
        for warning in survey.warnings:
            log.warning("%s", warning)
        if target:
            target.protect(survey.inputs)
            if target.suffix == ".geojson" and not is_on_earth(survey.crs_wkt):
                raise SourceError(
                    f"{survey.tiles[0].name} has only a local CRS, and GeoJSON needs longitude and latitude. "
                    "Give its true CRS with --crs, or write a .gpkg."
                )

        grid = Grid(survey.crs_wkt, detector.gsd_m, detector.halo_px)
        region = Region.read(aoi, exclude, survey.crs_wkt, survey.ground.bounds)
        plan = plan_chunks(survey, grid, region, chunk_size)
        if not len(plan):
            raise VectorError(
                f"{' and '.join(filter(None, [_name(aoi), _name(exclude)]))} leave none of the imagery to scan. "
                "Check that the polygons lie where they should, and that their CRS is right."
            )
        job, tally = _prepare(survey, grid, plan, detector, settings["min_score"], stretch, journal)
        if scheduler is not None and tally.todo:
            from tilecar.pipeline.cluster import connect

            client = stack.enter_context(connect(scheduler))
        with tally.progress(show=progress):
            if client is None:
                run_on_threads(job, plan, tally.todo, tally.receive, workers or CPU_COUNT)
            elif tally.todo:
                from tilecar.pipeline.cluster import run_on_cluster

                run_on_cluster(job, plan, tally.todo, tally.receive, client)

        survey.check_unchanged()
        result = _assemble(job, tally, survey, region, facts)
        problems = result.facts["problems"]
        written = target.write(result.write) if target else None
        if journal and written and problems:
            journal.note(command=command, output=container.content_digest(written))
        elif journal:
            journal.finish()

    result.cars.attrs["scan"] = {
        "output": written and str(written),
        "doubtful": len(result.doubtful),
        "km2": result.facts["km2"],
        "problems": problems,
        "chunks": len(plan),
        "chunks_resumed": tally.resumed,
        "seconds": time.monotonic() - started,
    }
    if problems:
        more = f" ({len(problems) - 1} more in attrs['scan'].)" if len(problems) > 1 else ""
        warnings.warn(f"Some ground was not scanned. {problems[0]}{more}", IncompleteScanWarning, stacklevel=2)
    return result.cars


def _check(
    min_score: float | None, chunk_size: int | None, workers: int | None, timeout_s: float, *clusters: object
) -> None:
    if min_score is not None and not 0 < min_score <= 1:
        raise SettingError(f"--min-score {min_score} is not a probability. Give a number above 0, up to 1.")
    for name, value in (("--chunk-size", chunk_size), ("--workers", workers), ("--read-timeout", timeout_s)):
        if value is not None and not value > 0:
            raise SettingError(f"{name} {value}: give a number above 0.")
    if sum(each is not None for each in (workers, *clusters)) > 1:
        raise SettingError("Give only one of --workers and --scheduler (or client): a cluster brings its own workers.")


def _name(areas: Areas | None) -> str | None:
    if areas is None:
        return None
    return name_of(areas) if isinstance(areas, str | os.PathLike) else "<polygons>"


def _is_own_unfinished(output: Path, command: str) -> bool:
    """Tell whether `output` is what this very command wrote with failed ground, and is unedited since."""
    noted = Journal(output).recall()
    return (
        noted.get("command") == command and output.is_file() and noted.get("output") == container.content_digest(output)
    )


def _prepare(
    survey: Survey,
    grid: Grid,
    plan: Plan,
    model: Model,
    min_score: float,
    stretch: Sequence[float] | None,
    journal: Journal | None,
) -> tuple[Job, Tally]:
    """Settle the stretch, and find what earlier runs have done."""

    def attempt(stretches: dict[str, Stretch]) -> tuple[Job, Tally]:
        lean = replace(model, notes={}, memory={})
        job = Job(grid, survey.mosaic(stretches), lean, min(DOUBTFUL_SCORE, min_score), plan.cache_bytes)
        return job, Tally(job, plan, journal, chunk_keys(job, plan, survey.versions))

    # A replaced file must not change the stretch under the chunks that are already done.
    noted = journal.recall().get("sampled_stretch") if journal and stretch is None else None
    stretches = survey.stretches(stretch)
    frozen = stretches if noted is None else {dtype: Stretch(*values) for dtype, values in noted.items()}
    if frozen != stretches and survey.takes(frozen):
        job, tally = attempt(frozen)
        if tally.resumed:
            return job, tally
    if journal and stretch is None:
        journal.note(sampled_stretch={dtype: astuple(each) for dtype, each in stretches.items()})
    return attempt(stretches)


def _assemble(job: Job, tally: Tally, survey: Survey, region: Region, facts: dict[str, Any]) -> ScanResult:
    coverage = merge_coverage(tally.outcomes, survey, region, job.grid.block_size)
    km2 = {
        status: area_m2(np.array(coverage.geometry.values)[coverage.status == status], survey.crs_wkt) / 1e6
        for status in ("scanned", "nodata", "excluded", "failed")
    }
    problems = list(dict.fromkeys(coverage.reason[coverage.status == "failed"]))
    if km2["failed"] and not km2["scanned"]:
        raise SourceError(f"Nothing could be scanned. {problems[0]} Check the file, or fetch it again.")
    if km2["nodata"] and not km2["scanned"] and region.is_everywhere:
        raise SourceError(f"{survey.tiles[0].name} is no usable photograph: it is all masked or blank. Check the file.")
    found = merge_cars(tally.outcomes, survey, region, job.model.max_overlap)
    is_car = found.score >= facts["settings"]["min_score"]
    facts = facts | {
        "stretch": {dtype: astuple(each) for dtype, each in job.mosaic.stretches.items()},
        "grid": {
            "pixel_m": job.grid.gsd_m,
            "block_map_units": job.grid.block_size,
            "halo_px": job.grid.halo_px,
            "crs": "that of most of the ground",
            "precedence": "not a collar, then the finest pixels, then the name",
        },
        "km2": km2,
        "problems": problems,
    }
    return ScanResult(found[is_car].reset_index(drop=True), found[~is_car].reset_index(drop=True), coverage, facts)
