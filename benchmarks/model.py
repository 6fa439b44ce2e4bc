"""The default model beyond its F1: other forms of imagery, boxes, calibration, hard cars, ablation and adapting."""

import logging
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import PIL.Image
import rasterio
from affine import Affine

import tilecar
from benchmarks import common
from benchmarks.accuracy import labelled_set
from tilecar.core import boxes
from tilecar.core.image import Image
from tilecar.detector.model import Model
from tilecar.detector.model_file import load_model
from tilecar.learning.augment import false_colour
from tilecar.learning.samples import Trial
from tilecar.pipeline.limits import native_limits
from tilecar.study.accuracy.matching import match

Change = Callable[[np.ndarray, float], np.ndarray]
"""From pixels and their size in metres to other pixels of the same ground."""


def _resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


FORMS: dict[str, Change] = {
    "as delivered": lambda pixels, _: pixels,
    "grey": lambda pixels, _: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None],
    "256 colours": lambda pixels, _: np.array(PIL.Image.fromarray(pixels).quantize().convert("RGB")),
    "simulated false colour": lambda pixels, _: false_colour(pixels),
    "20 cm": lambda pixels, gsd_m: _resized(pixels, min(1, gsd_m / 0.2)),
    "30 cm": lambda pixels, gsd_m: _resized(pixels, gsd_m / 0.3),
}


def changed(change: Change) -> Path:
    """Write `valid` in another form."""
    shutil.rmtree(folder := common.workspace() / "changed", ignore_errors=True)
    folder.mkdir()
    for path in (common.data() / "cars/valid/images").iterdir():
        with rasterio.open(path) as file:
            pixels = change(np.dstack(file.read()), file.res[0])
            scale = Affine.scale(file.width / pixels.shape[1], file.height / pixels.shape[0])
            common.write(folder / path.name, pixels, file.transform @ scale)
    return folder


def scored(source: Path, labels: Path, model: object, **options: object) -> dict[str, float]:
    tilecar.scan(source, output := common.workspace() / "scored.gpkg", model=model, overwrite=True, **options)
    return tilecar.evaluate(output, labels)


def forms(model: Model) -> None:
    for name, change in FORMS.items():
        print(f"| {name} | {scored(changed(change), common.data() / 'cars/valid/labels.gpkg', model)['f1']:.3f} |")


def quality(model: Model) -> None:
    overlap, turn, scenes = [], [], common.scenes("valid", model.gsd_m)
    for scene in scenes:
        found = model.detect(scene.image, model.min_score)
        matching = match(found.boxes[:, 0] * scene.gsd_m, found.score, scene.labels)
        mine, true = found.boxes[matching.hits], scene.cars[matching.car[matching.hits]]
        overlap += boxes.overlap(mine, true).tolist()
        turn += np.degrees(np.arcsin(np.abs(np.sin(boxes.angles(mine) - boxes.angles(true))))).tolist()
    print(f"rotated IoU of 0.5 or more: {np.mean(np.array(overlap) >= 0.5):.1%}")
    print(f"within 10° of the label: {np.mean(np.array(turn) <= 10):.1%}")
    for name in ("valid", "munich", "minsk"):
        trial = Trial.of(lambda scene: model.detect(scene.image), common.scenes(name, model.gsd_m))
        gaps = np.bincount(np.minimum(trial.score * 10, 9).astype(int), trial.score - trial.is_hit)
        print(f"calibration error on {name}, over ten bins: {np.abs(gaps).sum() / len(trial.score):.3f}")


def hard_cars(model: Model) -> None:
    """Recall for the kinds of car that the labels of two places mark."""
    print("| place | dark | in shadow | vans |\n|---|---|---|---|")
    for name in ("sydney", "boston"):
        source, labels = labelled_set(name)
        cars, found, cells = gpd.read_file(labels, layer="cars"), tilecar.scan(source, model=model), []
        for kind in ("dark", "shadow", "van"):
            shutil.copy(labels, part := common.workspace() / "kind.gpkg")
            cars.assign(ignore=cars.ignore | ~cars[kind].astype(bool)).to_file(part, layer="cars")
            figures = tilecar.evaluate(found, part)
            cells.append(f"{figures['recall']:.1%} of {figures['hits'] + figures['misses']}")
        print(f"| {name} |", " | ".join(cells), "|")


def ablation(model: Model) -> None:
    rejection, first, svm, second, _ = model.stages
    cascades = {
        "rejection alone": (rejection,),
        "with the descriptor": (rejection, first, svm),
        "with the refiner where unsure (shipped)": (rejection, first, svm, second),
        "with the refiner at every candidate": (
            rejection,
            first,
            replace(svm, floor=-np.inf),
            replace(second, sure=np.inf),
        ),
    }
    scenes, pixels = common.scenes("valid", model.gsd_m), common.read(common.dense_km2())
    dense = [Image.whole(block.copy()) for band in np.vsplit(pixels, 5) for block in np.hsplit(band, 5)]
    print("| stages | best F1 | core-s on the dense km² |\n|---|---|---|")
    for name, stages in cascades.items():
        part = replace(model, stages=stages)
        trial, started = (
            Trial.of(lambda scene, part=part: part.detect(scene.image, -np.inf), scenes),
            time.process_time(),
        )
        for image in dense:
            part.detect(image, -np.inf)
        print(f"| {name} | {trial.curve.f1.max():.3f} | {time.process_time() - started:.2f} |")


def adapting(model: Model) -> None:
    """Adapt on random areas of a survey that hold 200 cars, and score on the others, for three draws."""
    folder = common.workspace()
    print("| survey | errors before | after | removed | in the worst draw | slowest, s |\n|---|---|---|---|---|---|")
    for name in ("valid", "geneva", "sydney"):
        (source, truth), rows = labelled_set(name), []
        cars, areas = (gpd.read_file(truth, layer=layer) for layer in ("cars", "areas"))
        counts = areas.geometry.apply(lambda area, cars=cars: cars[~cars.ignore].intersects(area).sum())
        for seed in range(3):
            drawn = counts[counts <= 150].sample(frac=1, random_state=seed)
            is_seen = areas.index.isin(drawn.index[drawn.cumsum() - drawn < 200])
            for part, chosen in (("seen", is_seen), ("unseen", ~is_seen)):
                cars.to_file(folder / f"{part}.gpkg", layer="cars")
                areas[chosen].to_file(folder / f"{part}.gpkg", layer="areas")
            started, adapted = time.process_time(), folder / "adapted.tilecar"
            tilecar.train(source, folder / "seen.gpkg", adapted, model=model, overwrite=True)
            seconds = time.process_time() - started
            errors = [scored(source, folder / "unseen.gpkg", each)["errors"] for each in (model, adapted)]
            rows.append([*errors, seconds])
        before, after, seconds = np.transpose(rows)
        removed = f"{1 - after.sum() / before.sum():.0%} | {np.min(1 - after / before):.0%}"
        print(f"| {name} | {before.mean():.0f} | {after.mean():.0f} | {removed} | {seconds.max():.0f} |", flush=True)


def main(model: str = "default", *parts: str) -> None:
    logging.disable(logging.WARNING)
    with native_limits(64 << 20):
        for part in (forms, quality, hard_cars, ablation, adapting):
            if not parts or part.__name__ in parts:
                part(load_model(model))


if __name__ == "__main__":
    main(*sys.argv[1:])
