"""The work of one chunk: read its blocks, detect, and return a small array. The same on threads and clusters."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import shapely

from tilecar.core import boxes
from tilecar.core.grid import GeoBox, Grid, apply
from tilecar.core.image import MASK_CELL_PX, Image
from tilecar.core.polygons import polygons_of
from tilecar.detector.model import DOUBTFUL_SCORE, MARGIN_PX, Model
from tilecar.imagery.prepare import Imagery
from tilecar.imagery.read.mosaic import Mosaic
from tilecar.imagery.read.reading import Reading
from tilecar.pipeline.plan import Chunk, Plan
from tilecar.pipeline.record import RECORD, records_of


@dataclass
class Outcome:
    """What a chunk came to."""

    detections: np.ndarray = field(default_factory=lambda: np.empty(0, RECORD))
    nodata: list[shapely.Polygon] = field(default_factory=list)
    failed: list[tuple[str, shapely.Geometry]] = field(default_factory=list)
    """Ground that could not be scanned, by reason. The ground is empty if only a halo lacked a file."""
    crashed: bool = False
    """Whether the fault lay in the work, not in a file."""


@dataclass(frozen=True, repr=False, eq=False)
class Job:
    """All that the chunks of a scan share. It crosses the network once for each worker."""

    grid: Grid
    mosaic: Mosaic
    model: Model
    lowest_score: float
    cache_bytes: int
    """What GDAL's cache needs for each thread."""

    @classmethod
    def of(cls, imagery: Imagery, model: Model, plan: Plan, min_score: float = DOUBTFUL_SCORE) -> "Job":
        """Put a job together, without the parts of the model that only training needs."""
        lean, lowest_score = replace(model, notes={}, memory={}), min(DOUBTFUL_SCORE, min_score)
        return cls(imagery.grid(model.halo_px), imagery.mosaic, lean, lowest_score, plan.cache_bytes)

    def run(self, chunk: Chunk, core: AbstractContextManager[object] | None = None) -> Outcome:
        """Scan a chunk. Unreadable pixels become failed ground. Any other error is a fault, and is raised.

        `core` is held while a block is searched, and not while it is read.
        """
        outcome, found = Outcome(), [np.empty(0, RECORD)]
        for block in chunk:
            geobox = self.grid.geobox(self.grid.bounds(block))
            reading = self.mosaic.read(geobox)
            with core or nullcontext():
                found.append(self._detect(geobox, reading))
            if reading.failures or not reading.image.mask.all():
                self._mark_unseen(geobox, reading, outcome)
        outcome.detections = np.concatenate(found)
        return outcome

    def give_up(self, chunk: Chunk, why: str) -> Outcome:
        """Return the outcome of a chunk that cannot be scanned."""
        ground = shapely.union_all([shapely.box(*self.grid.bounds(block)) for block in chunk])
        names = ", ".join(self.mosaic.assets[number].name for number in self.mosaic.under(ground)[:3])
        return Outcome(failed=[(f"A chunk of {names} {why}.", ground)], crashed=True)

    def _mark_unseen(self, geobox: GeoBox, reading: Reading, outcome: Outcome) -> None:
        """Add a block's ground that shows nothing to `outcome`: as failed if a file lost it, or else as nodata."""
        cell, footprints = shapely.box(*geobox.bounds), self.mosaic.footprints
        sound = {number: footprints[number] for number in self.mosaic.under(geobox.outline)}
        for number, _, ground in reading.failures:
            sound[number] = sound.get(number, shapely.Polygon()) - ground
        read = shapely.union_all(list(sound.values()))
        blank = _unseen(geobox, reading.image, read)
        outcome.nodata += list(polygons_of(shapely.intersection(blank, cell)))
        for number, why, ground in reading.failures:
            outcome.failed.append((why, (ground & footprints[number] & cell) - (read - blank)))

    def _detect(self, geobox: GeoBox, reading: Reading) -> np.ndarray:
        """Return the records of the cars in a block, and of those just past its edge."""
        found = self.model.detect(reading.image, self.lowest_score)
        on_map = boxes.transformed(found.boxes, geobox.transform)
        margin = MARGIN_PX * np.abs([geobox.transform.a, geobox.transform.e])
        mine = ((on_map[:, 0] >= geobox.bounds[:2] - margin) & (on_map[:, 0] <= geobox.bounds[2:] + margin)).all(1)
        records = records_of(found[mine], on_map[mine], geobox.to_ground)
        if reading.claims:
            point, number = self.mosaic.holding(on_map[mine, 0])
            shows = np.flatnonzero(~reading.outranked(found.boxes[mine, 0][point], number))
            shown, first = np.unique(point[shows], return_index=True)
            records["skipped_files"][shown] = shows[first] - np.searchsorted(point, shown)
        return records


def _unseen(geobox: GeoBox, image: Image, read: shapely.Geometry) -> shapely.Geometry:
    """Return the part of the files' ground that shows nothing, less the slivers where cells miss their edges."""
    # Not rasterio's `shapes`, which changes the warning filters and so, on threads, can silence ours.
    # The contours run through the corners of cells, of which these are the ones with blank on all four sides.
    blank = np.pad(~image.mask, 1, constant_values=True)
    inner = blank[1:, 1:] & blank[1:, :-1] & blank[:-1, 1:] & blank[:-1, :-1]
    core = shapely.transform(_outline(inner), lambda xy: apply(geobox.transform, xy * MASK_CELL_PX))
    core = shapely.make_valid(core, method="structure", keep_collapsed=False) & read
    cell = MASK_CELL_PX * max(abs(geobox.transform.a), abs(geobox.transform.e))
    return (
        shapely.MultiPolygon(list(polygons_of(core))).buffer(-cell / 4).buffer(1.25 * cell, join_style="mitre") & read
    )


def _outline(mask: np.ndarray) -> shapely.Geometry:
    """Return the ground between the true points of a lattice. A hole may share an edge with its shell."""
    contours, tree = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings: dict[int, list[np.ndarray]] = {}
    for number, contour in enumerate(contours):
        if len(contour) > 2:
            shell = tree[0, number, 3]
            rings.setdefault(number if shell < 0 else shell, []).append(contour[:, 0])  # a shell precedes its holes
    polygons = [shapely.Polygon(shell, holes) for shell, *holes in rings.values()]
    return shapely.make_valid(shapely.MultiPolygon(polygons), method="structure", keep_collapsed=False)
