"""F1 through `scan` and `evaluate`: python -m benchmarks.accuracy [MODEL [SET...]]"""

import logging
import sys
from pathlib import Path

import tilecar
from benchmarks.common import data, workspace

LABELS = Path(__file__).parent.parent / "labels"


def labelled_set(name: str) -> tuple[Path, Path]:
    """Return the imagery and the labels of a test set, or of a held-out place."""
    if name == "sydney":
        return data() / "imagery/sydney", LABELS / "test/sydney.gpkg"
    if (data() / "open" / name).exists():
        return data() / "open" / name, LABELS / f"train/{name}.gpkg"
    return data() / "cars" / name / "images", data() / "cars" / name / "labels.gpkg"


def main(model: str = "default", *sets: str) -> None:
    logging.disable(logging.WARNING)
    print("| set | F1 | precision | recall | AP | count error |\n|---|---|---|---|---|---|")
    for name in sets or ("valid", "munich", "minsk", "sydney"):
        source, labels = labelled_set(name)
        output = workspace() / f"accuracy-{abs(hash(model))}.gpkg"
        tilecar.scan(source, output, model=model, overwrite=True)
        row = "| {f1:.3f} | {precision:.3f} | {recall:.3f} | {ap:.3f} | {count_error:+.1%} |"
        print(f"| {name}", row.format(**tilecar.evaluate(output, labels)), flush=True)
        output.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
