import errno
import sqlite3
import sys
import threading
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from affine import Affine

import tilecar
from tilecar.detector.model import Model
from tilecar.imagery.read.raster import CheckedRaster
from tilecar.pipeline.breaker import CircuitBreaker
from tilecar.pipeline.journal import Journal

from ..scenery import assert_same_cars, cut_into_files, run, write_raster


def interrupted(monkeypatch, *arguments, **options):
    """Press Ctrl-C after two of a scan's chunks."""
    receive, seen = CircuitBreaker.watch, []

    def stop(*given):
        receive(*given)
        seen.append(1)
        if len(seen) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CircuitBreaker, "watch", stop)
        tilecar.scan(*arguments, chunk_size=1, workers=1, **options)


@pytest.mark.parametrize(("change", "resumed"), [("nothing", 2), ("torn", 1), ("imagery", 0), ("settings", 0)])
def test_a_scan_goes_on_with_what_still_holds(change, resumed, town, town_cars, tmp_path, monkeypatch):
    source = write_raster(
        tmp_path / "a.tif", town.pixels[::-1] if change == "imagery" else town.pixels, town.transform, tiled=True
    )
    interrupted(
        monkeypatch, source, output := tmp_path / "cars.gpkg", bands="blue,green,red" if change == "settings" else None
    )
    assert not output.exists()
    if change == "torn":
        [entries] = tmp_path.glob("*.journal/*.chunks")
        entries.write_bytes(entries.read_bytes()[:-7])
    if change == "imagery":
        write_raster(source, town.pixels, town.transform, tiled=True)
    cars = tilecar.scan(source, output, chunk_size=1)
    assert cars.attrs["scan"]["chunks_resumed"] == resumed
    assert_same_cars(cars, town_cars)
    assert {path.name for path in tmp_path.iterdir()} == {"a.tif", "cars.gpkg"}


@pytest.mark.parametrize("edit", [False, True])
def test_replacing_a_bad_file_redoes_only_its_ground(edit, town, town_cars, tmp_path):
    folder = cut_into_files(tmp_path / "in", town.pixels, town.transform, [], [2000])
    good = (bad := folder / "0_2000.tif").read_bytes()
    bad.write_bytes(good[:5000])
    command = "scan", folder, "-o", (output := tmp_path / "cars.gpkg"), "--chunk-size", 1
    assert run(*command).exit_code == 3
    bad.write_bytes(good)
    database = sqlite3.connect(output)
    database.execute("PRAGMA journal_mode=WAL")  # as QGIS does on opening it
    database.executescript("DELETE FROM cars WHERE fid = 1" * edit)
    database.close()
    result = run(*command)
    if edit:
        assert (result.exit_code, "already exists" in result.stderr) == (1, True)
    else:
        assert (result.exit_code, "2 of 4 chunks resumed" in result.stdout) == (0, True)
        assert_same_cars(gpd.read_file(output, layer="cars"), town_cars)


def test_a_second_run_on_one_output_is_refused(small_file, tmp_path):
    with Journal(tmp_path / "cars.gpkg"), pytest.raises(tilecar.TilecarError, match="Another scan"):
        tilecar.scan(small_file, tmp_path / "cars.gpkg")


@pytest.mark.skipif(sys.platform == "win32", reason="uses flock")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_dead_run_blocks_nothing(number, small_file, tmp_path, monkeypatch):
    def unsupported(*given):
        raise OSError(number, "This file system has no locks")

    monkeypatch.setattr("fcntl.flock", unsupported)
    dead = Journal(tmp_path / "cars.gpkg").__enter__()
    (dead.folder / "lock").write_text("4242\nanother-host\n")
    assert len(tilecar.scan(small_file, tmp_path / "cars.gpkg"))
    assert [path.name for path in tmp_path.iterdir()] == ["cars.gpkg"]


def test_a_full_disk_at_the_end_loses_nothing(town_file, town_cars, tmp_path, monkeypatch):
    def full(source, target):
        Path(target).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(tilecar.TilecarError, match="Free some space"):
        patch.setattr("shutil.copyfile", full)
        tilecar.scan(town_file, tmp_path / "cars.gpkg")
    assert [path.name for path in tmp_path.iterdir()] == ["cars.gpkg.journal"]
    cars = tilecar.scan(town_file, tmp_path / "cars.gpkg")
    assert cars.attrs["scan"]["chunks_resumed"] == cars.attrs["scan"]["chunks"]
    assert_same_cars(cars, town_cars)


def test_a_hung_read_is_left_behind_and_tried_again(small_file, monkeypatch):
    read, hangs, release = CheckedRaster.read, [True], threading.Event()
    monkeypatch.setattr(CheckedRaster, "read", lambda *a: release.wait(60) if hangs and hangs.pop() else read(*a))
    cars = tilecar.scan(small_file, read_timeout=1)
    release.set()
    assert_same_cars(cars, tilecar.scan(small_file))


def test_a_programming_error_is_raised_and_not_passed_off_as_failed_ground(town_file, monkeypatch):
    monkeypatch.setattr(Model, "detect", lambda *given: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tilecar.scan(town_file)


def test_when_nearly_everything_fails_it_stops_early(town, tmp_path, monkeypatch):
    for i in range(100):
        path = write_raster(
            tmp_path / f"{i}.tif", np.ones((64, 64, 3), np.uint8), Affine.translation(50, -400 * i) @ town.transform
        )
        path.write_bytes(path.read_bytes()[:900])
    monkeypatch.setattr("tilecar.imagery.read.reader._PAUSES_S", (0,))
    receive, seen = CircuitBreaker.watch, []
    monkeypatch.setattr(CircuitBreaker, "watch", lambda *given: seen.append(1) or receive(*given))
    with pytest.raises(tilecar.TilecarError, match=r"Stopped early.*\.tif could not be read"):
        tilecar.scan(tmp_path)
    assert len(seen) <= 20
