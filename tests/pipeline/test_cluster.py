"""On a real scheduler and worker processes, the cars are those found on threads, whatever breaks."""

import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pytest
from affine import Affine
from distributed import Client, LocalCluster

import tilecar
from benchmarks.cluster import Cluster
from tilecar.pipeline.breaker import CircuitBreaker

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
    receive, seen = CircuitBreaker.watch, []

    def counting(*given):
        receive(*given)
        seen.append(1)
        if len(seen) == count:
            action()

    monkeypatch.setattr(CircuitBreaker, "watch", counting)


def test_a_client_gives_the_same_cars(city, cluster):
    with Client(scheduler_file=cluster.file, set_as_default=False) as client:
        assert_same_cars(tilecar.scan(city[0], client=client), city[1])


def test_the_only_worker_is_killed_and_the_scan_says_so_until_another_joins(city, cluster, monkeypatch):
    said = []
    after_chunks(monkeypatch, 5, cluster.processes[-1].kill)
    monkeypatch.setattr("tilecar.pipeline.cluster.log.warning", lambda text: (said.append(text), cluster.add_worker()))
    assert_same_cars(tilecar.scan(city[0], scheduler=cluster.file), city[1])
    assert ["no worker" in text for text in said] == [True]


def test_an_adaptive_cluster_scales_up_from_zero(small_file):
    options = {
        "processes": False,
        "protocol": "tcp",
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=0, **options) as adaptive, Client(adaptive, set_as_default=False) as client:
        adaptive.adapt(minimum=0, maximum=1, interval="100ms", wait_count=20)
        assert_same_cars(tilecar.scan(small_file, client=client), tilecar.scan(small_file))


SETTINGS = """(
    __import__("rasterio.env").env.get_gdal_config("GDAL_CACHEMAX"),
    __import__("cv2").getNumThreads(),
    {each["num_threads"] for each in __import__("threadpoolctl").threadpool_info() if each["user_api"] == "blas"},
)"""
SHARED = f"""
import cv2, rasterio.env, scipy.linalg, threading, threadpoolctl
from tilecar.pipeline.job import Job
rasterio.env.set_gdal_config("GDAL_CACHEMAX", 123 << 20), cv2.setNumThreads(3)
threading.Thread(target=threadpoolctl.threadpool_limits, args=[2]).start()  # a live thread would keep control
def watched(job, chunk, run=Job.run):
    outcome = run(job, chunk)
    assert (held := {SETTINGS})[1:] == (1, {{1}}), held
    if chunk and job.lowest_score == 0.01:
        raise KeyError("https://me:secret@127.0.0.1/a.tif?signature=secret")
    return outcome
Job.run = watched
"""


def test_a_shared_cluster_is_left_as_it_was_and_a_fault_shows_its_traceback(city, tmp_path, monkeypatch):
    (tmp_path / "shared.py").write_text(SHARED)
    sources = sorted(city[0].iterdir())[:8]
    with Cluster(tmp_path) as shared:
        shared.add_worker("--no-nanny", "--preload", str(tmp_path / "shared.py"), threads=2)
        with Client(scheduler_file=shared.file, set_as_default=False) as client:

            def settings():
                while any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values()):
                    time.sleep(0.05)
                [values] = client.run(eval, SETTINGS, {}).values()
                return values

            client.wait_for_workers(1)
            before = settings()
            assert before == (123 << 20, 3, {2})
            with ThreadPoolExecutor() as pool:
                assert_same_cars(
                    *pool.map(lambda size: tilecar.scan(sources, client=client, chunk_size=size), (1, None))
                )
            assert settings() == before

            with pytest.raises(tilecar.TilecarError, match=r"(?s)Traceback.*in watched.*KeyError") as caught:
                tilecar.scan(sources, client=client, min_score=0.01)
            assert ("secret" in str(caught.value).partition("\nKeyError")[2], settings()) == (False, before)

            after_chunks(monkeypatch, 2, lambda: signal.default_int_handler(signal.SIGINT, None))
            with pytest.raises(KeyboardInterrupt):
                tilecar.scan(city[0], client=client, chunk_size=1)
            time.sleep(0.5)  # for the scheduler to hear of it
            assert settings() == before


def ended(scan, within_s):
    """Return what a scan says as it ends in time, with status 1."""
    try:
        said = scan.communicate(timeout=within_s)[1]
    finally:
        scan.kill()
    assert scan.returncode == 1
    return said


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


def test_ctrl_c_ends_a_scan_whose_scheduler_never_answers(small_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        arguments = [sys.executable, "-m", "tilecar", "scan", small_file, "-o", tmp_path / "a.gpkg", "-q"]
        scan = subprocess.Popen([*arguments, "--scheduler", address], stderr=subprocess.PIPE, text=True)
        with silent.accept()[0]:
            scan.terminate()  # which the program takes as Ctrl-C, even where that is ignored
            assert ended(scan, within_s=5).split() == ["Aborted!"]


STALLED = """
import pathlib, time
from tilecar.pipeline.job import Job
def stalled(job, chunk, run=Job.run):
    if chunk:
        pathlib.Path({!r}).touch(), time.sleep(600)
    return run(job, chunk)
Job.run = stalled
"""


def test_stalled_chunks_hold_up_neither_ctrl_c_nor_the_news_of_a_lost_scheduler(city, tmp_path):
    (tmp_path / "stalled.py").write_text(STALLED.format(str(started := tmp_path / "started")))
    with Cluster(tmp_path) as stalled:
        worker = stalled.add_worker("--no-nanny", "--preload", str(tmp_path / "stalled.py"), threads=100)
        for is_lost in (False, True):
            started.unlink(missing_ok=True)
            scan = subprocess.Popen(command(city, stalled, tmp_path / "a.gpkg"), stderr=subprocess.PIPE, text=True)
            while scan.poll() is None and not started.exists():
                time.sleep(0.05)
            stalled.scheduler.kill() if is_lost else scan.terminate()
            lines = ended(scan, within_s=40 if is_lost else 5).replace("Waiting for a worker to join.", "").strip()
            assert lines.startswith("Error: The connection to the scheduler was lost" if is_lost else "Aborted!")
        worker.kill()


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
        patch = (
            "import tilecar.imagery.read.reader as r; r.kept = r.Reader.can_read; r.Reader.can_read = lambda *a: False"
        )
        client.run(exec, patch, {})
        try:
            with pytest.raises(tilecar.TilecarError, match=r"Worker .* cannot read .*0\.tif"):
                tilecar.scan(city[0], client=client)
        finally:
            client.run(exec, "import tilecar.imagery.read.reader as r; r.Reader.can_read = r.kept", {})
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
