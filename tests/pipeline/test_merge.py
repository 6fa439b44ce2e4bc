"""The merge works strip by strip, and gives exactly what one NMS over everything would."""

import errno
import json
import tempfile
import tracemalloc
import weakref
from contextlib import closing

import geopandas as gpd
import numpy as np
import pyarrow.parquet
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal

import tilecar
from tilecar.core import boxes
from tilecar.files import seal
from tilecar.files.output import Output
from tilecar.files.scan import SUFFIXES
from tilecar.pipeline import spool
from tilecar.pipeline.breaker import CircuitBreaker
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.outcomes import Outcomes
from tilecar.pipeline.record import RECORD
from tilecar.pipeline.spool import Ranking, Spool

from ..scenery import run

MAX_OVERLAP = 0.12


def records(centres, angles, scores, sizes=(4.5, 1.8)):
    found = np.zeros(len(centres), RECORD)
    found["box"], found["score"] = boxes.from_pose(centres, angles, np.array(sizes)), scores
    return found


def plain_nms(found):
    """The textbook algorithm, which shares no code with the merge but the overlap of two boxes."""
    rest, kept = found[np.lexsort((*found["box"].reshape(-1, 6).T[::-1], -found["score"]))], []
    while len(rest):
        kept.append(rest[0])
        best = np.broadcast_to(rest["box"][0], rest["box"][1:].shape)
        rest = rest[1:][boxes.overlap(best, rest["box"][1:]) <= MAX_OVERLAP]
    return np.array(kept, RECORD)


def merged(found, chunk_of, rng):
    outcomes, ranking = Outcomes(chunk_of.max() + 2, Spool(RECORD, None)), Ranking(Spool(RECORD, None))
    for number in rng.permutation(chunk_of.max() + 2):
        outcomes.add(number, Outcome(found[chunk_of == number]))
    for strip in outcomes.survivors(MAX_OVERLAP):
        ranking.add(strip)
    return np.concatenate(list(ranking))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(spool, "BATCH", 10)
    monkeypatch.setattr(spool, "_PAGE", 3)
    monkeypatch.setattr(seal, "_PIECE_BYTES", 50)
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 100)


@pytest.mark.parametrize("seed", range(30))
def test_strips_give_the_cars_of_one_nms_in_its_order(seed, small_batches):
    rng, count = np.random.default_rng(seed), 300
    centres = rng.uniform(0, rng.choice([15, 40, 100], 2), (count, 2)).round(rng.choice([0, 6]))
    scores = rng.uniform(0.5, 1, count).round(rng.choice([0, 1, 6]))  # all, many or no ties
    sizes = (4.5, 1.8) * np.where(rng.random((count, 1)) < 0.02, 12, 1)  # a few span several chunks
    found = records(centres, rng.uniform(0, np.pi, count), scores, sizes)
    cells = (centres + rng.uniform(-1, 1, centres.shape)) // rng.choice([4, 10, 30])
    chunk_of = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    if seed % 3 == 0:
        chunk_of = rng.permutation(chunk_of.max() + 1)[chunk_of]
    assert merged(found, chunk_of, rng).tobytes() == plain_nms(found).tobytes()


@pytest.mark.parametrize("count", [200, 201])
@pytest.mark.parametrize("best_end", [0, -1])
def test_a_chain_through_every_strip_is_decided_by_its_best_end(count, best_end, small_batches):
    steps = np.arange(count)
    found = records(steps[:, None] * (3.0, 0), steps * 0, 1 - abs(steps - steps[best_end]) / 1000)
    kept = merged(found, steps // 5, np.random.default_rng(0))
    assert kept.tobytes() == found[:: -2 if best_end else 2].tobytes()


def test_memory_does_not_grow_with_the_cars(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BATCH", 2000)
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 100)
    target, rng = Output(tmp_path / "cars.gpkg", SUFFIXES, overwrite=False), np.random.default_rng(0)

    def peak(chunks):
        tracemalloc.start()
        with closing(Spool(RECORD, target)) as found, closing(Spool(RECORD, target)) as kept:
            outcomes, ranking = Outcomes(chunks, found), Ranking(kept)
            for number in range(chunks):
                centres = (rng.uniform(-0.01, 1.01, (500, 2)) + divmod(number, 5)) * 300
                outcomes.add(number, Outcome(records(centres, rng.uniform(0, 3, 500), rng.random(500))))
            for strip in outcomes.survivors(MAX_OVERLAP):
                ranking.add(strip)
            assert sum(map(len, ranking)) == len(ranking) > chunks * 400
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(120) - peak(20) < 100 * 500 * RECORD.itemsize / 3


def test_no_finished_chunk_stays_in_memory(town_file, tmp_path, monkeypatch):
    run_chunk, watch, found, held = Job.run, CircuitBreaker.watch, [], []

    def noted(*given):
        outcome = run_chunk(*given)
        found.append(weakref.ref(outcome.detections))
        return outcome

    def counted(*given):
        held.append(sum(each() is not None for each in found))
        watch(*given)

    monkeypatch.setattr(Job, "run", noted)
    monkeypatch.setattr(CircuitBreaker, "watch", counted)
    tilecar.scan(town_file, tmp_path / "cars.gpkg", chunk_size=1, workers=1)
    assert len(held) == 4
    assert max(held) <= 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_holds_the_frame_when_written_in_batches(suffix, town_file, town_cars, tmp_path, small_batches):
    done = run("scan", town_file, "-o", path := tmp_path / f"cars{suffix}")
    assert done.stdout.startswith(f"{len(town_cars)} cars")
    assert (seal.is_intact(path, "scan"), list(tmp_path.iterdir())) == (True, [path])
    if suffix == ".geojson":
        cars = gpd.read_file(path).to_crs(town_cars.crs)
        assert shapely.hausdorff_distance(cars.geometry.values, town_cars.geometry.values).max() < 0.01
        cars.geometry = town_cars.geometry
    else:
        cars = gpd.read_parquet(path) if suffix == ".parquet" else gpd.read_file(path, layer="cars")
    assert_geodataframe_equal(cars, town_cars)
    assert cars.score.is_monotonic_decreasing


def test_geoparquet_is_described_as_geopandas_would(town_file, tmp_path):
    tilecar.scan(town_file, ours := tmp_path / "a.parquet").to_parquet(theirs := tmp_path / "b.parquet")
    first, second = (json.loads(pyarrow.parquet.read_metadata(each).metadata[b"geo"]) for each in (ours, theirs))
    assert first == second


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ctrl_c_while_writing_leaves_no_file_and_loses_no_work(
    suffix, small_file, tmp_path, monkeypatch, small_batches
):
    def interrupted(ranking, batches=Ranking.__iter__):
        yield next(batches(ranking))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ranking, "__iter__", interrupted)
        tilecar.scan(small_file, tmp_path / f"cars{suffix}")
    assert [path.suffix for path in tmp_path.iterdir()] == [".journal"]
    summary = tilecar.scan(small_file, tmp_path / f"cars{suffix}").attrs["scan"]
    assert summary["chunks_resumed"] == summary["chunks"]


def test_a_full_temporary_folder_is_named(small_file, tmp_path, monkeypatch, small_batches):
    def full(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", full)
    with pytest.raises(tilecar.TilecarError, match=r"temporary folder .*No space.*TMPDIR"):
        tilecar.scan(small_file, tmp_path / "cars.gpkg")
    assert [path.suffix for path in tmp_path.iterdir()] == [".journal"]
