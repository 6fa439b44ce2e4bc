"""What the page asks for and sends, apart from how it travels."""

import contextlib
import hashlib
import logging
import os
import shlex
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import shapely

from tilecar.core.errors import OutputError, SourceError, TilecarError, VectorError
from tilecar.files import container
from tilecar.files.labels import metadata_of
from tilecar.imagery.options import Source
from tilecar.pages.check.pictures import Pictures
from tilecar.pages.check.plots import Change, Entry, Kind, list_plots, read_plot, save_plot
from tilecar.study.sampling.drawing import Design, scan_of
from tilecar.study.sampling.estimate import LEAST_PLOTS, Estimate
from tilecar.study.sampling.progress import running_total
from tilecar.study.sampling.top_up import add_plots

log = logging.getLogger(__name__)

_MORE_PLOTS = 10


@dataclass(frozen=True)
class Progress:
    """How far the checking has come."""

    plots: int
    checked: int
    estimate: Estimate | None
    """The corrected count of the sampled ground, once enough plots are checked."""


@dataclass(frozen=True)
class Finished:
    """A plot as the user left it: the version that they saw, and for each changed mark its id, kind and place."""

    version: str
    ids: list[str]
    kinds: list[Kind]
    xy: np.ndarray

    @classmethod
    def parse(cls, body: Any) -> "Finished":
        """Read what the page sent. Anything else raises `ValueError`, `TypeError` or `KeyError`."""
        changes = body["changes"]
        xy = np.array([(float(each["x"]), float(each["y"])) for each in changes]).reshape(-1, 2)
        if not np.isfinite(xy).all() or any(each["kind"] not in get_args(Kind) for each in changes):
            raise ValueError(changes)
        return cls(body["version"], [str(each["id"]) for each in changes], [each["kind"] for each in changes], xy)


class Checking:
    """A sample with its imagery. Any thread may call it."""

    def __init__(self, path: Path, source: Source | None) -> None:
        _refuse_unfit(path)
        self._path = path.absolute()
        # Closing a file drops all of a process's locks on it, so SQLite's do not keep our own threads apart.
        self._file = threading.Lock()
        self._sample: dict[str, Any] = {}
        self._changes = 0  # our own, which a file system with coarse times would not show
        if not (plots := list_plots(path)):
            raise VectorError(f"{path} has no plots. Draw a sample with: tilecar sample SCAN -o labels.gpkg")
        self._metadata = metadata_of(path)
        self._design = Design.of(self._metadata)
        self._pictures = self._open_pictures(source, next((each for each in plots if not each.checked), plots[0]))

    def _open_pictures(self, source: Source | None, first: Entry) -> Pictures:
        """Open the imagery that was given, or else that of the scan, or else the bundle."""
        scanned = self._metadata.scanned
        if source is not None:
            return Pictures(self._path, scanned, source)
        named = self._design and self._design.bundle
        bundle = file if named and (file := self._path.resolve().parent / named).is_file() else None
        if not scanned.sources and not bundle:
            raise SourceError(
                f"{self._path} does not say where its imagery is. Give that, or its bundle, with --source."
            )
        if not bundle:
            return Pictures(self._path, scanned, None)
        if scanned.sources:
            with contextlib.suppress(SourceError), contextlib.ExitStack() as opened:
                pictures = opened.enter_context(contextlib.closing(Pictures(self._path, scanned, None)))
                pictures.of(read_plot(self._path, first.id))
                opened.pop_all()
                return pictures
        log.info("The scan's imagery is not at hand, so the plots come from %s.", bundle)
        return Pictures(self._path, scanned, bundle)

    def progress(self) -> Progress:
        """Return the progress, as the file now has it."""
        with self._file:
            plots = list_plots(self._path)
            return Progress(len(plots), sum(each.checked for each in plots), self._estimate(plots)[0])

    def sample(self) -> dict[str, Any]:
        """Return the list of plots and the estimate. `revision` changes whenever the file does."""
        with self._file:
            if (revision := self._revision()) != self._sample.get("revision"):
                plots = list_plots(self._path)
                estimate, remark = self._estimate(plots)
                scan = _typed(scan_of(self._path, self._metadata) or Path("cars.gpkg"))
                self._sample = {
                    "revision": revision,
                    "file": self._path.name,
                    "plots": [asdict(each) for each in plots],
                    "estimate": estimate and asdict(estimate) | {"counted": self._design and self._design.detected},
                    "remark": remark,
                    "more": _MORE_PLOTS,
                    "why_no_more": self._why_no_more(),
                    "next": shlex.join(["tilecar", "count", scan, "--labels", _typed(self._path), "-o", "counts.gpkg"]),
                }
            return self._sample

    def _revision(self) -> str:
        stamps = []
        for file in (self._path, Path(f"{self._path}-wal")):  # QGIS's latest edits are in the second
            with contextlib.suppress(OSError):
                stamps.append(((status := file.stat()).st_mtime_ns, status.st_size))
        return str([self._changes, stamps])

    def _estimate(self, plots: list[Entry]) -> tuple[Estimate | None, str]:
        """Return the corrected count, and what there is to say about it."""
        try:
            estimate = running_total(self._path)
        except TilecarError as error:
            return None, str(error)
        if estimate is not None:
            counted = self._design and self._design.detected
            return estimate, "" if counted is None else f"The scan found {counted:,} on the sampled ground."
        if not self._design:
            return None, "This file does not record its scan. tilecar count --labels gives the corrected count."
        if (needed := LEAST_PLOTS - sum(each.checked for each in plots)) > 0:
            return None, f"It appears after {needed} more {'plots' if needed > 1 else 'plot'}."
        return None, "It needs a few more plots."

    def _why_no_more(self) -> str:
        if self._pictures.is_bundle:
            return "The bundle holds only these plots. Adding more needs the scan and its imagery."
        return "" if scan_of(self._path, self._metadata) else "Adding plots needs the scan, which is not at hand."

    def plot(self, fid: int) -> dict[str, Any]:
        """Return a plot's outline and marks, in metres on its picture."""
        with self._file:
            plot = read_plot(self._path, fid)
        picture = self._pictures.of(plot)
        rings = [picture.to_page(ring) for ring in shapely.get_rings(shapely.get_parts(plot.outline))]
        places = picture.to_page(np.array([mark.point for mark in plot.marks], object)).tolist()
        return {
            "id": fid,
            "version": plot.version,
            "picture": f"plots/{fid}/{hashlib.sha256(plot.outline.wkb).hexdigest()[:16]}.jpg",
            "size": picture.size_m,
            "outline": [ring.tolist() for ring in rings],
            "bounds": [*np.vstack(rings).min(0), *np.vstack(rings).max(0)],
            "marks": [
                {"id": mark.id, "x": x, "y": y, "kind": mark.kind, "inside": mark.is_inside}
                for mark, (x, y) in zip(plot.marks, places, strict=True)
            ],
        }

    def picture(self, fid: int) -> bytes:
        """Return a plot's JPEG."""
        with self._file:
            plot = read_plot(self._path, fid)
        return self._pictures.of(plot).jpeg

    def finish(self, fid: int, finished: Finished) -> bool:
        """Save a plot as checked, unless it has changed since the user saw it. Tell which."""
        with self._file:
            plot = read_plot(self._path, fid)
        points = self._pictures.of(plot).from_page(finished.xy)
        with self._file:
            self._changes += 1
            return save_plot(self._path, fid, finished.version, list(map(Change, finished.ids, points, finished.kinds)))

    def add_plots(self) -> None:
        """Draw some more plots."""
        if why := self._why_no_more():
            raise VectorError(why)
        with self._file:
            self._changes += 1
            add_plots(self._path, _MORE_PLOTS)

    def close(self) -> None:
        """Wait for a save that is under way, and close the imagery."""
        with self._file:
            self._pictures.close()


def _typed(file: Path) -> str:
    """Return a file's name as the user would type it where they started the page."""
    file = file.resolve()
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _refuse_unfit(path: Path) -> None:
    """Say before any work is done that it could not be saved."""
    try:
        is_geopackage = path.suffix.lower() == ".gpkg" and container.is_database(path)
    except OSError as error:
        raise VectorError(
            f"{path} cannot be read: {error.strerror}. Give the file that tilecar sample wrote."
        ) from None
    if not is_geopackage:
        raise VectorError(f"{path} is not a GeoPackage. Give the file that tilecar sample wrote, on a local disk.")
    if not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise OutputError(f"{path} or its folder is read-only, so no plot could be saved. Work on a copy elsewhere.")
