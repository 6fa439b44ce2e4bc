"""On a real scheduler and worker processes, the cars are those found on threads, whatever breaks."""

import subprocess
import sys
import time

import geopandas as gpd
import numpy as np
import pytest
from affine import Affine
from distributed import Client

import tilecar
from benchmarks.cluster import Cluster
from tilecar.pipeline.tally import Tally

from ..scenery import assert_same_cars, write_raster

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


@pytest.fixture(scope="module")
def city(town, tmp_path_factory):
    """Forty files, each in a block of its own."""
    folder = tmp_path_factory.mktemp("city")
    for i in range(40):
        write_raster(
            folder / f"{i}.tif",
            town.pixels[:500, 40 * i : 40 * i + 500],
            Affine.translation(10, -100 - 307.2 * i) @ town.transform,
        )
    return folder, tilecar.scan(folder)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.add_worker()
        yield running


def after_chunks(monkeypatch, count, action):
    receive, seen = Tally.receive, []

    def counting(*given):
        receive(*given)
        seen.append(1)
        if len(seen) == count:
            action()

    monkeypatch.setattr(Tally, "receive", counting)


def test_a_client_gives_the_same_cars(city, cluster):
    with Client(scheduler_file=cluster.file, set_as_default=False) as client:
        assert_same_cars(tilecar.scan(city[0], client=client), city[1])


def test_the_only_worker_is_killed_and_another_joins(city, cluster, monkeypatch):
    after_chunks(monkeypatch, 5, lambda: (cluster.processes[-1].kill(), cluster.add_worker()))
    assert_same_cars(tilecar.scan(city[0], scheduler=cluster.file), city[1])


def command(city, cluster, output):
    return [sys.executable, "-m", "tilecar", "scan", city[0], "-o", output, "--scheduler", cluster.file, "-q"]


def test_the_client_is_killed_at_random_moments(city, cluster, tmp_path):
    output = tmp_path / "cars.gpkg"
    for size in np.sort(np.random.default_rng(0).integers(1, 40 * len(city[1]), 3)):
        with subprocess.Popen(command(city, cluster, output)) as client:
            while client.poll() is None and sum(path.stat().st_size for path in tmp_path.glob("*/*.chunks")) < size:
                time.sleep(0.005)
            client.kill()
    assert not output.exists()
    assert "chunks resumed" in subprocess.check_output(command(city, cluster, output), text=True)
    assert_same_cars(gpd.read_file(output, layer="cars"), city[1])


def test_the_disk_fills(city, cluster, tmp_path):
    arguments = command(city, cluster, tmp_path / "cars.gpkg")
    code = "import resource as r, tilecar.cli; r.setrlimit(r.RLIMIT_FSIZE, (20_000, 20_000)); tilecar.cli.main()"
    full = subprocess.run([sys.executable, "-B", "-c", code, *arguments[3:]], capture_output=True, text=True)
    assert (full.returncode, "Free some space" in full.stderr, "Traceback" in full.stderr) == (1, True, False)
    assert "chunks resumed" in subprocess.check_output(arguments, text=True)
    assert_same_cars(gpd.read_file(tmp_path / "cars.gpkg", layer="cars"), city[1])


def test_workers_are_checked_first(city, cluster, monkeypatch):
    with Client(scheduler_file=cluster.file, set_as_default=False) as client:
        client.wait_for_workers(1)
        patch = "import tilecar.imagery.reader as r; r.kept = r.Reader.can_read; r.Reader.can_read = lambda *a: False"
        client.run(exec, patch, {})
        try:
            with pytest.raises(tilecar.TilecarError, match=r"Worker .* cannot read .*0\.tif"):
                tilecar.scan(city[0], client=client)
        finally:
            client.run(exec, "import tilecar.imagery.reader as r; r.Reader.can_read = r.kept", {})
        monkeypatch.setattr("tilecar.pipeline.cluster.build", lambda: __import__("os").getpid())
        with pytest.raises(tilecar.TilecarError, match="Install the same tilecar"):
            tilecar.scan(city[0], client=client)


POISON = """
import os
from tilecar.pipeline.job import Job
def poisoned(job, chunk, run=Job.run):
    return os._exit(1) if chunk and job.grid.bounds(chunk[0])[3] > 5_399_800 else run(job, chunk)
Job.run = poisoned
"""


def test_a_chunk_that_kills_its_worker_fails_alone_and_a_lost_scheduler_loses_nothing(city, tmp_path, monkeypatch):
    (tmp_path / "poison.py").write_text(POISON)
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    monkeypatch.setattr("tilecar.pipeline.cluster._DEATHS_ALONE", 2)
    with Cluster(tmp_path) as cluster:
        cluster.add_worker("--preload", str(tmp_path / "poison.py"))
        with pytest.warns(tilecar.IncompleteScanWarning, match="took down its worker"):
            cars = tilecar.scan(city[0], scheduler=cluster.file, chunk_size=1)
        assert_same_cars(cars, city[1][~city[1].source.str.endswith("/0.tif")].reset_index(drop=True))

        sources = sorted(city[0].iterdir())[1:]
        with monkeypatch.context() as patch, pytest.raises(tilecar.TilecarError, match="scheduler was lost"):
            after_chunks(patch, 5, cluster.scheduler.kill)
            tilecar.scan(sources, tmp_path / "cars.gpkg", scheduler=cluster.file)
    resumed = tilecar.scan(sources, tmp_path / "cars.gpkg")
    assert resumed.attrs["scan"]["chunks_resumed"] >= 5
    assert_same_cars(resumed, cars)
