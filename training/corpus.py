"""The places of `labels/places.toml`, and training on them."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

import tilecar

PROJECT = Path(__file__).parent.parent
_LISTED = tomllib.loads((PROJECT / "labels/places.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Place:
    """One labelled survey."""

    name: str
    imagery: str
    pixel_m: float
    credit: str
    fold: int = 0
    held_out: bool = False

    @property
    def source(self) -> Path:
        """Its imagery."""
        if "TILECAR_DATA" not in os.environ:
            raise SystemExit("Set TILECAR_DATA to the folder that holds open/ and imagery/.")
        return Path(os.environ["TILECAR_DATA"], self.imagery)

    @property
    def labels(self) -> Path:
        """Its labels."""
        return PROJECT / f"labels/train/{self.name}.gpkg"


PLACES = [Place(name, **fields) for name, fields in _LISTED["places"].items()]


def train_on(places: Sequence[Place], recipe: str, output: Path, effort: float = 1) -> dict[str, Any]:
    """Train a recipe on some places, with its thresholds set on those that are held out."""
    first, *also = ((place.source, place.labels) for place in places if not place.held_out)
    is_taught = recipe == "default"
    return tilecar.train(
        *first,
        output,
        recipe=recipe,
        also=also,
        also_valid=[(place.source, place.labels) for place in places if place.held_out],
        effort=effort,
        teacher=hf_hub_download(_LISTED["teacher"], "model.safetensors") if is_taught else None,
        terms=_LISTED["terms"],
        credits=[*dict.fromkeys(place.credit for place in places), *[_LISTED["teacher_credit"]] * is_taught],
        overwrite=True,
    )
