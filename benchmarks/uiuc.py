"""The `zhu` recipe on the UIUC side views, trained here and scored by that set's own rule."""

import re
import time
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import shapely
from affine import Affine

from benchmarks import references
from benchmarks.common import data
from benchmarks.side_view import SIDE_VIEW, face_one_way, fit_directed
from tilecar.core.image import Image
from tilecar.detector.cascade import run_stages
from tilecar.detector.nms import suppress
from tilecar.detector.papers.zhu import cues
from tilecar.detector.stage import Candidates, Stage, View
from tilecar.files.labels import Labels
from tilecar.learning.recipes.zhu import fit_stages
from tilecar.learning.scenes import Scene
from tilecar.learning.sheets import Cutouts, lay_out
from tilecar.pipeline.limits import native_limits

GSD_M = 0.05
"""Makes a car of 90 pixels 4.5 m long."""
BORDER_PX = (4, 12)
"""Added around a test image, since cars may stick out of it."""
MAX_OVERLAP = 0.2


def _scene(patches: np.ndarray, number: int, *, are_cars: bool) -> Scene:
    sheet, centres = lay_out(patches)
    cars = shapely.points(centres * GSD_M)[: len(centres) * are_cars]
    labels = Labels(cars, np.empty(0, object), np.array([shapely.box(0, 0, *np.multiply(sheet.shape[::-1], GSD_M))]))
    return Scene(Image.whole(cv2.merge([sheet] * 3)), GSD_M, labels, GSD_M, number, Affine.identity())


def train(*, as_printed: bool) -> list[Stage]:
    """Fit on the training images alone. Negatives come from sheets of the non-cars and of the cars."""
    folder = data() / "uiuc/TrainImages"
    cars, others = (
        np.array([cv2.imread(str(p), 0) for p in sorted(folder.glob(f"{kind}-*"))]) for kind in ("pos", "neg")
    )
    scenes = [_scene(cars[i : i + 64], i, are_cars=True) for i in range(0, len(cars), 64)]
    padded = np.pad(cars, ((0, 0), (12, 12), (14, 14)), "reflect")
    cutouts = face_one_way(Cutouts(padded, np.zeros(len(cars)), np.arange(len(cars)) // 64))
    changes = (((0, 0), 1), ((1, 2), 0.75), ((-1, -2), 0.5))  # half a step off, and fainter
    shifted = [(np.roll(cutouts.patches, shift, (1, 2)) * gain).astype(np.uint8) for shift, gain in changes]
    cutouts = Cutouts(np.concatenate(shifted), np.zeros(3 * len(cars)), np.tile(cutouts.scene, 3))
    scenes += [_scene(others[i : i + 64], 1000 + i, are_cars=False) for i in range(0, len(others), 64)]
    rng = np.random.default_rng(0)
    tests = [] if as_printed else [fit_directed(cutouts, scenes, SIDE_VIEW, rng)]
    return fit_stages(cutouts, scenes, SIDE_VIEW, rng, as_printed=as_printed, tests=tests)


def test_set() -> list[tuple[np.ndarray, list[tuple[int, int]]]]:
    """Return each image with its border, and the corners of its cars."""
    lines = (
        line.partition(":") for line in (data() / "uiuc/trueLocations.txt").read_text().splitlines() if ":" in line
    )
    return [
        (
            np.pad(
                cv2.imread(str(next((data() / "uiuc/TestImages").glob(f"test-{int(number)}.*"))), 0),
                np.tile(BORDER_PX, (2, 1)).T,
                "edge",
            ),
            [(int(row), int(col)) for row, col in re.findall(r"\((-?\d+),\s*(-?\d+)\)", places)],
        )
        for number, _, places in lines
    ]


def score(stages: list[Stage], name: str) -> None:
    images, windows, judged = test_set(), Counter(), []
    run_stages(stages, Image.whole(images[0][0]))
    started = time.process_time()
    results = [run_stages(stages, Image.whole(image)) for image, _ in images]
    results = [found[suppress(found.boxes, found.score, MAX_OVERLAP)] for found in results]
    ms = (time.process_time() - started) / len(images) * 1000
    for (image, cars), found in zip(images, results, strict=True):
        run_stages(stages[:-2], Image.whole(image), lambda stage, boxes: windows.update({stage: len(boxes)}))
        free = list(cars)
        for (x, y), activation in zip(found.boxes[:, 0] - BORDER_PX[::-1], found.score, strict=True):
            hit = next((c for c in free if ((y - 20 - c[0]) / 10) ** 2 + ((x - 50 - c[1]) / 25) ** 2 <= 1), None)
            free = [car for car in free if car != hit]
            judged.append((activation, hit is not None))
    activation, is_hit = np.array(sorted(judged, reverse=True)).T
    hits, false = np.cumsum(is_hit), np.cumsum(1 - is_hit)
    print(
        f"{name}: {hits[false <= 61].max():.0f} cars with at most 61 false; "
        f"at activation 0, {hits[activation >= 0][-1]:.0f} with {false[activation >= 0][-1]:.0f} false; "
        f"templates reject {1 - windows[len(stages) - 4] / windows[0]:.1%}, "
        f"with texture {1 - windows[len(stages) - 3] / windows[0]:.1%}; {ms:.1f} ms an image"
    )


def compare_levels(stages: list[Stage]) -> None:
    svm = stages[-1].classifier
    features = Candidates.joined([run_stages(stages[:-1], Image.whole(image)) for image, _ in test_set()]).features
    for name, each in (("two levels", svm), ("full", svm.full)):
        started = time.process_time()
        each.margin(features)
        print(f"  {name}: {(time.process_time() - started) / len(features) * 1e6:.2f} microseconds a window")
    print(f"  {len(svm.reduced.vectors)} of {len(svm.full.vectors)} vectors")
    score(
        [*stages[:-1], replace(stages[-1], classifier=replace(svm.full, floor=svm.floor))], "  with the full SVM alone"
    )


def time_reference(stages: list[Stage]) -> None:
    _, templates, texture, _, activation = stages
    images, started = test_set()[::57], time.process_time()
    for image in (each for given, _ in images for each in (given, given[:, ::-1].copy())):
        edges, corners = (cue(View(Image.whole(image))) for cue in (cues.edges, cues.corners))
        even, energy = references.even_responses(image, np.pi), references.odd_energy(image, np.pi)
        for row in range(0, len(image) - 29, 2):
            for window in (np.s_[row : row + 30, col : col + 90] for col in range(0, image.shape[1] - 89, 4)):
                values = references.identities(edges[window], corners[window], templates.areas)
                if ((templates.limits[0] <= values) & (values <= templates.limits[1])).all():
                    distance = np.square((even[window][texture.area].sum(0) - texture.mean) @ texture.whitening).sum()
                    if distance <= texture.most:
                        activation.classifier.full.margin(references.moments(energy[window])[None])
    print(f"  plain NumPy: {(time.process_time() - started) / len(images) * 1000:.0f} ms an image")


def main() -> None:
    with native_limits(1 << 20):
        for as_printed in (True, False):
            stages = train(as_printed=as_printed)
            score(stages, "as printed" if as_printed else "with departures")
            (time_reference if as_printed else compare_levels)(stages)


if __name__ == "__main__":
    main()
