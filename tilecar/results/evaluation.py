"""`evaluate`: how well a scan agrees with labels."""

import logging
from pathlib import Path

import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.ground import metric_crs
from tilecar.results.labels import read_labels
from tilecar.results.matching import EDGE_M, Curve, match
from tilecar.results.output import Output
from tilecar.results.scan_file import read_scan
from tilecar.results.vectors import FilePath, geometries_in

log = logging.getLogger(__name__)


def evaluate(
    cars: FilePath, labels: FilePath, *, plot: FilePath | None = None, overwrite: bool = False
) -> dict[str, float]:
    """Score a scan against labels.

    Args:
        cars: The output of `scan`.
        labels: A file with the layers `cars` and `areas`.
        plot: Where to draw the precision-recall curve: a PNG, SVG or PDF file.
        overwrite: Whether the plot may replace a file.

    Returns:
        `precision`, `recall`, `f1` and `count_error` (detected over labelled, less 1) of the `cars` layer as
        it stands; `ap`, with `doubtful` included; and the numbers of `hits`, `misses` and `false_alarms`.
    """
    picture = (
        Output(plot, (".png", ".svg", ".pdf"), overwrite=overwrite, inputs=[cars, labels]) if plot else None
    )
    scan = read_scan(cars)
    west, south, east, north = scan.coverage.total_bounds
    wkt = metric_crs(scan.coverage.crs.to_wkt(), (west + east) / 2, (south + north) / 2)
    truth = read_labels(labels, wkt)
    scanned = geometries_in(scan.coverage[scan.coverage.status == "scanned"], wkt, cars)
    _check_ground(shapely.union_all(truth.areas), scanned, cars, labels)

    centres = [
        shapely.get_coordinates(shapely.centroid(geometries_in(f, wkt, cars)))
        for f in (scan.cars, scan.doubtful)
    ]
    scores = [scan.cars.score.to_numpy(float), scan.doubtful.score.fillna(0).to_numpy(float)]
    counted, ranked = match(centres[0], scores[0], truth), match(np.vstack(centres), np.hstack(scores), truth)
    hits, found, labelled = int(counted.hits.sum()), int(counted.counts.sum()), int(counted.car_counts.sum())
    if not labelled:
        raise VectorError(
            f"{labels} has no car more than {EDGE_M} m inside its checked areas, so there is nothing to score "
            "against. Label or check some ground with cars on it."
        )
    curve = Curve.of(ranked.score[ranked.counts], ranked.hits[ranked.counts], labelled)
    figures = {
        "precision": hits / found if found else 0.0,
        "recall": hits / labelled,
        "f1": 2 * hits / (found + labelled),
        "ap": curve.average_precision,
        "count_error": found / labelled - 1,
        "hits": hits,
        "misses": labelled - hits,
        "false_alarms": found - hits,
    }
    if picture:
        picture.write(lambda path: _draw(path, curve, figures))
    return figures


def _check_ground(labelled: shapely.Geometry, scanned: np.ndarray, cars: FilePath, labels: FilePath) -> None:
    near = scanned[shapely.STRtree(scanned).query(labelled, "intersects")]
    share = shapely.intersection(labelled, shapely.union_all(near)).area / labelled.area
    if not share:
        raise VectorError(
            f"None of the checked areas of {labels} lies on ground that {cars} scanned. "
            "Check that the two belong together, and that the labels' CRS is right."
        )
    if share < 0.95:
        log.warning(
            "%.0f%% of the labelled ground was not scanned. Cars there count as misses.", 100 - 100 * share
        )


def _draw(path: Path, curve: Curve, figures: dict[str, float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(curve.recall, curve.precision, label=f"any threshold: AP {figures['ap']:.3f}")
    axes.plot(figures["recall"], figures["precision"], "o", label=f"the cars layer: F1 {figures['f1']:.3f}")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.01), aspect="equal")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    figure.savefig(path, dpi=150)
