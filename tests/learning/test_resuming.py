import pytest

import tilecar
from tilecar.learning import checkpoint

from ..scenery import square, write_labels

torch = pytest.importorskip("torch")


class Stopped(Exception):
    pass


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A file shaped like the published ResNet-18, with random weights."""
    from safetensors.torch import save_file

    from tilecar.learning.teacher import Teacher

    path = tmp_path_factory.mktemp("teacher") / "model.safetensors"
    save_file({name: each.contiguous() for name, each in Teacher((48, 64), 0).state_dict().items()}, path)
    return path


@pytest.fixture(scope="module")
def labels(town, tmp_path_factory):
    from tilecar.core import boxes

    halves = [square(2, -157, 222, -80), square(2, -78, 222, -2)]
    return write_labels(tmp_path_factory.mktemp("labels") / "labels.gpkg", boxes.polygons(town.cars), halves)


def test_a_run_that_is_stopped_in_each_stage_gives_the_same_file(town_file, labels, teacher, tmp_path, monkeypatch):
    from tilecar.learning import descriptor_cnn, pool
    from tilecar.learning.recipes import default

    monkeypatch.setattr(default, "_LEAST_STEPS", 1)
    monkeypatch.setattr(default, "_MANY_CARS", 1)
    monkeypatch.setattr(default, "_STEPS", (60, 4, 30))
    monkeypatch.setattr(descriptor_cnn, "_BATCH", 16)
    monkeypatch.setattr(pool, "_SPRITES", 8)
    tilecar.train(town_file, labels, whole := tmp_path / "whole.tilecar", recipe="default", teacher=teacher)

    save, stops = checkpoint.Checkpoints.save, [("rejection", 2), ("teacher", 2), ("descriptors", 2)]

    def save_and_stop(self, name, state):
        if is_stop := (name, state["step"]) in stops:
            stops.remove((name, state["step"]))
        if is_stop or state["step"] in (60, 4, 30):
            save(self, name, state)
        if is_stop:
            raise Stopped

    monkeypatch.setattr(checkpoint, "_INTERVAL_S", 0)
    monkeypatch.setattr(checkpoint.Checkpoints, "save", save_and_stop)
    for _ in range(3):
        with pytest.raises(Stopped):
            tilecar.train(town_file, labels, tmp_path / "parts.tilecar", recipe="default", teacher=teacher)
    tilecar.train(town_file, labels, tmp_path / "parts.tilecar", recipe="default", teacher=teacher)
    assert (tmp_path / "parts.tilecar").read_bytes() == whole.read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"whole.tilecar", "parts.tilecar"}


def test_a_teacher_of_another_kind_is_refused(town_file, labels, tmp_path):
    (wrong := tmp_path / "model.safetensors").write_text("not weights")
    with pytest.raises(tilecar.TilecarError, match=r"model\.safetensors could not be read as a ResNet-18"):
        tilecar.train(town_file, labels, tmp_path / "a.tilecar", recipe="default", teacher=wrong)
