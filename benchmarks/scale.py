"""Large scans: time and memory against area and workers, the merge, and the scheduler's own rate."""

import sys
import time
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import psutil
from distributed import Client

from benchmarks import common
from benchmarks.cluster import Cluster
from tilecar.core import boxes
from tilecar.detector.model_file import load_model
from tilecar.files.metadata import ScanMetadata
from tilecar.files.scan import ScanResult
from tilecar.files.vectors.region import Region
from tilecar.imagery.options import ImageryOptions
from tilecar.imagery.prepare import open_imagery
from tilecar.pipeline.cluster import run_on_cluster
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.merge import merge_cars, merge_coverage
from tilecar.pipeline.plan import Plan
from tilecar.pipeline.record import RECORD

_SIDE_PX = 10_240


def repeated(across: int, down: int) -> Path:
    """Return a VRT of the dense square kilometre, over and over."""
    size = f'xSize="{_SIDE_PX}" ySize="{_SIDE_PX}"'
    source = (
        f"<SimpleSource><SourceFilename>{escape(str(common.dense_km2()))}</SourceFilename>"
        f'<SourceBand>{{}}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
        f'<DstRect xOff="{{}}" yOff="{{}}" {size}/></SimpleSource>'
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(source.format(band, col * _SIDE_PX, row * _SIDE_PX) for row, col in np.ndindex(down, across))
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    place = f"<SRS>{common.CRS}</SRS><GeoTransform>{str(common.TRANSFORM.to_gdal())[1:-1]}</GeoTransform>"
    path, shape = common.workspace() / f"{across}x{down}.vrt", (across * _SIDE_PX, down * _SIDE_PX)
    path.write_text('<VRTDataset rasterXSize="{}" rasterYSize="{}">'.format(*shape) + place + bands + "</VRTDataset>")
    return path


def areas() -> None:
    idle_s, small, large = common.start_up().wall_s, repeated(5, 2), repeated(10, 10)
    print("| run | s, less start-up | peak MB of the client | of a worker |\n|---|---|---|---|")

    def row(name: str, source: Path, *options: object, workers: tuple[psutil.Process, ...] = ()) -> None:
        cost = common.scan(source, *options)
        worker_mb = f"{max(map(common.peak_mb, workers)):.0f}" if workers else ""
        print(f"| {name} | {cost.wall_s - idle_s:.1f} | {cost.peak_mb:.0f} | {worker_mb} |", flush=True)

    row("10 km², 1 thread", small, "--workers", 1)
    row("10 km², 2 threads", small, "--workers", 2)
    row("100 km², 2 threads", large, "--workers", 2)
    with Cluster(common.workspace()) as cluster, Client(scheduler_file=cluster.file) as client:
        workers: tuple[psutil.Process, ...] = ()
        for count, sources in ((1, {10: small}), (2, {10: small, 100: large})):
            workers += (psutil.Process(cluster.add_worker().pid),)
            client.wait_for_workers(count)
            idle_s = common.start_up("--scheduler", cluster.file).wall_s
            for km2, source in sources.items():
                row(f"{km2} km², {count} worker(s)", source, "--scheduler", cluster.file, workers=workers)


def merge(cars: int = 2_000_000) -> None:
    """Merge and write cars in rows of bays, of which a tenth were found twice, as on seams."""
    imagery, rng = open_imagery(repeated(20, 20), ImageryOptions(), 0.1), np.random.default_rng(0)
    row, col = np.divmod(np.concatenate([np.arange(cars), np.arange(0, cars, 10)]), 2000)
    centres = np.column_stack([col * 2.6 + col // 20 * 150, -row * 20.0]) + (common.TRANSFORM @ (50, 50))
    found = np.zeros(len(centres), RECORD)
    found["box"] = boxes.from_pose(centres, rng.normal(1.2, 0.03, len(centres)), np.array([4.5, 1.8]))
    found["score"] = rng.uniform(0.5, 1, len(found))
    outcomes, region = [Outcome(part) for part in np.array_split(found, 20_000)], Region(None, np.empty(0, object))
    (path := common.workspace() / "merged.gpkg").unlink(missing_ok=True)
    table = merge_cars(outcomes, imagery, region, 0.12)
    ScanResult(table, table[:0], merge_coverage(outcomes, imagery.catalog, region, 153.6), ScanMetadata()).write(path)
    print(f"merged and wrote {len(table):,} cars")
    path.unlink()


class _Idle(Job):
    def run(self, chunk: object) -> Outcome:
        return Outcome()


def scheduler(chunks: int = 100_000) -> None:
    imagery, model = open_imagery(common.dense_km2(), ImageryOptions(), 0.1), load_model("default")
    job = _Idle(imagery.grid(64), imagery.mosaic, model, 0.05, 1 << 20)
    plan, ended = Plan(np.zeros((chunks, 2), int), np.arange(chunks + 1), 0), []
    with Cluster(common.workspace()) as cluster, Client(scheduler_file=cluster.file) as client:
        processes = [psutil.Process(each.pid) for each in (cluster.scheduler, cluster.add_worker(threads=16))]
        processes.insert(0, psutil.Process())

        def receive(number: int, outcome: Outcome) -> None:
            ended.append(number)
            if len(ended) % (chunks // 5) == 0:
                sizes = ", ".join(f"{each.memory_info().rss / 1e6:.0f}" for each in processes)
                print(f"{len(ended):,} chunks: client, scheduler and worker hold {sizes} MB", flush=True)

        client.wait_for_workers(1)
        started = time.perf_counter()
        run_on_cluster(job, plan, range(chunks), receive, client)
        print(f"{chunks / (time.perf_counter() - started):.0f} chunks a second")


def main(*parts: str) -> None:
    for part in parts or ("areas", "merge", "scheduler"):
        if part == "merge":  # in a process of its own, for its peak
            cost = common.measure([sys.executable, "-c", "from benchmarks.scale import merge; merge()"])
            print(f"{cost.output}: {cost.wall_s:.0f} s, {cost.peak_mb:.0f} MB")
        else:
            {"areas": areas, "scheduler": scheduler}[part]()


if __name__ == "__main__":
    from benchmarks import scale  # so that workers can unpickle `_Idle`

    scale.main(*sys.argv[1:])
