"""Counting: python -m benchmarks.counts [intervals | large]

Times a million cars into 10,000 zones and 200,000 bays, their samples, and the comparison and report of such flights.
`large` counts ten million cars instead, and `intervals` measures the coverage and width of the 95% interval.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyarrow
import pyogrio
import shapely

import tilecar
from benchmarks import common
from benchmarks.cities import EVERYWHERE, City, Maker, Run, change_of, city, count_of, coverage_and_width, zones_of
from tilecar.core import boxes
from tilecar.core.polygons import shared_area
from tilecar.files.labels import read_labels
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult, open_scan
from tilecar.study.detections import Detections
from tilecar.study.sampling.ground import cells_of

_SIDE_M, _CORNER = 20_000, np.array([500_000, 5_400_000])
_PLOT_M, _BATCH = 50, 100_000


def bays_of(cars: int) -> np.ndarray:
    """Return the centres of half as many bays again, in rows of 20."""
    places = np.random.default_rng(0).uniform(50, _SIDE_M - 50, (cars * 3 // 40, 1, 2))
    return (places + np.outer(np.arange(20), (2.6, 0))).reshape(-1, 2) + _CORNER


def upright(centres: np.ndarray, length_m: float, width_m: float) -> np.ndarray:
    return boxes.polygons(boxes.from_pose(centres, np.full(len(centres), np.pi / 2), np.array([length_m, width_m])))


def flight(path: Path, seed: int, cars: int = 1_000_000) -> Path:
    """Write a scan in which two thirds of the same bays are taken."""
    bays, rng = bays_of(cars), np.random.default_rng(seed)
    centres = bays[rng.permutation(len(bays))[:cars]] + rng.normal(0.4 * seed, 0.2, (cars, 2))
    shapes = upright(centres, 4.5, 1.8)
    table = gpd.GeoDataFrame({"score": rng.uniform(0.5, 1, cars)}, geometry=shapes, crs=common.CRS)
    ground = [shapely.box(*_CORNER, *_CORNER + _SIDE_M)]
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=ground, crs=common.CRS)
    path.unlink(missing_ok=True)
    ScanResult(table, table[:0], coverage, ScanMetadata(settings=ScanSettings(0.5))).write(path)
    return path


def crowded_flight(path: Path, cars: int) -> Path:
    """Write a scan of the same ground in batches, with its cars in no order, which is the worst for counting."""
    rng, schema = np.random.default_rng(0), pyarrow.schema({"score": pyarrow.float64(), "geom": pyarrow.binary()})

    def batches() -> Iterator[pyarrow.RecordBatch]:
        for _ in range(cars // _BATCH):
            shapes = upright(rng.uniform(0, _SIDE_M, (_BATCH, 2)) + _CORNER, 4.5, 1.8)
            yield pyarrow.record_batch([rng.uniform(0.5, 1, _BATCH), shapely.to_wkb(shapes)], schema)

    how = {"geometry_name": "geom", "geometry_type": "Polygon", "crs": common.CRS, "SPATIAL_INDEX": "NO"}
    pyogrio.write_arrow(pyarrow.RecordBatchReader.from_batches(schema, batches()), flight(path, 0, 40), "cars", **how)
    return path


def real_city(folder: Path) -> City:
    """Scan a labelled set, and return its cells. A detection on a lorry is a false car, as in `count`."""
    tilecar.scan(folder / "images", output := common.workspace() / "intervals.gpkg", overwrite=True)
    scan = open_scan(output)
    found, labels = Detections.of(scan, scan.metric_wkt), read_labels(folder / "labels.gpkg", scan.metric_wkt)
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
    makers: dict[str, Maker] = {
        "scattered errors only": city,
        "1 plot in 20 hides 70% of its cars": hiding,
        "the same, half of all missed cars in `doubtful`": partial(hiding, doubted=0.5),
        "1 in 10 hides 70%": partial(city, rate=0.1, hides=0.7),
        "1 in 20 hides all": partial(city, rate=0.05, hides=1),
        "1 in 20 has false cars, twice the mean count": partial(city, rate=0.05, false_cars=2),
        "1 in 50 has false cars, three times the mean": partial(city, rate=0.02, false_cars=3),
    }
    for name in ("open/estonia", "cars/valid"):
        real = real_city(common.data() / name)
        makers[f"`{Path(name).name}`"] = lambda _, real=real: real
    zone = slice(200)
    totals: dict[str, Callable[[Maker], Run]] = {
        "first 10 of 30": partial(count_of, checked=10),
        "30 plots": count_of,
        "30, then 40 more": partial(count_of, more=[(40, EVERYWHERE)]),
        "200 plots": partial(count_of, plots=200),
        "change, 30 each": lambda make: change_of(
            count_of(city if isinstance(make, partial) else make), count_of(make)
        ),
    }
    zones: dict[str, Callable[[Maker], Run]] = {
        "0.25 ha, borrowed": partial(zones_of, cells=1),
        "1.25 ha, borrowed": partial(zones_of, cells=5),
        "10 ha, borrowed": partial(zones_of, cells=40),
        "50 ha, 8 or more own plots": partial(count_of, within=zone),
        "the same, then 20 more": partial(count_of, within=zone, more=[(20, zone)]),
    }
    for columns, runs in ((totals, 500), (zones, 200)):
        print(f"\n| errors | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
        for name, make in makers.items():
            cells = ("{:.0%} / {:.0%}".format(*coverage_and_width(run(make), runs)) for run in columns.values())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def write_zones(folder: Path) -> tuple[Path, Path]:
    """Write 10,000 districts that tile the ground, and 200,000 bays, in WGS 84."""
    seeds = shapely.multipoints(np.random.default_rng(0).uniform(0, _SIDE_M, (10_000, 2)) + _CORNER)
    cells = shapely.get_parts(shapely.voronoi_polygons(seeds)) & shapely.box(*_CORNER, *_CORNER + _SIDE_M)
    gpd.GeoSeries(shapely.segmentize(cells, 20), crs=common.CRS).to_crs(4326).to_file(zones := folder / "zones.gpkg")
    number = np.arange(200_000)
    columns = {"street": [f"Street {each}" for each in number // 20], "spaces": 1}
    shapes = upright(bays_of(1_000_000)[number], 5, 2.6)
    gpd.GeoDataFrame(columns, geometry=shapes, crs=common.CRS).to_crs(4326).to_file(bays := folder / "bays.gpkg")
    return zones, bays


def checked_sample(cars: Path) -> Path:
    """Draw a sample, and tick its plots as they are."""
    plots = tilecar.sample(cars, path := cars.with_name("checked.gpkg"), seed=0)
    plots.assign(checked=True).to_file(path, layer="areas")
    return path


def main(*, large: bool) -> None:
    with tempfile.TemporaryDirectory(dir=common.workspace()) as name:
        folder = Path(name)
        before = crowded_flight(folder / "1.gpkg", 10_000_000) if large else flight(folder / "1.gpkg", 1)
        (zones, bays), counts = write_zones(folder), ("-o", folder / "counts.gpkg")
        commands = {
            "count": ("count", before, *counts),
            "count, 10,000 zones": ("count", before, "--zones", zones, *counts),
            "the same, corrected": ("count", before, "--zones", zones, "--labels", checked_sample(before), *counts),
            "count, 200,000 bays": ("count", before, "--zones", bays, "--capacity", "spaces", *counts),
            "the same, by street": ("count", before, "--zones", bays, "--by", "street", *counts),
            "sample": ("sample", before, "-o", folder / "labels.gpkg"),
            "sample, 200,000 bays": ("sample", before, "--zones", bays, "-o", folder / "labels.gpkg"),
        }
        if not large:
            commands["compare"] = ("compare", before, flight(folder / "2.gpkg", 2), "--zones", zones, *counts)
            commands["report"] = ("report", before, "-o", folder / "report.html")
        print("| command | CPU s | peak MB | output MB |\n|---|---|---|---|")
        for title, arguments in commands.items():
            cost = common.measure([*common.TILECAR, *arguments])
            print(
                f"| {title} | {cost.cpu_s:.1f} | {cost.peak_mb:.0f} | {arguments[-1].stat().st_size / 1e6:.1f} |",
                flush=True,
            )
            arguments[-1].unlink()


if __name__ == "__main__":
    intervals() if sys.argv[1:] == ["intervals"] else main(large=sys.argv[1:] == ["large"])
