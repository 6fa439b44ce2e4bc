"""`train`: adapt the default model to labels, or train a recipe from scratch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import compress
from typing import Any

import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from tilecar.core.errors import SettingError, VectorError
from tilecar.core.quiet import no_new_filters
from tilecar.core.version import __version__
from tilecar.detector.model import Model
from tilecar.detector.model_file import load_model, model_bytes
from tilecar.files.output import Output
from tilecar.files.vectors.read import FilePath
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.learning.adapt import adapt
from tilecar.learning.labelled import Labelled, count_cars, read_labelled
from tilecar.learning.scenes import group_folds
from tilecar.pipeline.limits import native_limits
from tilecar.study.accuracy.training_ground import in_degrees

_AS_PRINTED = "-as-printed"
"""After a paper's recipe, this leaves out tilecar's departures from the paper."""
RECIPES = ("default", "elmikaty", "zhu", f"elmikaty{_AS_PRINTED}", f"zhu{_AS_PRINTED}")
_CACHE_BYTES = 256 << 20
_HELD_BACK = 5
"""Without other ground to calibrate on, one part in so many is kept for that."""
_LEAST_AGREEMENT = 0.3
"""The F1 below which even an adapted model must be looking at other cars than the labels show."""


@no_new_filters()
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
    options = ImageryOptions.parse(bands, crs, stretch, allow_overlap)
    with native_limits(_CACHE_BYTES), threadpool_limits(1):  # OpenMP's limit holds only on the thread that sets it
        if recipe:
            held_out = None if valid is None or valid_labels is None else (valid, valid_labels)
            trained, report = _from_scratch(recipe, [(source, labels), *also], held_out, options, seed)
        else:
            base = load_model(model)
            local = read_labelled(source, labels, options, base.gsd_m, "adapting")
            trained, report = _adapted(base, local, is_shipped=model == "default")
    return report | {"output": str(target.write(lambda path: path.write_bytes(model_bytes(trained))))}


def _from_scratch(
    recipe: str,
    surveys: Sequence[tuple[Source, FilePath]],
    held_out: tuple[Source, FilePath] | None,
    options: ImageryOptions,
    seed: int,
) -> tuple[Model, dict[str, Any]]:
    maker = import_module(f"tilecar.learning.recipes.{recipe.removesuffix(_AS_PRINTED)}")
    fit = partial(maker.fit, as_printed=True) if recipe.endswith(_AS_PRINTED) else maker.fit
    first = read_labelled(*surveys[0], options, maker.GSD_M, "training from scratch")
    more = [read_labelled(*pair, options, maker.GSD_M, "adapting") for pair in surveys[1:]]
    others = [read_labelled(*held_out, options, maker.GSD_M, "adapting")] if held_out else []
    if others:
        training, validation = first.scenes, others[0].scenes
    else:
        is_held = (folds := group_folds(first.scenes, _HELD_BACK)) == folds.max()
        training, validation = list(compress(first.scenes, ~is_held)), list(compress(first.scenes, is_held))
    trained = fit([*training, *(scene for each in more for scene in each.scenes)], validation, seed)
    marks = [mark for each in (first, *others, *more) for mark in each.marks.values()]
    report = _amounts([first, *more]) | {"validation_f1": trained.notes["validation_f1"]}
    return replace(trained, notes={**trained.notes, "seed": seed, "version": __version__, "trained_on": marks}), report


def _adapted(base: Model, local: Labelled, *, is_shipped: bool) -> tuple[Model, dict[str, Any]]:
    result = adapt(base, local.scenes)
    if max(result.before["f1"], result.after["f1"]) < _LEAST_AGREEMENT:
        raise VectorError(
            f"{local.name} hardly agrees with the cars in the imagery (F1 {result.after['f1']:.2f} after adapting). "
            "Check that the labels belong to this flight, are not shifted, and mark every car in their areas."
        )
    report = _amounts([local]) | {"before": result.before, "after": result.after, "adapted": result.is_better}
    marks = [mark | {"held_out": _placed(result.held_out[area], local.crs_wkt)} for area, mark in local.marks.items()]
    inherited = [] if is_shipped else [{"at": m["at"], "cars": m["cars"]} for m in base.notes.get("trained_on", [])]
    notes = {"version": __version__, "cross_validation": report, "trained_on": [*inherited, *marks]}
    return replace(result.model, notes=notes) if result.is_better else base, report


def _amounts(surveys: Sequence[Labelled]) -> dict[str, Any]:
    return {"cars": sum(count_cars(each.scenes) for each in surveys), "areas": sum(len(each.marks) for each in surveys)}


def _placed(found: list[list[float]], crs_wkt: str) -> list[list[float]]:
    table = np.reshape(found, (-1, 3))
    return [
        [*place, score]
        for place, score in zip(in_degrees(shapely.points(table[:, :2]), crs_wkt), table[:, 2].tolist(), strict=True)
    ]
