"""`inspect`: an audit of a delivery before a long run."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from tilecar.core.crs import area_m2, crs_name
from tilecar.core.grid import Block, Grid
from tilecar.core.quiet import no_new_filters
from tilecar.core.urls import redact
from tilecar.detector.model import Model
from tilecar.detector.model_file import load_model
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.region import Areas, Region
from tilecar.gdal.archives import outermost
from tilecar.imagery.catalog.catalog import Catalog
from tilecar.imagery.catalog.overlap import gaps
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.imagery.prepare import prepare
from tilecar.imagery.services.raster import store_of
from tilecar.pipeline.area import area_of
from tilecar.pipeline.fetching import is_served
from tilecar.pipeline.job import Job
from tilecar.pipeline.limits import native_limits
from tilecar.pipeline.plan import Plan, band_bytes, plan_chunks
from tilecar.pipeline.traffic import estimate_traffic

_TRIAL_BLOCKS, _TRIAL_S = 8, 5
_WIDE_BYTES = 100 << 20


@no_new_filters()
def inspect(
    source: Source,
    *,
    model: FilePath | Model = "default",
    layer: str | None = None,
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
    options = replace(ImageryOptions.parse(bands, crs, stretch, allow_overlap, layer=layer), area=area_of(aoi, exclude))
    imagery = prepare(source, options, detector.gsd_m)
    catalog = imagery.catalog
    report: dict[str, Any] = {"files": len(catalog.assets)}
    warnings = list(catalog.warnings)
    unreadable = dict(catalog.unreadable)
    if catalog.assets:
        grid = imagery.grid(detector.halo_px)
        report |= _describe(catalog)
        warnings += _concerns(catalog, grid, report)
        region = Region.read(aoi, exclude, catalog.crs_wkt, catalog.ground.bounds)
        report |= catalog.provenance(region.reaches(catalog.footprints))
        plan = plan_chunks(catalog, grid, region, None)
        if not len(plan):
            catalog.blockers.append("--aoi and --exclude leave none of the imagery to scan. Check where they lie.")
        if not catalog.blockers:
            job, fetch_s = Job.of(imagery, detector, plan), 0.0
            with imagery, native_limits(job.cache_bytes):
                if is_served(job):
                    report["service"], core_s, failures = estimate_traffic(job, plan)
                    fetch_s = report["service"]["seconds"]
                else:
                    core_s, failures = _try_blocks(job, plan)
            workers = min(workers or CPU_COUNT, len(plan))
            report["stretch"] = {dtype: list(limits) for dtype, limits in imagery.stretches.items()}
            report["estimate"] = {
                "core_seconds": round(core_s, 1),
                "workers": workers,
                "seconds": round(max(core_s / workers, fetch_s), 1),
            }
            report["estimate"] |= {key: report["service"][key] for key in ("requests", "megabytes") if is_served(job)}
            warnings += failures
        warnings += unreadable.values()
    return report | {
        "unreadable": list(unreadable),
        "passed_over": {name: error.what for name, error in catalog.passed_over.items() if error.what},
        "blockers": catalog.blockers,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _describe(catalog: Catalog) -> dict[str, Any]:
    sizes = np.array([asset.pixel_m for asset in catalog.assets])
    holes = [hole for hole in gaps(catalog.ground) if area_m2(hole, catalog.crs_wkt) > 1]
    by_crs: Counter[str] = Counter()
    for wkt, files in Counter(asset.crs_wkt for asset in catalog.assets).items():
        by_crs[crs_name(wkt)] += files
    return {
        "area_km2": round(area_m2(catalog.ground, catalog.crs_wkt) / 1e6, 6),
        "crs": crs_name(catalog.crs_wkt),
        "files_by_crs": dict(by_crs),
        "pixel_m": [round(float(sizes.min()), 4), round(float(sizes.max()), 4)],
        "bands": dict(Counter(f"{asset.bands} ({asset.dtype})" for asset in catalog.assets)),
        "gaps": len(holes),
        "gaps_km2": round(area_m2(holes, catalog.crs_wkt) / 1e6, 6) if holes else 0.0,
        "overlap_share": round(catalog.overlap.share, 4),
    }


def _concerns(catalog: Catalog, grid: Grid, report: dict[str, Any]) -> list[str]:
    found = []
    for asset in catalog.assets:
        members = (outermost(part.path) for part in asset.parts if part.window)
        if missing := list(dict.fromkeys(path for path in members if not catalog.versions[path].content)):
            found.append(redact(f"{len(missing):,} file(s) of {asset.name}, such as {missing[0]}, cannot be found."))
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
        "stored in very wide rows, which takes more memory": lambda asset: band_bytes(asset, grid) > _WIDE_BYTES,
        "JPEG 2000, which is slow to decode": lambda asset: asset.name.lower().endswith((".jp2", ".j2k")),
        "much finer than needed, with no overviews": lambda asset: (
            asset.reduction == 1 and not store_of(asset) and max(asset.pixel_m) < grid.gsd_m / 2.5
        ),
    }
    for what, is_slow in layouts.items():
        if slow := [asset.name for asset in catalog.assets if is_slow(asset)]:
            found.append(f"{len(slow)} file(s), such as {slow[0]}, are {what}. {convert}")
    return found


def _try_blocks(job: Job, plan: Plan) -> tuple[float, list[str]]:
    """Scan a few blocks spread over the catalog. Return the seconds that one core needs for all, and any failures."""
    picks = np.unique((np.arange(_TRIAL_BLOCKS) + 0.5) * len(plan.blocks) // _TRIAL_BLOCKS).astype(int)
    times, failures = [], []
    job.model.rehearse()  # start-up is not part of the rate
    for pick in picks:
        started = time.perf_counter()
        failures += [why for why, _ in job.run((Block(*plan.blocks[pick].tolist()),)).failed]
        times.append(time.perf_counter() - started)
        if sum(times) > _TRIAL_S:
            break
    return float(np.mean(times) * len(plan.blocks)), failures
