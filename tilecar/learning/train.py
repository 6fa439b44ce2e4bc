"""`train`: adapt the default model to labels, or train a recipe from scratch."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from tilecar.core.errors import SettingError, VectorError
from tilecar.core.quiet import no_new_filters
from tilecar.core.version import __version__
from tilecar.detector.model import Model
from tilecar.detector.model_file import load_model, model_bytes
from tilecar.detector.terms import terms_of
from tilecar.files.output import Output
from tilecar.files.vectors.read import FilePath
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.learning.adapt import adapt
from tilecar.learning.checkpoint import Checkpoints
from tilecar.learning.corpus import Corpus, read_corpus
from tilecar.learning.labelled import Labelled, count_cars, read_labelled
from tilecar.pipeline.limits import native_limits
from tilecar.study.accuracy.training_ground import in_degrees

_AS_PRINTED = "-as-printed"
"""After a paper's recipe, this leaves out tilecar's departures from the paper."""
RECIPES = ("default", "elmikaty", "zhu", f"elmikaty{_AS_PRINTED}", f"zhu{_AS_PRINTED}")
_CACHE_BYTES = 256 << 20
_MOST_EFFORT = 100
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
    also_valid: Sequence[tuple[Source, FilePath]] = (),
    effort: float = 1,
    teacher: FilePath | None = None,
    terms: str | None = None,
    credits: Sequence[str] = (),
    layer: str | None = None,
    bands: str | Sequence[str] | None = None,
    crs: str | None = None,
    stretch: Sequence[float] | None = None,
    allow_overlap: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a model for the labelled imagery.

    Args:
        source: The imagery, as for `scan`; so are `layer`, `bands`, `crs`, `stretch` and `allow_overlap`.
        labels: A file with the layers `cars` and `areas`. Only checked areas are used.
        output: The `.tilecar` file to write.
        recipe: Train this recipe from scratch. Without it, `model` is adapted.
        model: The model to adapt.
        also: More imagery, each with its labels, for a recipe to learn from.
        valid: Other imagery on which a recipe is calibrated. Without it, a fifth of the areas is held back.
        valid_labels: The labels of `valid`.
        also_valid: More such imagery, each with its labels. The rejection keeps 99% of the cars of each.
        effort: The share of its usual steps for which the `default` recipe trains.
        teacher: The `.safetensors` file of a pretrained ResNet-18, through which the `default` recipe learns better.
        terms: The terms of use that the model is to state. An adapted model keeps its parent's as well.
        credits: Whom the model is to credit for the imagery and the labels.
        seed: Fixes all that is random.
        overwrite: Whether `output` may be replaced.

    Returns:
        `output`, and the numbers of `cars` and `areas` used. From scratch, `validation_f1`. When adapting,
        `before` and `after`, cross-validated by plot, and `adapted`: if that is false, adapting did not help
        and `output` holds the model as it was. `terms` are those of the model that was written.
    """
    if recipe not in (None, *RECIPES):
        raise SettingError(f"--recipe {recipe}: choose one of {', '.join(RECIPES)}.")
    if (valid is None) != (valid_labels is None) or (valid is not None and recipe is None):
        raise SettingError("--valid and --valid-labels go together, and with --recipe.")
    if (also or also_valid) and recipe is None:
        raise SettingError("--also goes with --recipe. To adapt to several surveys, adapt to one after the other.")
    if effort != 1 and (recipe != "default" or not 0 < effort <= _MOST_EFFORT):
        raise SettingError(f"--effort goes with --recipe default, and lies above 0 and at most at {_MOST_EFFORT}.")
    if teacher is not None and (recipe != "default" or not Path(teacher).is_file()):
        raise SettingError(f"--teacher {teacher}: it goes with --recipe default, and names a .safetensors file.")
    held_out = [*([] if valid is None or valid_labels is None else [(valid, valid_labels)]), *also_valid]
    inputs = [model, labels, *(pair[1] for pair in (*also, *held_out))]
    target = Output(output, [".tilecar"], overwrite=overwrite, inputs=inputs)
    options = ImageryOptions.parse(bands, crs, stretch, allow_overlap, layer=layer)
    stated = {"terms": terms or "", "credits": [credits] if isinstance(credits, str) else list(credits)}
    checkpoints = Checkpoints()
    with native_limits(_CACHE_BYTES), threadpool_limits(1):  # OpenMP's limit holds only on the thread that sets it
        if recipe:
            maker = import_module(f"tilecar.learning.recipes.{recipe.removesuffix(_AS_PRINTED)}")
            gsd_m = maker.PRINTED_GSD_M if recipe.endswith(_AS_PRINTED) else maker.GSD_M
            corpus = read_corpus([(source, labels), *also], held_out, options, gsd_m)
            settings: dict[str, Any] = {"as_printed": recipe.endswith(_AS_PRINTED)}
            if recipe == "default":
                weights = None if teacher is None else Path(teacher)
                digest = corpus.digest(seed, float(effort), weights and zlib.crc32(weights.read_bytes()), __version__)
                checkpoints = Checkpoints.beside(target.path, digest)
                settings = {"effort": effort, "teacher": weights, "checkpoints": checkpoints}
            trained, report = _from_scratch(maker.fit(corpus.training, corpus.validation, seed, **settings), corpus)
            trained = replace(trained, notes={**trained.notes, **stated, "seed": seed})
        else:
            base = load_model(model)
            local = read_labelled(source, labels, options, base.gsd_m, "adapting")
            trained, report = _adapted(base, local, stated, is_shipped=model == "default")
    written = target.write(lambda path: path.write_bytes(model_bytes(trained)))
    checkpoints.discard()
    return report | {"terms": terms_of(trained)["model_terms"], "output": str(written)}


def _from_scratch(trained: Model, corpus: Corpus) -> tuple[Model, dict[str, Any]]:
    f1 = trained.notes["validation_f1"]
    notes = {
        "accuracy": f"On {count_cars(corpus.validation):,} labelled cars that it did not learn from, and on which its "
        f"thresholds were set, the model scored an F1 of {f1:.3f}.",
        "version": __version__,
        "trained_on": [mark for each in (*corpus.taught, *corpus.held_out) for mark in each.marks.values()],
    }
    return replace(trained, notes={**trained.notes, **notes}), _amounts(corpus.taught) | {"validation_f1": f1}


def _adapted(base: Model, local: Labelled, stated: dict[str, Any], *, is_shipped: bool) -> tuple[Model, dict[str, Any]]:
    result = adapt(base, local.scenes)
    if max(result.before["f1"], result.after["f1"]) < _LEAST_AGREEMENT:
        raise VectorError(
            f"{local.name} hardly agrees with the cars in the imagery (F1 {result.after['f1']:.2f} after adapting). "
            "Check that the labels belong to this flight, are not shifted, and mark every car in their areas."
        )
    report = _amounts([local]) | {"before": result.before, "after": result.after, "adapted": result.is_better}
    marks = [mark | {"held_out": _placed(result.held_out[area], local.crs_wkt)} for area, mark in local.marks.items()]
    inherited = [] if is_shipped else [{"at": m["at"], "cars": m["cars"]} for m in base.notes.get("trained_on", [])]
    parent = terms_of(base)
    notes = {
        "terms": " ".join(filter(None, dict.fromkeys([parent["model_terms"], stated["terms"]]))),
        "credits": list(dict.fromkeys([*parent["model_credits"], *stated["credits"]])),
        "accuracy": f"The model was adapted to {report['cars']:,} checked cars, on which it scored an F1 of "
        f"{result.after['f1']:.3f} when cross-validated by plot.",
        "version": __version__,
        "cross_validation": report,
        "trained_on": [*inherited, *marks],
    }
    return replace(result.model, notes=notes) if result.is_better else base, report


def _amounts(surveys: Sequence[Labelled]) -> dict[str, Any]:
    return {"cars": sum(count_cars(each.scenes) for each in surveys), "areas": sum(len(each.marks) for each in surveys)}


def _placed(found: list[list[float]], crs_wkt: str) -> list[list[float]]:
    table = np.reshape(found, (-1, 3))
    return [
        [*place, score]
        for place, score in zip(in_degrees(shapely.points(table[:, :2]), crs_wkt), table[:, 2].tolist(), strict=True)
    ]
