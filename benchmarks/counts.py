"""A million cars into 10,000 zones, and the comparison and report of such flights."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from benchmarks import common
from tilecar.core import boxes
from tilecar.results.scan_file import ScanResult

_SIDE_M, _CORNER = 20_000, np.array([500_000, 5_400_000])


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
    ScanResult(table, table[:0], coverage, {"settings": {"min_score": 0.5}}).write(path)
    return path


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
    main()
