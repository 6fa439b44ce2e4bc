"""`inspect`: an audit of a delivery before a long run."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from tilecar.core.grid import Block, Grid
from tilecar.core.ground import area_m2, crs_name
from tilecar.core.urls import redact
from tilecar.detector.model import DOUBTFUL_SCORE, Model
from tilecar.detector.model_file import load_model
from tilecar.imagery.archives import outermost
from tilecar.imagery.overlap import gaps
from tilecar.imagery.survey import Source, Survey, open_survey
from tilecar.pipeline.job import Job
from tilecar.pipeline.plan import Plan, band_bytes, plan_chunks
from tilecar.pipeline.threads import hold_to_one_thread
from tilecar.results.region import Areas, Region
from tilecar.results.vectors import FilePath

_TRIAL_BLOCKS, _TRIAL_S = 8, 5
_WIDE_BYTES = 100 << 20


def inspect(
    source: Source,
    *,
    model: FilePath | Model = "default",
    aoi: Areas | None = None,
    exclude: Areas | None = None,
    bands: str | Sequence[str] | None = None,
    crs: str | None = None,
    stretch: Sequence[float] | None = None,
    allow_overlap: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """Say what `scan` would do with the same arguments, what is wrong, and how long it would take.

    Returns:
        Plain JSON values. `blockers` lists what would stop a scan, and `warnings` what would not.
    """
    detector = load_model(model)
    survey = open_survey(source, detector.gsd_m, crs=crs, bands=bands, allow_overlap=allow_overlap)
    report: dict[str, Any] = {"files": len(survey.tiles)}
    warnings = list(survey.warnings)
    unreadable = dict(survey.unreadable)
    if survey.tiles:
        grid = Grid(survey.crs_wkt, detector.gsd_m, detector.halo_px)
        report |= _describe(survey)
        warnings += _concerns(survey, grid, report)
        plan = plan_chunks(survey, grid, Region.read(aoi, exclude, survey.crs_wkt, survey.ground.bounds), None)
        if not len(plan):
            survey.blockers.append("--aoi and --exclude leave none of the imagery to scan. Check where they lie.")
        if not survey.blockers:
            stretches = survey.stretches(stretch)
            job = Job(grid, survey.mosaic(stretches), detector, DOUBTFUL_SCORE, plan.cache_bytes)
            core_s, failures = _try_blocks(job, plan)
            workers = min(workers or CPU_COUNT, len(plan))
            report["stretch"] = {dtype: [each.low, each.high] for dtype, each in stretches.items()}
            report["estimate"] = {
                "core_seconds": round(core_s, 1),
                "workers": workers,
                "seconds": round(core_s / workers, 1),
            }
            warnings += failures
        survey.reader.close()
        warnings += unreadable.values()
    return report | {
        "unreadable": list(unreadable),
        "passed_over": {name: error.what for name, error in survey.passed_over.items() if error.what},
        "blockers": survey.blockers,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _describe(survey: Survey) -> dict[str, Any]:
    sizes = np.array([tile.pixel_m for tile in survey.tiles])
    holes = [hole for hole in gaps(survey.ground) if area_m2(hole, survey.crs_wkt) > 1]
    by_crs: Counter[str] = Counter()
    for wkt, files in Counter(tile.crs_wkt for tile in survey.tiles).items():
        by_crs[crs_name(wkt)] += files
    return {
        "area_km2": round(area_m2(survey.ground, survey.crs_wkt) / 1e6, 6),
        "crs": crs_name(survey.crs_wkt),
        "files_by_crs": dict(by_crs),
        "pixel_m": [round(float(sizes.min()), 4), round(float(sizes.max()), 4)],
        "bands": dict(Counter(f"{tile.bands} ({tile.dtype})" for tile in survey.tiles)),
        "gaps": len(holes),
        "gaps_km2": round(area_m2(holes, survey.crs_wkt) / 1e6, 6) if holes else 0.0,
        "overlap_share": round(survey.overlap.share, 4),
    }


def _concerns(survey: Survey, grid: Grid, report: dict[str, Any]) -> list[str]:
    found = []
    for tile in survey.tiles:
        members = (outermost(part.path) for part in tile.parts if part.span)
        if missing := list(dict.fromkeys(path for path in members if not survey.versions[path].content)):
            found.append(redact(f"{len(missing):,} file(s) of {tile.name}, such as {missing[0]}, cannot be found."))
    if report["gaps"]:
        found.append(f"The files enclose {report['gaps']} gap(s) of {report['gaps_km2']:g} km2. Are tiles missing?")
    if report["overlap_share"] > 0.01:
        found.append(f"{report['overlap_share']:.0%} of the ground is covered twice. Each car there counts once.")
    if len(report["files_by_crs"]) > 1:
        found.append(f"The files have several CRSs. The result will be in {report['crs']}.")
    if report["pixel_m"][1] > 0.255:
        found.append(f"Some pixels measure {report['pixel_m'][1] * 100:.0f} cm, where more cars are missed.")
    convert = "To scan faster, convert with gdal_translate -of COG -co COMPRESS=JPEG."
    layouts = {
        "stored in very wide rows, which takes more memory": lambda tile: band_bytes(tile, grid) > _WIDE_BYTES,
        "JPEG 2000, which is slow to decode": lambda tile: tile.name.lower().endswith((".jp2", ".j2k")),
        "much finer than needed, with no overviews": lambda tile: (
            tile.overview is None and max(tile.pixel_m) < grid.gsd_m / 2.5
        ),
    }
    for what, is_slow in layouts.items():
        if slow := [tile.name for tile in survey.tiles if is_slow(tile)]:
            found.append(f"{len(slow)} file(s), such as {slow[0]}, are {what}. {convert}")
    return found


def _try_blocks(job: Job, plan: Plan) -> tuple[float, list[str]]:
    """Scan a few blocks spread over the survey. Return the seconds that one core needs for all, and any failures."""
    picks = np.unique((np.arange(_TRIAL_BLOCKS) + 0.5) * len(plan.blocks) // _TRIAL_BLOCKS).astype(int)
    times, failures = [], []
    with hold_to_one_thread(job.cache_bytes):
        job.model.rehearse()  # start-up is not part of the rate
        for pick in picks:
            started = time.perf_counter()
            failures += [why for why, _ in job.run((Block(*plan.blocks[pick].tolist()),)).failed]
            times.append(time.perf_counter() - started)
            if sum(times) > _TRIAL_S:
                break
    return float(np.mean(times) * len(plan.blocks)), failures
