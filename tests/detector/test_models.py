import io
import json
import zipfile
from pathlib import Path

import numba
import numpy as np
import pytest

import tilecar
from tilecar.core import boxes
from tilecar.detector.model_file import fingerprint, load_model, model_bytes, shipped_models
from tilecar.detector.nms import suppress
from tilecar.detector.papers.kernel import kernel

from ..scenery import run

SHIPPED = Path(tilecar.__file__).parent / "models"


def test_nms_equals_the_plain_greedy_rule_in_any_order():
    rng = np.random.default_rng(0)
    shapes = boxes.from_pose(rng.uniform(0, 40, (400, 2)), rng.uniform(0, 3, 400), np.array([4.5, 2]))
    score, kept = rng.integers(0, 20, 400) / 20, []
    for i in np.lexsort((shapes[:, 0, 0], -score)):
        if not (boxes.overlap(shapes[kept], shapes[[i] * len(kept)]) > 0.2).any():
            kept.append(i)
    order = rng.permutation(400)
    assert order[suppress(shapes[order], score[order], 0.2)].tolist() == kept


@pytest.mark.parametrize("name", ["default", "elmikaty", "zhu"])
def test_shipped_models_are_small_and_survive_saving(name, tmp_path):
    assert name in shipped_models()
    assert (SHIPPED / f"{name}.tilecar").stat().st_size < 5e6
    (tmp_path / "copy.tilecar").write_bytes(model_bytes(load_model(name)))
    assert fingerprint(load_model(tmp_path / "copy.tilecar")) == fingerprint(load_model(name))


def edited(change=lambda header: None, members=()):
    with zipfile.ZipFile(SHIPPED / "default.tilecar") as archive:
        files = {name: archive.read(name) for name in archive.namelist()} | dict(members)
    change(header := json.loads(files["model.json"]))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in (files | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def pickled():
    np.save(buffer := io.BytesIO(), np.array([print], object))
    return buffer.getvalue()


BAD = {
    "text": (lambda: b"hello", "damaged"),
    "truncated": (lambda: (SHIPPED / "default.tilecar").read_bytes()[:9999], "damaged"),
    "newer": (lambda: edited(lambda header: header.update(format=2)), "newer tilecar"),
    "unknown stage": (lambda: edited(lambda header: header["stages"][0].update(stage="Popen")), "no stage 'Popen'"),
    "stages that do not fit": (lambda: edited(lambda header: header["stages"].pop(1)), "damaged"),
    "pickle": (lambda: edited(members={"0.npy": pickled()}), "not plain numbers"),
    "oversized": (lambda: edited(members={"0.npy": bytes(201_000_000)}), "200 MB"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_model_file_gets_one_clear_message(kind, small_file, tmp_path):
    make, cause = BAD[kind]
    (tmp_path / "bad.tilecar").write_bytes(make())
    result = run("scan", small_file, "-o", tmp_path / "cars.gpkg", "--model", tmp_path / "bad.tilecar")
    [message] = result.stderr.splitlines()
    assert (result.exit_code, "bad.tilecar" in message, cause in message) == (1, True, True)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(2) == 3
