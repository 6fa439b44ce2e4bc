"""Find every car in a city's orthophotos, on ordinary CPUs."""

import os
from typing import TYPE_CHECKING, Any

from tilecar.core.errors import IncompleteScanWarning, TilecarError
from tilecar.core.imports import load as _load
from tilecar.core.version import __version__

if TYPE_CHECKING:
    from tilecar.learning.train import train
    from tilecar.pages.check import check
    from tilecar.pages.report import report
    from tilecar.pipeline.inspect import inspect
    from tilecar.pipeline.scan import scan
    from tilecar.study.accuracy.evaluate import evaluate
    from tilecar.study.compare import compare
    from tilecar.study.count import count, density
    from tilecar.study.parking.parking import parking
    from tilecar.study.sampling.sample import sample
    from tilecar.synthetic.demo import demo

__all__ = [
    "IncompleteScanWarning", "TilecarError", "__version__",
    "check", "compare", "count", "demo", "density", "evaluate", "inspect", "parking", "report", "sample",
    "scan", "train",
]  # fmt: skip

# ONNX Runtime stores a device ID and sends telemetry unless this is set before it starts (see its Privacy.md).
# Any process that runs a model, a cluster's worker included, has imported this package first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "check": "pages.check",
    "compare": "study.compare",
    "count": "study.count",
    "demo": "synthetic.demo",
    "density": "study.count",
    "evaluate": "study.accuracy.evaluate",
    "inspect": "pipeline.inspect",
    "parking": "study.parking.parking",
    "report": "pages.report",
    "sample": "study.sampling.sample",
    "scan": "pipeline.scan",
    "train": "learning.train",
}


def __getattr__(name: str) -> Any:
    """Import each function, and the libraries behind it, on first use."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tilecar' has no attribute {name!r}")
    return getattr(_load(f"tilecar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
