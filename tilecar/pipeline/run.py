"""The steps of a scan: plan, map, merge, write."""

import datetime
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import geopandas as gpd
import numpy as np
from dask.system import CPU_COUNT

from tilecar.core.crs import area_m2, crs_text, is_on_earth
from tilecar.core.dates import parse_date
from tilecar.core.errors import SettingError, SourceError, VectorError
from tilecar.detector.model import Model
from tilecar.detector.model_file import fingerprint, load_model, shipped_models
from tilecar.detector.terms import terms_of
from tilecar.files import container
from tilecar.files.metadata import ScanMetadata, ScanSettings, WorkingGrid
from tilecar.files.output import Output
from tilecar.files.scan import STATUSES, SUFFIXES, ScanResult
from tilecar.files.vectors.region import Areas, Region
from tilecar.files.vectors.source import FilePath, name_of
from tilecar.gdal.versions import refuse_changed
from tilecar.imagery.catalog.catalog import Catalog
from tilecar.imagery.options import ImageryOptions, Source, source_names
from tilecar.imagery.prepare import Imagery, open_imagery
from tilecar.imagery.services.raster import server_of
from tilecar.pipeline.area import area_of
from tilecar.pipeline.breaker import CircuitBreaker
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.journal import Journal, digest
from tilecar.pipeline.merge import KEPT, merge_cars, merge_coverage
from tilecar.pipeline.outcomes import Outcomes
from tilecar.pipeline.plan import Plan, plan_chunks
from tilecar.pipeline.progress import progress_bar
from tilecar.pipeline.record import RECORD
from tilecar.pipeline.resume import Checkpoints, with_earlier_stretch
from tilecar.pipeline.spool import Spool
from tilecar.pipeline.threads import Receiver, run_on_threads

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)


@contextmanager
def run_scan(
    source: Source,
    output: FilePath | None,
    *,
    model: FilePath | Model,
    min_score: float | None,
    layer: str | None,
    aoi: Areas | None,
    exclude: Areas | None,
    date: str | datetime.date | None,
    bands: str | Sequence[str] | None,
    crs: str | None,
    stretch: Sequence[float] | None,
    allow_overlap: bool,
    chunk_size: int | None,
    workers: int | None,
    client: "Client | None" = None,
    scheduler: FilePath | None,
    read_timeout: float,
    overwrite: bool,
    progress: bool,
) -> Iterator[tuple[ScanResult, dict[str, Any]]]:
    """Do what `tilecar.scan` does, without ever holding all the cars.

    Gives the result, whose cars can be read inside the `with` block, and the summary.
    """
    started = time.monotonic()
    _check(min_score, chunk_size, workers, client, scheduler)
    options, detector = ImageryOptions.parse(bands, crs, stretch, allow_overlap, read_timeout, layer), load_model(model)
    metadata = ScanMetadata(
        date=parse_date(date),
        model=fingerprint(detector),
        **terms_of(detector),
        recipe=detector.recipe,
        trained_on=None if model in shipped_models() else detector.notes.get("trained_on", []),
        sources=source_names(source),
        settings=ScanSettings(
            min_score=detector.min_score if min_score is None else float(min_score),
            aoi=_name(aoi),
            exclude=_name(exclude),
            bands=",".join(options.bands) if options.bands else None,
            crs=options.crs_wkt and crs_text(options.crs_wkt),
            allow_overlap=allow_overlap,
            layer=options.layer,
        ),
    )
    command = digest(metadata.items(), options.stretch).hex()

    with ExitStack() as stack:
        target = journal = None
        if output is not None:
            overwrite = overwrite or _is_own_unfinished(output, command)
            inputs = [model, aoi, exclude, *metadata.sources]
            target = Output(output, SUFFIXES, overwrite=overwrite, kind=metadata.kind, inputs=inputs)
            journal = stack.enter_context(Journal(target.path))
        is_resumed = journal is not None and journal.recall().get("begun") == command
        options = replace(options, area=area_of(aoi, exclude), is_resumed=is_resumed)
        imagery = stack.enter_context(open_imagery(source, options, detector.gsd_m))
        catalog = imagery.catalog
        for warning in catalog.warnings:
            log.warning("%s", warning)
        if target:
            _check_target(target, catalog)
        if journal and any(map(server_of, catalog.assets)):
            journal.note(begun=command)
        if journal and not options.stretch:
            imagery = with_earlier_stretch(imagery, journal)

        region = Region.read(aoi, exclude, catalog.crs_wkt, catalog.ground.bounds)
        plan = plan_chunks(catalog, imagery.grid(detector.halo_px), region, chunk_size)
        if not len(plan):
            raise VectorError(
                f"{' and '.join(filter(None, [_name(aoi), _name(exclude)]))} leave none of the imagery to scan. "
                "Check that the polygons lie where they should, and that their CRS is right."
            )
        job = Job.of(imagery, detector, plan, metadata.settings.min_score)
        checkpoints = Checkpoints(journal, job, plan, fingerprint(detector), catalog.versions) if journal else None
        found, cars, doubtful = (stack.enter_context(closing(Spool(each, target))) for each in (RECORD, KEPT, KEPT))
        outcomes = Outcomes(len(plan), found)
        for number, outcome in checkpoints.finished() if checkpoints else ():
            outcomes.add(number, outcome)
        resumed = int(outcomes.is_done.sum())
        _map(job, plan, outcomes, checkpoints, _Executor(workers, client, scheduler), progress=progress)
        refuse_changed(catalog.versions, imagery.mosaic.reader.settings, catalog.requests_at_once)

        coverage = merge_coverage(outcomes, catalog, region, job.grid.block_size)
        metadata = _completed(metadata, coverage, job, imagery, region)
        strips = outcomes.survivors(detector.max_overlap)
        layers = merge_cars(strips, imagery, region, metadata.settings.min_score, (cars, doubtful))
        result = ScanResult(*layers, coverage, metadata)
        written = target.write(result.write) if target else None
        if journal and written and metadata.problems:
            journal.note(command=command, output=container.content_digest(written))
        elif journal:
            journal.finish()
        summary = {
            "output": written and str(written),
            **metadata.inherited,
            "doubtful": len(result.doubtful),
            "km2": metadata.km2,
            "problems": metadata.problems,
            "chunks": len(plan),
            "chunks_resumed": resumed,
            "seconds": time.monotonic() - started,
        }
        yield result, summary


def _check(min_score: float | None, chunk_size: int | None, workers: int | None, *clusters: object) -> None:
    if min_score is not None and not 0 < min_score <= 1:
        raise SettingError(f"--min-score {min_score} is not a probability. Give a number above 0, up to 1.")
    for name, value in (("--chunk-size", chunk_size), ("--workers", workers)):
        if value is not None and not value > 0:
            raise SettingError(f"{name} {value}: give a number above 0.")
    if sum(each is not None for each in (workers, *clusters)) > 1:
        raise SettingError("Give only one of --workers and --scheduler (or client): a cluster brings its own workers.")


def _name(areas: Areas | None) -> str | None:
    if areas is None:
        return None
    return name_of(areas) if isinstance(areas, str | os.PathLike) else "<polygons>"


def _is_own_unfinished(output: FilePath, command: str) -> bool:
    """Tell whether `output` is what this very command wrote with failed ground, and is unedited since."""
    path = Path(os.path.realpath(Path(output).expanduser()))
    noted = Journal(path).recall()
    return noted.get("command") == command and path.is_file() and noted.get("output") == container.content_digest(path)


def _check_target(target: Output, catalog: Catalog) -> None:
    target.protect(catalog.inputs)
    if target.suffix == ".geojson" and not is_on_earth(catalog.crs_wkt):
        raise SourceError(
            f"{catalog.assets[0].name} has only a local CRS, and GeoJSON needs longitude and latitude. "
            "Give its true CRS with --crs, or write a .gpkg."
        )


@dataclass(frozen=True)
class _Executor:
    """Where the chunks run: on so many threads, or on a cluster."""

    workers: int | None
    client: "Client | None"
    scheduler: FilePath | None

    def run(self, job: Job, plan: Plan, numbers: Sequence[int], receive: Receiver) -> None:
        if self.client is None and self.scheduler is None:
            run_on_threads(job, plan, numbers, receive, self.workers or CPU_COUNT)
            return
        from tilecar.pipeline.cluster import connect, run_on_cluster

        with nullcontext(self.client) if self.scheduler is None else connect(self.scheduler) as client:
            run_on_cluster(job, plan, numbers, receive, cast("Client", client))


def _map(
    job: Job,
    plan: Plan,
    outcomes: Outcomes,
    checkpoints: Checkpoints | None,
    executor: _Executor,
    *,
    progress: bool,
) -> None:
    """Scan the chunks that `outcomes` lacks, and add them to it."""
    todo, sizes = np.flatnonzero(~outcomes.is_done).tolist(), plan.sizes
    if not todo:
        return
    breaker = CircuitBreaker(job, plan, todo)
    with progress_bar(int(sizes.sum()), int(sizes[outcomes.is_done].sum()), show=progress) as bar:

        def receive(number: int, outcome: Outcome) -> None:
            if checkpoints:
                checkpoints.record(number, outcome)
            outcomes.add(number, outcome)
            outcome.detections = np.empty(0, RECORD)  # Dask holds on to each outcome until its whole graph ends
            bar.update(int(sizes[number]))
            breaker.watch(number, outcome)

        executor.run(job, plan, todo, receive)


def _completed(
    metadata: ScanMetadata, coverage: gpd.GeoDataFrame, job: Job, imagery: Imagery, region: Region
) -> ScanMetadata:
    """Add what the scan came to, or raise `SourceError` if that is nothing."""
    catalog = imagery.catalog
    ground = np.array(coverage.geometry.values)
    km2 = {status: area_m2(ground[coverage.status == status], catalog.crs_wkt) / 1e6 for status in STATUSES}
    problems = list(dict.fromkeys(coverage.reason[coverage.status == "failed"]))
    is_served = any(map(server_of, catalog.assets))
    if km2["failed"] and not km2["scanned"]:
        remedy = "Run the same command again later" if is_served else "Check the file, or fetch it again"
        raise SourceError(f"Nothing could be scanned. {problems[0]} {remedy}.")
    if is_served and not km2["scanned"]:
        raise SourceError(
            f"{catalog.assets[0].name} has only missing or blank tiles in the area. Check that it covers the area at "
            "40 cm or finer. In a template, rows that count from the south need {-y}."
        )
    if km2["nodata"] and not km2["scanned"] and region.is_everywhere:
        raise SourceError(f"{catalog.assets[0].name} is no usable photograph: it is all blank. Check the file.")
    grid = WorkingGrid(job.grid.gsd_m, job.grid.block_size, job.grid.halo_px)
    provenance = catalog.provenance(region.reaches(catalog.footprints))
    metadata = replace(metadata, date=metadata.date or provenance["date"], attribution=provenance["attribution"])
    metadata = replace(metadata, sources=catalog.sources, settings=replace(metadata.settings, layer=catalog.layer))
    return replace(metadata, stretch=imagery.stretches, grid=grid, km2=km2, problems=problems)
