"""Every command and its function, on the demo town and on a real survey that no speed was tuned to.

python -m benchmarks.commands [every] [start] [compare]
"""

import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

import tilecar
from benchmarks import common, counts
from tilecar.synthetic.town import draw_town


def start() -> None:
    """Time small scans from the command's start to its end. The best of five."""
    town = draw_town()
    for name, pixels in {"50 m square": town.pixels[:500, :500], "the demo town": town.pixels}.items():
        source = common.write(common.workspace() / "small.tif", pixels, tiled=True)
        cost = min((common.scan(source) for _ in range(5)), key=lambda cost: cost.wall_s)
        print(f"scan of {name}: {cost.wall_s:.2f} s, {cost.cpu_s:.2f} core-s")


def compare() -> None:
    """Compare two flights of a million cars in 10,000 zones."""
    with tempfile.TemporaryDirectory(dir=common.workspace()) as name:
        flights = [counts.flight(Path(name, f"{seed}.gpkg"), seed) for seed in (1, 2)]
        zones, _ = counts.write_zones(Path(name))
        cost = common.measure([*common.TILECAR, "compare", *flights, "--zones", zones, "-o", Path(name, "change.gpkg")])
    print(f"compare: {cost.wall_s:.1f} s, {cost.cpu_s:.1f} core-s, {cost.peak_mb:.0f} MB")


def every() -> None:
    logging.disable(logging.WARNING)
    shutil.rmtree(folder := common.workspace() / "commands", ignore_errors=True)
    tilecar.demo(folder)
    inputs = {
        "small": (folder / "town.tif", folder / "labels.gpkg"),
        "large": (common.data() / "cars/train/images", common.data() / "cars/train/labels.gpkg"),
    }
    times: dict[str, list[str]] = {}
    for size, (source, labels) in inputs.items():
        cars = folder / f"{size}.gpkg"
        calls = {
            "inspect": ([source], {}),
            "scan": ([source], {"output": cars}),
            "evaluate": ([cars, labels], {}),
            "sample": ([cars], {"output": folder / "sample.gpkg"}),
            "count": ([cars], {"grid": 50, "output": folder / "counts.gpkg"}),
            "compare": ([cars, cars], {"grid": 50, "output": folder / "change.gpkg"}),
            "report": ([cars], {"output": folder / "report.html"}),
        }
        for name, (arguments, options) in calls.items():
            function, replace = getattr(tilecar, name), {"overwrite": True} if "output" in options else {}
            words = [*(f"--{key}={value}" for key, value in options.items()), *(f"--{key}" for key in replace)]
            cost, started = common.measure([*common.TILECAR, name, *arguments, *words]), time.perf_counter()
            function(*arguments, **options, **replace)
            times.setdefault(name, []).extend(f"{each:.1f}" for each in (cost.wall_s, time.perf_counter() - started))
    print("| | small: command | function | large: command | function |\n|---|---|---|---|---|")
    for name, row in times.items():
        print(f"| `{name}` | {' | '.join(row)} |")
    print(f"--help: {min(common.measure([*common.TILECAR, '--help']).wall_s for _ in range(3)):.2f} s")
    for model in ("elmikaty", "zhu"):
        seconds = [common.scan(path, "--model", model).wall_s for path in (inputs["small"][0], common.dense_km2())]
        print("--model {}: {:.1f} s for the town, {:.0f} s for the dense km²".format(model, *seconds))


if __name__ == "__main__":
    parts = {"every": every, "start": start, "compare": compare}
    for part in sys.argv[1:] or parts:
        parts[part]()
