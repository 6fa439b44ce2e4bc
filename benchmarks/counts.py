"""Counting: python -m benchmarks.counts [intervals]

Times a million cars into 10,000 zones, and the comparison and report of such flights. With `intervals`, measures the
coverage and width of the 95% interval instead.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

import tilecar
from benchmarks import common
from benchmarks.cities import City, change_of, city, count_of, coverage_and_width
from tilecar.core import boxes
from tilecar.core.polygons import shared_area
from tilecar.files.labels import read_labels
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult, open_scan
from tilecar.study.accuracy.matching import near_ignored
from tilecar.study.detections import Detections
from tilecar.study.sampling.ground import cells_of

_SIDE_M, _CORNER = 20_000, np.array([500_000, 5_400_000])
_PLOT_M, _RUNS = 50, 1000


def flight(path: Path, seed: int, cars: int = 1_000_000) -> Path:
    """Write a scan in which two thirds of the same bays are taken."""
    places = np.random.default_rng(0).uniform(50, _SIDE_M - 50, (cars * 3 // 40, 1, 2))
    bays, rng = (places + np.outer(np.arange(20), (2.6, 0))).reshape(-1, 2) + _CORNER, np.random.default_rng(seed)
    centres = bays[rng.permutation(len(bays))[:cars]] + rng.normal(0.4 * seed, 0.2, (cars, 2))
    shapes = boxes.polygons(boxes.from_pose(centres, np.full(cars, np.pi / 2), np.array([4.5, 1.8])))
    table = gpd.GeoDataFrame({"score": rng.uniform(0.5, 1, cars)}, geometry=shapes, crs=common.CRS)
    ground = [shapely.box(*_CORNER, *_CORNER + _SIDE_M)]
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=ground, crs=common.CRS)
    path.unlink(missing_ok=True)
    ScanResult(table, table[:0], coverage, ScanMetadata(settings=ScanSettings(0.5))).write(path)
    return path


def real_city(folder: Path, *, with_lorries: bool = True) -> City:
    """Scan a labelled set, and return its cells. A detection on a lorry is a false car, unless those are left out."""
    tilecar.scan(folder / "images", output := common.workspace() / "intervals.gpkg", overwrite=True)
    scan = open_scan(output)
    found, labels = Detections.of(scan, scan.metric_wkt), read_labels(folder / "labels.gpkg", scan.metric_wkt)
    if not with_lorries:
        found = found[~near_ignored(shapely.points(found.xy), labels.ignored)]
    cells = cells_of(ground := scan.ground("scanned", scan.metric_wkt), _PLOT_M)

    def sums(points: np.ndarray, values: np.ndarray) -> np.ndarray:
        cell, point = shapely.STRtree(points).query(cells, "intersects")
        return np.bincount(cell, values[point], len(cells))

    true = sums(shapely.centroid(labels.cars), np.ones(len(labels.cars)))
    detected, lean, doubt = (
        sums(shapely.points(found.xy), each) for each in (found.is_car, found.lean, abs(found.lean))
    )
    output.unlink()
    return City(true, detected, shared_area(cells, ground) / _PLOT_M**2, lean, doubt)


def intervals() -> None:
    hiding = partial(city, rate=0.05, hides=0.7)
    runs = {
        "scattered errors only": count_of(city),
        "1 plot in 20 hides 70% of its cars": count_of(hiding),
        "the same, with half of all missed cars in `doubtful`": count_of(partial(hiding, doubted=0.5)),
        "the same, with a quarter of the scattered errors": count_of(partial(hiding, scatter=0.25)),
        "the same, 70 plots": count_of(hiding, 70),
        "the same, in a zone of half the city": count_of(hiding, within=slice(1600)),
        "the same, as a change from a flight that hides none": change_of(count_of(city), count_of(hiding)),
        "1 in 10 hides 70%": count_of(partial(city, rate=0.1, hides=0.7)),
        "1 in 20 hides all": count_of(partial(city, rate=0.05, hides=1)),
        "1 in 20 hides all, 70 plots": count_of(partial(city, rate=0.05, hides=1), 70),
        "1 in 20 has false cars, twice the mean count": count_of(partial(city, rate=0.05, false_cars=2)),
        "1 in 50 has false cars, three times the mean count": count_of(partial(city, rate=0.02, false_cars=3)),
    }
    for name in ("open/estonia", "cars/valid"):
        real = real_city(common.data() / name)
        for how, each in {
            "": real,
            ", without `doubtful`": replace(real, lean=0 * real.lean, doubt=0 * real.doubt),
            ", lorries and cut cars left out": real_city(common.data() / name, with_lorries=False),
        }.items():
            runs[f"`{Path(name).name}`{how}"] = count_of(lambda _, each=each: each)
    print("| errors | coverage | width |\n|---|---|---|")
    for name, run in runs.items():
        print("| {} | {:.1%} | {:.1%} |".format(name, *coverage_and_width(run, _RUNS)), flush=True)


def main() -> None:
    folder = common.workspace()
    before, after = (flight(folder / f"flight-{seed}.gpkg", seed) for seed in (1, 2))
    seeds = shapely.multipoints(np.random.default_rng(0).uniform(0, _SIDE_M, (10_000, 2)) + _CORNER)
    cells = shapely.get_parts(shapely.voronoi_polygons(seeds)) & shapely.box(*_CORNER, *_CORNER + _SIDE_M)
    gpd.GeoSeries(shapely.segmentize(cells, 20), crs=common.CRS).to_crs(4326).to_file(zones := folder / "zones.gpkg")
    commands = {
        "count": (before, "--zones", zones, "-o", folder / "counts.gpkg"),
        "compare": (before, after, "--zones", zones, "-o", folder / "change.gpkg"),
        "sample": (before, "-o", folder / "labels.gpkg"),
        "report": (before, "-o", folder / "report.html"),
    }
    print("| command | s | peak MB | output MB |\n|---|---|---|---|")
    for name, arguments in commands.items():
        cost = common.measure([*common.TILECAR, name, *arguments, "--overwrite"])
        print(f"| {name} | {cost.wall_s:.1f} | {cost.peak_mb:.0f} | {arguments[-1].stat().st_size / 1e6:.1f} |")
        arguments[-1].unlink()
    before.unlink(), after.unlink()


if __name__ == "__main__":
    intervals() if sys.argv[1:] == ["intervals"] else main()
