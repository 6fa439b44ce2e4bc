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

# The only classes that a file can name, each with its module, which is imported when it is needed.
_STAGES = {
    "Activation": "zhu.activation",
    "AreaTemplates": "zhu.templates",
    "Calibration": "svm",
    "CellDescriptor": "elmikaty.descriptor",
    "Convolution": "filters",
    "CovarianceTest": "elmikaty.window_tests",
    "DirectedEdges": "zhu.directed",
    "DirectedTemplates": "zhu.directed",
    "Filters": "filters",
    "HistogramTest": "elmikaty.window_tests",
    "LearnedDescriptor": "learned_descriptor",
    "LearnedRejection": "learned_rejection",
    "LinearSvm": "svm",
    "OrientedCells": "elmikaty.oriented_cells",
    "RadialMoments": "zhu.moments",
    "RbfSvm": "rbf_svm",
    "SecondLook": "second_look",
    "SlidingWindows": "windows",
    "TextureModel": "zhu.texture",
    "TextureTest": "elmikaty.window_tests",
    "TwoLevelSvm": "rbf_svm",
}


def shipped_models() -> list[str]:
    """Return the names of the models that come with the package."""
    return sorted(path.stem for path in _SHIPPED.glob("*.tilecar"))


def model_bytes(model: Model) -> bytes:
    """Return a model as a file. The same model always gives the same bytes."""
    arrays: list[np.ndarray] = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if isinstance(value, Stage):
            fields = {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return {"stage": type(value).__name__, "fields": fields}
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
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header, indent=1), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            member = io.BytesIO()
            np.save(member, np.ascontiguousarray(array), allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@lru_cache(maxsize=8)
def fingerprint(model: Model) -> str:
    """Return a short digest of all that decides a model's detections."""
    with zipfile.ZipFile(io.BytesIO(model_bytes(dataclasses.replace(model, notes={}, memory={})))) as archive:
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
        kind = getattr(import_module(f"tilecar.detector.{_STAGES[value['stage']]}"), value["stage"])
        return kind(**{name: decode(field) for name, field in value["fields"].items()})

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
