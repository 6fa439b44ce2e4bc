"""F1 through `scan` and `evaluate`: python -m benchmarks.accuracy [MODEL [SET...]]"""

import logging
import sys

import tilecar
from benchmarks.common import data, workspace


def main(model: str = "default", *sets: str) -> None:
    logging.disable(logging.WARNING)
    print("| set | F1 | precision | recall | AP | count error |\n|---|---|---|---|---|---|")
    for name in sets or ("valid", "munich", "minsk"):
        output = workspace() / f"accuracy-{abs(hash(model))}.gpkg"
        tilecar.scan(data() / "cars" / name / "images", output, model=model, overwrite=True)
        row = "| {f1:.3f} | {precision:.3f} | {recall:.3f} | {ap:.3f} | {count_error:+.1%} |"
        print(f"| {name}", row.format(**tilecar.evaluate(output, data() / "cars" / name / "labels.gpkg")), flush=True)
        output.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
