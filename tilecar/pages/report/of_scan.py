"""The content of a scan's report."""

import numpy as np

from tilecar.files.scan import Scan
from tilecar.pages.report import legends, wording
from tilecar.pages.report.content import Content, Dots, Figure, Flight, Key
from tilecar.pages.report.coverage import Coverage
from tilecar.pages.report.figures import UNCORRECTED


def of_scan(scan: Scan) -> Content:
    """Describe a scan as it now stands."""
    wkt = scan.metric_wkt
    cars, doubtful = (scan.centres(layer, wkt) for layer in ("cars", "doubtful"))
    coverage = Coverage.of(scan.coverage, wkt, scan.name)
    count, km2 = len(cars.xy), coverage.km2["scanned"]
    figures = [Figure(wording.km2(km2), "km² scanned"), Figure(wording.tenths(count / km2 / 100), "cars per hectare")]
    if scan.has_doubtful:
        figures.append(Figure(wording.whole(len(doubtful.xy)), "doubtful, not counted"))
    return Content(
        title="Cars seen from the air",
        answer=Figure(wording.whole(count), "cars"),
        basis=UNCORRECTED,
        figures=figures,
        flights=[Flight(scan.metadata)],
        metric_wkt=wkt,
        ground=np.concatenate([coverage.polygons["scanned"], coverage.polygons["failed"]]),
        layers=[coverage.layer, Dots("Cars", {Key("Car", legends.CAR): cars.xy})],
        coverage=coverage.km2,
        failures=coverage.failures,
        cars=cars,
        doubtful=doubtful,
    )
