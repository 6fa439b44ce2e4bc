"""`report`: puts a result's content and pictures on one page."""

import base64
import hashlib
import logging
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path, PurePath

import jinja2
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import SettingError, SourceError
from tilecar.core.quiet import no_new_filters
from tilecar.core.version import __version__
from tilecar.files.output import Output
from tilecar.files.scan import Cars
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.source import name_of
from tilecar.imagery.options import Source
from tilecar.pages.report import coverage, wording
from tilecar.pages.report.content import Content, Dots, Key, Shapes
from tilecar.pages.report.packing import Plane, pack
from tilecar.pages.report.pictures import SURE, Pictures, take_pictures
from tilecar.pages.report.results import content_of, file_behind
from tilecar.study.parking.result import Study

log = logging.getLogger(__name__)

_MOST_BYTES, _MOST_PACKED, _MOST_TILE_BYTES = 13_000_000, 9_000_000, 6_000_000
"""For the layers and tiles together, and for each. The rest of the page leaves it under 15 MB."""
_ROWS_SHOWN = 300
_SCORE_BINS = 20
_STATIC = files(__package__) / "static"


@no_new_filters()
def report(
    cars: Cars | Study,
    output: FilePath,
    *,
    title: str | None = None,
    credit: str | Sequence[str] = (),
    imagery: bool = True,
    source: Source | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one page about a scan, a count, a comparison or a parking study. It needs no network.

    Args:
        cars: The result's file, or what the function that wrote it returned. A scan's frame needs no file.
        output: The `.html` file to write.
        title: The page's heading, in place of the kind of result and its file's name.
        credit: Whom to credit besides those that the scan records, such as the owners of the imagery and the streets.
        imagery: Whether the page may hold a reduced copy of the imagery, and close-ups of some cars.
        source: The imagery, if it has moved since the scan.
        overwrite: Whether `output` may be replaced.

    Returns:
        Where the page was written.
    """
    if source is not None and not imagery:
        raise SettingError("Give either --source or --no-imagery, not both.")
    result = file_behind(cars)
    target = Output(output, (".html", ".htm"), overwrite=overwrite, inputs=[result])
    name = "" if isinstance(result, pd.DataFrame | pd.Series) else name_of(result)
    content = content_of(result)
    west, south, east, north = shapely.total_bounds(content.ground)
    plane = Plane(west, north)
    packed, pictures = pack(content, plane, _MOST_PACKED), Pictures()
    if imagery:
        try:
            room = min(_MOST_TILE_BYTES, _MOST_BYTES - len(packed))
            pictures = take_pictures(content, plane, source, name or "the scan", room)
        except SourceError as error:
            if source is not None:
                raise
            log.warning("The report has no imagery. %s", error)
    if not all(flight.scanned.date for flight in content.flights):
        log.info("The report cannot say when the imagery was taken. To record that, scan with --date.")
    page = _render(
        content,
        title=title or content.title,
        file="" if title else PurePath(name).name,
        more_credits=[credit] if isinstance(credit, str) else list(credit),
        pictures=pictures,
        packed=packed,
        size_m=[east - west, north - south],
    )
    return target.write(lambda path: path.write_text(page, "utf-8", "replace", newline="\n"))


def _render(content: Content, **values: object) -> str:
    scripts = [
        files("tilecar.pages") / "viewport.js",
        *(_STATIC / f"{name}.js" for name in ("layers", "map", "report")),
    ]
    script = "\n".join(each.read_text("utf-8") for each in scripts)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((_STATIC / "report.html").read_text("utf-8")).render(
        **values,
        content=content,
        legends=[(layer, _keys_in_use(layer)) for layer in content.layers],
        scores=_scores(content),
        statuses={"scanned": "Scanned"} | {status: key.label for status, key in coverage.KEYS.items()},
        rows_shown=_ROWS_SHOWN,
        sure=SURE,
        version=__version__,
        wording=wording,
        style=(_STATIC / "report.css").read_text("utf-8"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _keys_in_use(layer: Dots | Shapes) -> list[Key]:
    if isinstance(layer, Dots):
        return [key for key, xy in layer.groups.items() if len(xy)]
    return [layer.keys[number] for number in np.unique(layer.key_of)]


def _scores(content: Content) -> list[list[int]]:
    """Return how many cars and how many doubtful detections have each score."""
    if content.cars is None or content.doubtful is None:
        return []
    counts = np.array([np.histogram(each.score, _SCORE_BINS, (0, 1))[0] for each in (content.cars, content.doubtful)])
    return counts.T.tolist() if counts.any() else []
