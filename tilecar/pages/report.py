"""`report`: one HTML page about a scan, which needs no network."""

import base64
import logging
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np
import shapely

from tilecar.core.crs import crs_name, transformer
from tilecar.core.errors import SourceError
from tilecar.core.quiet import no_new_filters
from tilecar.files.output import Output
from tilecar.files.scan import STATUSES, Cars, Centres, Scan, open_scan
from tilecar.files.vectors.read import FilePath
from tilecar.imagery.options import Source
from tilecar.imagery.prepare import Imagery
from tilecar.pages import figures
from tilecar.study.observed import VISIBLE
from tilecar.study.scanned_imagery import imagery_of

log = logging.getLogger(__name__)

_CHIPS, _LISTED = 24, 50
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 58em; margin: 2em auto; padding: 0 1em }
h1, td, li { overflow-wrap: anywhere } h2 { margin-top: 1.8em } img { max-width: 100% }
table { border-collapse: collapse }
td, th { text-align: left; padding: .2em 1.5em .2em 0; border-bottom: 1px solid #ddd }
th { white-space: nowrap; font-weight: 600 }
.totals, .gallery { display: flex; flex-wrap: wrap; gap: .5em } .totals { gap: 1em 3em }
.totals b { display: block; font-size: 2em; line-height: 1.2 }
.alert { background: #fde8e8; border-left: 4px solid #c00; padding: .6em 1em }
figure { margin: 0; font-size: .8em; text-align: center } figure img { display: block; width: 108px }
"""


@no_new_filters()
def report(cars: Cars, output: FilePath, *, source: Source | None = None, overwrite: bool = False) -> Path:
    """Write a page with a scan's totals, density, coverage, scores and, if the imagery is at hand, sample cars.

    Args:
        cars: The file that `scan` wrote, with any edits, or the frame that it returned, or some of its rows.
        output: The `.html` file to write.
        source: The imagery, if it has moved since the scan.
        overwrite: Whether `output` may be replaced.

    Returns:
        Where the page was written.
    """
    target = Output(output, (".html", ".htm"), overwrite=overwrite, inputs=[cars])
    scan = open_scan(cars)
    sure, doubtful = (scan.centres(layer, scan.metric_wkt) for layer in ("cars", "doubtful"))
    km2 = {name: shapely.area(scan.ground(name, scan.metric_wkt)).sum() / 1e6 for name in STATUSES}
    failures = list(dict.fromkeys(scan.coverage.reason[scan.coverage.status == "failed"]))
    totals = {
        "cars": f"{len(sure.xy):,}",
        "km² scanned": f"{km2['scanned']:,.4g}",
        "cars per hectare": f"{len(sure.xy) / km2['scanned'] / 100:,.1f}",
        "doubtful, not counted": f"{len(doubtful.xy):,}",
    }
    metadata = scan.metadata
    details = {
        "Imagery": ", ".join(Path(each).name for each in metadata.sources[:5]),
        "CRS": crs_name(scan.crs_wkt),
        "Model": f"{metadata.recipe} ({metadata.model})",
        "Lowest score of a car": metadata.settings.min_score,
        "tilecar": metadata.version,
    }
    title = escape(f"Cars in {Path(scan.name).name}")
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f'<div class="totals">{"".join(f"<div><b>{value}</b>{name}</div>" for name, value in totals.items())}</div>',
        f"<p>These are {VISIBLE}. Cars under roofs and dense trees are not seen.</p>",
        '<p class="alert">Some ground could not be read, so its cars are missing. See Coverage.</p>' * bool(failures),
        "<h2>Density</h2>" + _image(figures.density_map(scan, sure.xy), "png", "Map of cars per hectare"),
        "<h2>Coverage</h2>"
        + _table((name, f"{area:,.4g} km² ({area / sum(km2.values()):.1%})") for name, area in km2.items()),
        f"<h3>Failures: {len(failures):,}</h3>" * bool(failures),
        f"<ul>{''.join(f'<li>{escape(str(why))}</li>' for why in failures[:_LISTED])}</ul>" * bool(failures),
        "<p>The coverage layer lists the rest.</p>" * (len(failures) > _LISTED),
        "<h2>Scores</h2>" + _image(figures.score_histogram(sure.score, doubtful.score), "png", "Histogram of scores"),
        _galleries(scan, sure, doubtful, source),
        "<h2>How it was made</h2>" + _table(details.items()),
    ]
    return target.write(lambda path: path.write_text("\n".join(filter(None, parts)), "utf-8", "replace"))


def _table(rows: Iterable[tuple[str, object]]) -> str:
    cells = (f"<tr><th>{escape(name)}</th><td>{escape(str(value))}</td></tr>" for name, value in rows)
    return f"<table>{''.join(cells)}</table>"


def _image(data: bytes, kind: str, description: str) -> str:
    return f'<img alt="{description}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'


def _galleries(scan: Scan, sure: Centres, doubtful: Centres, source: Source | None) -> str:
    try:
        with imagery_of(scan, source) as imagery:
            return _gallery("Sure cars", sure, scan, imagery) + _gallery("Doubtful cars", doubtful, scan, imagery)
    except SourceError as error:
        if source is not None:
            raise
        log.warning("The report has no galleries. %s", error)
        return "<h2>Galleries</h2><p>The imagery was not at hand.</p>"


def _gallery(heading: str, spots: Centres, scan: Scan, imagery: Imagery) -> str:
    picks = np.random.default_rng(0).choice(len(spots.xy), min(_CHIPS, len(spots.xy)), replace=False)
    if not len(picks):
        return ""
    chips = []
    for pick in picks[np.argsort(-spots.score[picks])]:
        jpeg = figures.chip(imagery, *transformer(scan.metric_wkt, imagery.catalog.crs_wkt).transform(*spots.xy[pick]))
        chips.append(f"<figure>{_image(jpeg, 'jpeg', 'A detection')}{spots.score[pick]:.2f}</figure>")
    caption = f"A random {len(chips)}, each in the middle of its picture, with its score."
    return f'<h2>{heading}</h2><p>{caption}</p><div class="gallery">{"".join(chips)}</div>'
