"""Both papers on overhead imagery: what each stage rejects and keeps, and the kernels beside plain NumPy.

python -m benchmarks.papers [cost|speed|compiling|printed_tests|cascades ...]
"""

import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import cv2
import numpy as np

from benchmarks import common, references
from tilecar.core import boxes
from tilecar.core.image import Image
from tilecar.detector.cascade import run_stages
from tilecar.detector.model_file import load_model
from tilecar.detector.papers.elmikaty.descriptor import CellDescriptor
from tilecar.detector.papers.elmikaty.window_tests import CovarianceTest, HistogramTest, TextureTest
from tilecar.detector.stage import Candidates, View
from tilecar.learning.recipes.elmikaty import PRINTED_GSD_M
from tilecar.learning.sheets import Cutouts, cut_out
from tilecar.pipeline.limits import native_limits


def stages(name: str) -> None:
    """A car is kept for as long as any window within a metre of it is."""
    model = load_model(name)
    windows, cars = Counter(), defaultdict(set)
    for scene in common.scenes("valid", model.gsd_m):
        near = np.zeros(scene.image.pixels.shape[:2], np.int32)
        for number, centre in enumerate(scene.cars[:, 0], 1):
            cv2.circle(near, centre.astype(int), round(1 / scene.gsd_m), number, -1)

        def watch(stage: int, passed: np.ndarray, scene=scene, near=near) -> None:
            windows[stage] += len(passed)
            found = near.take(passed[:, 0].astype(int) @ (1, near.shape[1]), mode="clip")
            cars[stage] |= {(scene, car) for car in np.unique(found[found > 0])}

        run_stages(model.stages, scene.image, watch)
    print(f"| {name} | windows rejected so far | cars kept |\n|---|---|---|")
    for number, stage in enumerate(model.stages[1:-1], 1):
        rejected, kept = 1 - windows[number] / windows[0], len(cars[number]) / len(cars[0])
        print(f"| {type(stage).__name__} | {rejected:.2%} | {kept:.1%} |")


def printed_tests() -> None:
    """Measure centred cars of `valid`."""
    model = load_model("elmikaty")
    printed, shipped = (
        cut_out(common.scenes("valid", gsd_m), (88, 88), 9999, np.random.default_rng(0), jitter_px=0, turn=None)
        for gsd_m in (PRINTED_GSD_M, model.gsd_m)
    )

    def measured(stage: HistogramTest | TextureTest | CovarianceTest, cars: Cutouts = printed) -> np.ndarray:
        return np.concatenate([stage.measure(*sheet) for sheet in cars.sheets()], -1)

    print(f"histogram distance of 2,048 or more keeps {np.mean(measured(HistogramTest(0)) >= 2048):.1%} of cars")
    print(f"texture deviation up to 32 keeps {np.mean(measured(TextureTest(0)) <= 32):.1%}")
    forms = {"as printed": CovarianceTest(0), "centred": CovarianceTest(0, centred=True), "shipped": model.stages[3]}
    for name, test in forms.items():
        value, angle = measured(test, cars := shipped if name == "shipped" else printed)
        off = np.degrees(np.arcsin(np.abs(np.sin(angle - cars.angle))))
        print(
            f"covariance {name}: 0.09 keeps {np.mean(value >= 0.09):.1%}; the right bin for {np.mean(off <= 10):.1%}, "
            f"that or a neighbour for {np.mean(off <= 30):.1%}"
        )


def _rate(count: int, work: Callable[[], object]) -> str:
    started = time.process_time()
    work()
    return f"{count / (time.process_time() - started):,.0f}"


def speed() -> None:
    model = load_model("elmikaty")
    model.rehearse()
    scenes, windows = common.scenes("valid", model.gsd_m), []
    for scene in scenes:
        run_stages(model.stages[:1], scene.image, lambda _, passed: windows.append(len(passed)))
    print("scanned a second:", _rate(sum(windows), lambda: [model.detect(scene.image) for scene in scenes]))

    image = cv2.cvtColor(max(scenes, key=lambda scene: len(scene.cars)).image.pixels, cv2.COLOR_RGB2GRAY)[:600, :600]
    found = model.stages[0].run(view := View(Image.whole(image)), Candidates.none())
    found = Candidates.at(boxes.from_pose(found.boxes[:, 0], np.arange(len(found)) * np.pi / 9, np.array([56, 25])))
    descriptor = CellDescriptor(with_greys=False)
    batches = (found[start : start + descriptor.batch] for start in range(0, len(found), descriptor.batch))
    print("described a second:", _rate(len(found), lambda: [len(descriptor.run(view, each)) for each in batches]))

    votes, responses = references.gradient_votes(image), references.gabor_responses(image)
    places = [np.s_[row : row + 64, row : row + 64] for row in range(0, 500, 8)]

    def tests(place: tuple[slice, slice]) -> object:
        window = image[place]
        return (
            references.histogram_distance(window),
            references.texture_deviation(window),
            references.covariance_test(votes[place]),
        )

    print("NumPy, the window tests alone:", _rate(len(places), lambda: [*map(tests, places)]))
    print(
        "NumPy, described:",
        _rate(len(places), lambda: [references.descriptor(image[i], votes[i], responses[i], 40) for i in places]),
    )


def compiling() -> None:
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        for name in ("elmikaty", "zhu"):
            code = f"from tilecar.detector.model_file import load_model; load_model('{name}').rehearse()"
            first, later = (common.measure([sys.executable, "-c", code]).wall_s for _ in range(2))
            print(f"{name} starts in {first:.1f} s the first time, then in {later:.1f} s")
    del os.environ["NUMBA_CACHE_DIR"]


def cascades() -> None:
    stages("elmikaty")
    stages("zhu")


def cost() -> None:
    """Scan the dense km²'s first quarter with one worker."""
    pixels = common.mosaic(common.cells(common.data() / "cars/train"), 10, 10)
    path = common.write(common.workspace() / "dense-quarter.tif", pixels, **common.JPEG)
    for name in ("elmikaty", "zhu"):
        options = "--model", name, "--workers", 1
        start_s = common.start_up(*options).cpu_s
        scan_s = common.scan(path, *options).cpu_s - start_s
        print(f"{name}: {start_s:.1f} core-s to start, then {scan_s / (len(pixels) * 1e-4) ** 2:.1f} for each km²")


def main(*names: str) -> None:
    with native_limits(64 << 20):
        for part in (cost, speed, compiling, printed_tests, cascades):
            if part.__name__ in names or not names:
                part()


if __name__ == "__main__":
    main(*sys.argv[1:])
