"""`evaluate`: how well a scan agrees with labels."""

import logging
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.quiet import no_new_filters
from tilecar.files import styles
from tilecar.files.geopackage import Layer, write_geopackage
from tilecar.files.labels import Labels, read_labels
from tilecar.files.metadata import EvaluationMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Cars, Centres, open_scan
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.source import name_of
from tilecar.study.accuracy.matching import EDGE_M, Curve, Matching, match, tally
from tilecar.study.accuracy.training_ground import find_marks, marks_of_scan
from tilecar.study.scanned_imagery import local_files

log = logging.getLogger(__name__)


@no_new_filters()
def evaluate(
    cars: Cars,
    labels: FilePath,
    output: FilePath | None = None,
    *,
    plot: FilePath | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Score a scan against labels.

    Args:
        cars: The file that `scan` wrote, with any edits, or the frame that it returned, or some of its rows.
        labels: A file with the layers `cars` and `areas`.
        output: A GeoPackage for the hits, misses and false alarms.
        plot: Where to draw the precision-recall curve: a PNG, SVG or PDF file.
        overwrite: Whether those two may replace earlier ones.

    Returns:
        `precision`, `recall`, `f1` and `count_error` (detected over labelled, less 1) of the `cars` layer as
        it stands; `ap`, with `doubtful` included; the numbers of `hits`, `misses` and `false_alarms`; and
        `trained_share`, the share of the labelled areas that the model was trained or tuned on.
    """
    kind = EvaluationMetadata.kind
    target = Output(output, [".gpkg"], overwrite=overwrite, kind=kind, inputs=[cars, labels]) if output else None
    chart = Output(plot, (".png", ".svg", ".pdf"), overwrite=overwrite, inputs=[cars, labels]) if plot else None
    scan = open_scan(cars)
    if chart and chart.path.exists():
        chart.protect(local_files(scan), "imagery of the scan")
    truth = read_labels(labels, wkt := scan.metric_wkt)
    _check_ground(shapely.union_all(truth.areas), scan.ground("scanned", wkt), scan.name, name_of(labels))

    sure, doubtful = scan.centres("cars", wkt), scan.centres("doubtful", wkt)
    counted = match(sure.xy, sure.score, truth)
    ranked = match(np.vstack([sure.xy, doubtful.xy]), np.hstack([sure.score, doubtful.score]), truth)
    hits, found, labelled = int(counted.hits.sum()), int(counted.counts.sum()), int(counted.car_counts.sum())
    if not labelled:
        raise VectorError(
            f"{labels} has no car more than {EDGE_M} m inside its checked areas, so there is nothing to score "
            "against. Label or check some ground with cars on it."
        )
    curve = Curve.of(ranked.score[ranked.counts], ranked.hits[ranked.counts], labelled)
    figures = tally(hits, found, labelled) | {
        "ap": curve.average_precision,
        "trained_share": float(np.mean([bool(mark) for mark in find_marks(marks_of_scan(scan.metadata), truth, wkt)])),
    }
    if figures["trained_share"]:
        log.warning(
            "The model was trained or tuned on %.0f%% of these labelled areas, so the figures flatter it. "
            "Draw a fresh sample for fair ones.",
            100 * figures["trained_share"],
        )
    if target:
        layer = Layer("matches", _matches(sure, counted, truth, wkt).to_crs(scan.crs_wkt), "Point", styles.matches())
        metadata = EvaluationMetadata(figures=figures, **scan.metadata.inherited)
        target.write(lambda path: write_geopackage(path, [layer], metadata))
    if chart:
        chart.write(lambda path: _draw(path, curve, figures))
    return figures


def _matches(found: Centres, matching: Matching, truth: Labels, wkt: str) -> gpd.GeoDataFrame:
    missed = shapely.centroid(truth.cars[np.setdiff1d(np.flatnonzero(matching.car_counts), matching.car)])
    columns = {
        "outcome": [
            *np.where(matching.hits, "hit", "false alarm")[matching.counts].tolist(),
            *["miss"] * len(missed),
        ],
        "score": [*found.score[matching.counts], *[np.nan] * len(missed)],
    }
    return gpd.GeoDataFrame(columns, geometry=[*shapely.points(found.xy[matching.counts]), *missed], crs=wkt)


def _check_ground(labelled: shapely.Geometry, scanned: np.ndarray, cars: str, labels: str) -> None:
    near = scanned[shapely.STRtree(scanned).query(labelled, "intersects")]
    share = shapely.intersection(labelled, shapely.union_all(near)).area / labelled.area
    if not share:
        raise VectorError(
            f"None of the checked areas of {labels} lies on ground that {cars} scanned. "
            "Check that the two belong together, and that the labels' CRS is right."
        )
    if share < 0.95:
        log.warning("%.0f%% of the labelled ground was not scanned. Cars there count as misses.", 100 - 100 * share)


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
