"""Large scans: time and memory against area and workers, the merge, and the scheduler's own rate."""

import math
import sys
import time
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import psutil

from benchmarks import common
from benchmarks.cluster import Cluster
from tilecar import cli
from tilecar.core import boxes
from tilecar.core.grid import BLOCK_PX
from tilecar.detector.model_file import load_model
from tilecar.files.scan import SUFFIXES
from tilecar.imagery.options import ImageryOptions
from tilecar.imagery.prepare import open_imagery
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.plan import Chunk, Plan
from tilecar.pipeline.record import COLUMNS, RECORD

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
    from distributed import Client

    idle_s, small, large = common.start_up().wall_s, repeated(5, 2), repeated(10, 10)
    print("| run | s, less start-up | peak MB of the client | of a worker |\n|---|---|---|---|")

    def row(name: str, source: Path, *options: object, workers: tuple[psutil.Process, ...] = ()) -> None:
        cost = common.scan(source, *options)
        worker_mb = f"{max(map(common.peak_mb, workers)):.0f}" if workers else ""
        print(f"| {name} | {cost.wall_s - idle_s:.1f} | {cost.peak_mb:.0f} | {worker_mb} |", flush=True)

    row("4 km², 2 threads", repeated(2, 2), "--workers", 2)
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


def _stand_in(job: Job, chunk: Chunk, core: object = None) -> Outcome:
    """Find rows of bays in each block without reading it. Those on its east and south edges are found twice."""
    parts = []
    for block in chunk:
        rng, (west, _, _, north) = np.random.default_rng(np.abs(block)), job.grid.bounds(block)
        centres = (west, north) + np.mgrid[:51, :11].reshape(2, -1).T * (1 / 50, -1 / 10) * job.grid.block_size
        found = np.zeros(len(centres), RECORD)
        found["box"] = boxes.from_pose(centres, rng.normal(1.2, 0.03, len(centres)), np.array([4.5, 1.8]))
        for column in COLUMNS:
            found[column.name] = rng.uniform(0.9, 1, len(found))
        parts.append(found)
    return Outcome(np.concatenate(parts))


def scan_with_stand_in() -> None:
    """Run the command, with 500 cars in each block, or 21,000 in a km²."""
    Job.run = _stand_in
    cli.main()


def merge(*millions: float) -> None:
    """Time all of a scan but the detector: journal, NMS, sorting, writing and sealing."""
    print("| cars | format | s | core-s | peak MB |\n|---|---|---|---|---|")
    program = [sys.executable, "-c", "from benchmarks.scale import scan_with_stand_in as run; run()"]
    for cars in millions or (0.1, 1, 10):
        side = math.ceil((cars * 1e6 / 500) ** 0.5 * BLOCK_PX / _SIDE_PX)
        source = repeated(side, side)
        for suffix in SUFFIXES:
            output = common.workspace() / f"merged{suffix}"
            output.unlink(missing_ok=True)
            cost = common.measure([*program, "scan", source, "-o", output, "-q", "--workers", 1])
            found = cost.output.partition(" cars (")[0].split()[-1]
            print(f"| {found} | {suffix} | {cost.wall_s:.1f} | {cost.cpu_s:.1f} | {cost.peak_mb:.0f} |", flush=True)
            output.unlink()


class _Idle(Job):
    def run(self, chunk: object) -> Outcome:
        return Outcome()


def scheduler(chunks: int = 100_000) -> None:
    from distributed import Client

    from tilecar.pipeline.cluster import run_on_cluster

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
    """A part may name its sizes, as in `merge=0.1,1` for millions of cars."""
    benchmarks = {"areas": areas, "merge": merge, "scheduler": scheduler}
    for part in parts or benchmarks:
        name, _, sizes = part.partition("=")
        benchmarks[name](*map(float, sizes.split(",") if sizes else ()))


if __name__ == "__main__":
    from benchmarks import scale  # so that workers can unpickle `_Idle`

    scale.main(*sys.argv[1:])
