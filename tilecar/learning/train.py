"""`train`: adapt the default model to labels, or train a recipe from scratch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import compress
from typing import Any

import numpy as np
import shapely

from tilecar.core.errors import SettingError, VectorError
from tilecar.core.version import __version__
from tilecar.detector.model import Model
from tilecar.detector.model_file import load_model, model_bytes
from tilecar.imagery.survey import Source, open_survey
from tilecar.learning.adapt import adapt
from tilecar.learning.scenes import Scene, load_scenes, place_folds
from tilecar.pipeline.threads import hold_to_one_thread
from tilecar.results.labels import read_labels
from tilecar.results.output import Output
from tilecar.results.training_ground import Mark, in_degrees, mark_areas
from tilecar.results.vectors import FilePath

log = logging.getLogger(__name__)

RECIPES = ("default", "elmikaty", "zhu")
_LEAST_CARS = {"adapting": 30, "training from scratch": 100}
_LEAST_AREAS = 2
_LEAST_AGREEMENT = 0.3
"""The F1 below which even an adapted model must be looking at other cars than the labels show."""


@dataclass(frozen=True)
class _Labelled:
    scenes: list[Scene]
    marks: dict[int, Mark]
    """By the number of the area."""
    crs_wkt: str


def train(
    source: Source,
    labels: FilePath,
    output: FilePath,
    *,
    recipe: str | None = None,
    model: FilePath | Model = "default",
    also: Sequence[tuple[Source, FilePath]] = (),
    valid: Source | None = None,
    valid_labels: FilePath | None = None,
    bands: str | Sequence[str] | None = None,
    crs: str | None = None,
    stretch: Sequence[float] | None = None,
    allow_overlap: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a model for the labelled imagery.

    Args:
        source: The imagery, as for `scan`; so are `bands`, `crs`, `stretch` and `allow_overlap`.
        labels: A file with the layers `cars` and `areas`. Only checked areas are used.
        output: The `.tilecar` file to write.
        recipe: Train this recipe from scratch. Without it, `model` is adapted.
        model: The model to adapt.
        also: More imagery, each with its labels, for a recipe to learn from.
        valid: Other imagery on which a recipe is calibrated. Without it, a fifth of the areas is held back.
        valid_labels: The labels of `valid`.
        seed: Fixes all that is random.
        overwrite: Whether `output` may be replaced.

    Returns:
        `output`, and the numbers of `cars` and `areas` used. From scratch, `validation_f1`. When adapting,
        `before` and `after`, cross-validated by plot, and `adapted`: if that is false, adapting did not help
        and `output` holds the model as it was.
    """
    if recipe not in (None, *RECIPES):
        raise SettingError(f"--recipe {recipe}: choose one of {', '.join(RECIPES)}.")
    if (valid is None) != (valid_labels is None) or (valid is not None and recipe is None):
        raise SettingError("--valid and --valid-labels go together, and with --recipe.")
    if also and recipe is None:
        raise SettingError("--also goes with --recipe. To adapt to several surveys, adapt to one after the other.")
    target = Output(output, [".tilecar"], overwrite=overwrite, inputs=[model, labels])
    maker = import_module(f"tilecar.learning.recipes.{recipe}") if recipe else None
    base = load_model(model)
    gsd_m = maker.GSD_M if maker else base.gsd_m

    def load(imagery: Source, path: FilePath, job: str) -> _Labelled:
        survey = open_survey(imagery, gsd_m, crs=crs, bands=bands, allow_overlap=allow_overlap)
        survey.check()
        truth = read_labels(path, survey.crs_wkt)
        scenes = load_scenes(survey, truth, gsd_m, stretch)
        _check(scenes, len(truth.areas), path, job)
        marks = mark_areas(truth, survey.crs_wkt)
        return _Labelled(scenes, {scene.area: marks[scene.area] for scene in scenes}, survey.crs_wkt)

    with hold_to_one_thread(256 << 20):
        own = load(source, labels, "training from scratch" if maker else "adapting")
        report: dict[str, Any] = {"cars": _cars(own.scenes), "areas": len(own.marks)}
        marks = list(own.marks.values())
        if maker:
            training, more = own.scenes, [load(*pair, "adapting") for pair in also]
            if valid is not None and valid_labels is not None:
                other = load(valid, valid_labels, "adapting")
                validation, marks = other.scenes, [*marks, *other.marks.values()]
            else:
                is_held = (folds := place_folds(training, 5)) == folds.max()
                validation, training = list(compress(training, is_held)), list(compress(training, ~is_held))
            for each in more:
                training, marks = training + each.scenes, [*marks, *each.marks.values()]
                report = {"cars": report["cars"] + _cars(each.scenes), "areas": report["areas"] + len(each.marks)}
            trained = maker.fit(training, validation, seed)
            report["validation_f1"] = trained.notes["validation_f1"]
            trained = replace(
                trained, notes={**trained.notes, "seed": seed, "version": __version__, "trained_on": marks}
            )
        else:
            result = adapt(base, own.scenes)
            if max(result.before["f1"], result.after["f1"]) < _LEAST_AGREEMENT:
                raise VectorError(
                    f"{labels} hardly agrees with the cars in the imagery (F1 {result.after['f1']:.2f} after "
                    "adapting). "
                    "Check that the labels belong to this flight, are not shifted, and mark every car in their areas."
                )
            report |= {"before": result.before, "after": result.after, "adapted": result.is_better}
            marks = [
                mark | {"held_out": _placed(result.held_out[area], own.crs_wkt)} for area, mark in own.marks.items()
            ]
            inherited = (
                []
                if model == "default"
                else [{"at": m["at"], "cars": m["cars"]} for m in base.notes.get("trained_on", [])]
            )
            notes = {"version": __version__, "cross_validation": report, "trained_on": [*inherited, *marks]}
            trained = replace(result.model, notes=notes) if result.is_better else base
    return report | {"output": str(target.write(lambda path: path.write_bytes(model_bytes(trained))))}


def _placed(found: list[list[float]], crs_wkt: str) -> list[list[float]]:
    table = np.reshape(found, (-1, 3))
    return [
        [*place, score]
        for place, score in zip(in_degrees(shapely.points(table[:, :2]), crs_wkt), table[:, 2].tolist(), strict=True)
    ]


def _cars(scenes: Sequence[Scene]) -> int:
    centres = (shapely.get_coordinates(shapely.centroid(scene.labels.cars)) / scene.gsd_m for scene in scenes)
    return sum(int((scene.holds(xy) & scene.picture.sees(xy)).sum()) for scene, xy in zip(scenes, centres, strict=True))


def _check(scenes: Sequence[Scene], areas: int, path: FilePath, job: str) -> None:
    if not scenes:
        raise VectorError(
            f"{path}: none of its checked areas lies on the imagery. "
            "Check that the labels belong to this survey, and that their CRS is right."
        )
    if lost := areas - len({scene.area for scene in scenes}):
        log.warning("%d of the %d checked areas of %s lie off the imagery, and are left out.", lost, areas, path)
    if (cars := _cars(scenes)) < _LEAST_CARS[job]:
        raise VectorError(
            f"{path} has {cars} cars in checked areas on the imagery, and {job} needs {_LEAST_CARS[job]}. "
            "Check more plots."
        )
    if sum(len(scene.labels.cars) > 0 for scene in scenes) < _LEAST_AREAS:
        raise VectorError(
            f"{path} has all its cars in one small area, so none can be held back to test on. Split it, "
            "or check more plots."
        )
