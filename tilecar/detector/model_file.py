"""Models on disk: a zip of one JSON file and plain arrays. Loading runs no code and reads no other file."""

import dataclasses
import hashlib
import io
import json
import math
import os
import zipfile
import zlib
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tilecar.core.errors import ModelError
from tilecar.detector.model import Model
from tilecar.detector.stage import Stage, require

FORMAT = 1
MAX_BYTES = 200_000_000
_SHIPPED = Path(__file__).parent.parent / "models"

# The only stages that a file can name, each with its class, whose module is imported when it is needed.
_STAGES = {
    "Activation": "papers.zhu.activation.Activation",
    "AreaTemplates": "papers.zhu.templates.AreaTemplates",
    "Calibration": "svm.Calibration",
    "CellDescriptor": "papers.elmikaty.descriptor.CellDescriptor",
    "Convolution": "cnn.network.Convolution",
    "CovarianceTest": "papers.elmikaty.window_tests.CovarianceTest",
    "EnergyTemplate": "papers.zhu.energy_template.EnergyTemplate",
    "Filters": "cnn.network.Cnn",
    "GradientTemplate": "papers.elmikaty.gradient_template.GradientTemplate",
    "HistogramTest": "papers.elmikaty.window_tests.HistogramTest",
    "LearnedDescriptor": "cnn.descriptor.CnnDescriptor",
    "LearnedRejection": "cnn.rejection.CnnRejection",
    "LinearSvm": "svm.LinearSvm",
    "OrientedCells": "papers.elmikaty.oriented_cells.OrientedCells",
    "RadialMoments": "papers.zhu.moments.RadialMoments",
    "RbfSvm": "papers.rbf_svm.RbfSvm",
    "SecondLook": "cnn.refinement.Refinement",
    "SlidingWindows": "papers.windows.SlidingWindows",
    "TextureModel": "papers.zhu.texture.TextureModel",
    "TextureTest": "papers.elmikaty.window_tests.TextureTest",
    "TwoLevelSvm": "papers.rbf_svm.TwoLevelSvm",
}
_STORED_AS = {path.rpartition(".")[2]: name for name, path in _STAGES.items()} | {"cnn": "filters"}
"""The format's name for each class, and for a field where that differs."""


def shipped_models() -> list[str]:
    """Return the names of the models that come with the package."""
    return sorted(path.stem for path in _SHIPPED.glob("*.tilecar"))


def model_bytes(model: Model, compression: int = zipfile.ZIP_DEFLATED) -> bytes:
    """Return a model as a file. The same model always gives the same bytes."""
    arrays: list[np.ndarray] = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if isinstance(value, Stage):
            fields = {_STORED_AS.get(f.name, f.name): encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"stage": _STORED_AS.get(name := type(value).__name__, name), "fields": fields}
        if isinstance(value, tuple):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    header = {
        "format": FORMAT,
        **{name: encode(getattr(model, name)) for name in ("recipe", "gsd_m", "min_score", "max_overlap", "stages")},
        "notes": model.notes,
        "memory": {name: encode(array) for name, array in model.memory.items()},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header, indent=1), compression)
        for number, array in enumerate(arrays):
            member = io.BytesIO()
            np.save(member, np.ascontiguousarray(array), allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), member.getvalue(), compression)
    return buffer.getvalue()


@lru_cache(maxsize=8)
def fingerprint(model: Model) -> str:
    """Return a short digest of all that decides a model's detections."""
    stored = model_bytes(dataclasses.replace(model, notes={}, memory={}), zipfile.ZIP_STORED)
    with zipfile.ZipFile(io.BytesIO(stored)) as archive:
        return hashlib.sha256(b"".join(map(archive.read, archive.namelist()))).hexdigest()[:16]


def load_model(model: "str | os.PathLike[str] | Model") -> Model:
    """Return a shipped model by name, or the model in a file."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str) and model in shipped_models():
        return _shipped(model)
    if not Path(model).is_file():
        raise ModelError(f"{model} is not a model. Give a .tilecar file, or one of: {', '.join(shipped_models())}.")
    return _load(Path(model), try_out=True)


@lru_cache
def _shipped(name: str) -> Model:
    return _load(_SHIPPED / f"{name}.tilecar", try_out=False)


def _load(path: Path, *, try_out: bool) -> Model:
    try:
        require(path.stat().st_size <= MAX_BYTES, "it is larger than 200 MB")
        with zipfile.ZipFile(path) as archive:
            require(sum(info.file_size for info in archive.infolist()) <= MAX_BYTES, "it unpacks to over 200 MB")
            header = json.loads(archive.read("model.json"))
            if header["format"] > FORMAT:
                raise ModelError(
                    f"{path} is a model of format {header['format']}, from a newer tilecar. Upgrade tilecar."
                )
            model = _decode_model(header, archive)
    except OSError as error:
        raise ModelError(f"{path} could not be read: {error.strerror}. Check the file.") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise _damaged(path, error) from None
    if try_out:
        _try_out(path, model)
    return model


def _damaged(path: Path, error: Exception) -> ModelError:
    why = " ".join(str(error).split())[:200]
    return ModelError(f"{path} is damaged, or is not a tilecar model: {why}. Copy it again, or train it again.")


def _decode_model(header: dict[str, Any], archive: zipfile.ZipFile) -> Model:
    unread = set(archive.namelist())

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if not isinstance(value, dict):
            require(not isinstance(value, float) or not math.isnan(value), "it holds a number that is not one")
            return value
        if "array" in value:
            unread.remove(name := f"{value['array']}.npy")  # each is read once, so the size limit holds
            return _array(archive.read(name))
        require(
            value["stage"] in _STAGES,
            f"this tilecar has no stage {value['stage']!r}, so it may need upgrading",
        )
        module, _, name = _STAGES[value["stage"]].rpartition(".")
        kind = getattr(import_module(f"tilecar.detector.{module}"), name)
        names = {_STORED_AS.get(field.name, field.name): field.name for field in dataclasses.fields(kind)}
        return kind(**{names[stored]: decode(field) for stored, field in value["fields"].items()})

    return Model(
        recipe=str(header["recipe"]),
        gsd_m=header["gsd_m"],
        stages=decode(header["stages"]),
        min_score=header["min_score"],
        max_overlap=header["max_overlap"],
        notes=dict(header["notes"]),
        memory={name: decode(value) for name, value in header["memory"].items()},
    )


def _array(data: bytes) -> np.ndarray:
    """Read a `.npy` file without trusting the size that its header claims."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.kind in "biuf" and not is_fortran, "it holds an array that is not plain numbers")
    array = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape).copy()
    require(np.isfinite(array).all(), "it holds a number that is not one")
    return array


def _try_out(path: Path, model: Model) -> None:
    """Pass one candidate through every stage, to learn now whether they fit together."""
    try:
        model.rehearse()
    except Exception as error:  # each library has its own
        raise _damaged(path, error) from None
