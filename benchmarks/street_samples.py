"""Coverage of the intervals through `sample` and `count` themselves: python -m benchmarks.street_samples

Each run makes a town with cars along its streets, samples the streets, tops the sample up, and counts by street.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

import tilecar
from benchmarks import common
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult

_CORNER, _BLOCK_M, _BLOCKS, _DISTANCE_M, _RUNS = np.array([500_000, 5_400_000]), 110, 12, 8, 200


def town(rng: np.random.Generator, path: Path) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Write its scan, and return its streets and its true cars.

    Each row of streets misses 2–22% of its cars, and trees hide 70% of those in one street in twenty.
    """
    col, row = np.mgrid[:_BLOCKS, :_BLOCKS].reshape(2, -1)
    start = np.column_stack([col, row]) * _BLOCK_M + _CORNER + 20
    lines = shapely.linestrings(np.stack([start, start + np.array([_BLOCK_M - 18, 0])], 1))
    kerb = np.array([(x, y) for x in np.arange(2, _BLOCK_M - 20, 5.2) for y in (-4.5, 4.5)])
    spaces, chance = start[:, None] + kerb, rng.random((3, len(start), len(kerb)))
    is_taken = chance[0] < rng.beta(2, 1.5, (len(start), 1))
    recall = rng.uniform(0.78, 0.98, _BLOCKS)[row] * np.where(rng.random(len(start)) < 0.05, 0.3, 1)
    is_found = np.where(is_taken, chance[1] < recall[:, None], chance[2] < 0.03)
    cars = gpd.GeoDataFrame({"score": np.full(is_found.sum(), 0.9)}, geometry=shapely.points(spaces[is_found]))
    cars = cars.set_geometry(cars.buffer(1, cap_style="square"), crs=common.CRS)
    ground = [shapely.box(*_CORNER, *_CORNER + _BLOCK_M * _BLOCKS + 20)]
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=ground, crs=common.CRS)
    ScanResult(cars, cars[:0], coverage, ScanMetadata(settings=ScanSettings(0.5))).write(path)
    streets = gpd.GeoDataFrame({"district": row // 6, "true": is_taken.sum(1)}, geometry=lines, crs=common.CRS)
    return streets, gpd.GeoDataFrame(geometry=shapely.points(spaces[is_taken]), crs=common.CRS)


def main() -> None:
    figures = defaultdict(list)
    for seed in range(_RUNS):
        with tempfile.TemporaryDirectory() as folder:
            scan, labels = Path(folder, "cars.gpkg"), Path(folder, "labels.gpkg")
            streets, truth = town(np.random.default_rng(seed), scan)
            for plots, add in ((30, None), (70, 40)):
                tilecar.sample(scan, labels, add=add, zones=streets, distance=_DISTANCE_M, by="district", seed=seed)
                gpd.read_file(labels, layer="areas").assign(checked=True).to_file(labels, layer="areas")
                truth.to_file(labels, layer="cars")
                table = tilecar.count(scan, streets, distance=_DISTANCE_M, labels=labels)
                halves = tilecar.count(scan, streets, distance=_DISTANCE_M, by="district", labels=labels)
                figures["all streets", plots].append(pd.DataFrame([table.attrs["count"] | {"true": len(truth)}]))
                figures["half the town", plots].append(halves.assign(true=streets.groupby("district")["true"].sum()))
                figures["one street", plots].append(table)
    print("| figure | plots | coverage | width |\n|---|---|---|---|")
    for (name, plots), tables in sorted(figures.items()):
        low, true, high = np.vstack([each[["cars_low", "true", "cars_high"]] for each in tables]).T
        coverage, width = np.mean((low <= true) & (true <= high)), np.sum(high - low) / true.sum()
        print(f"| {name} | {plots} | {coverage:.0%} | {width:.0%} |")


if __name__ == "__main__":
    main()
