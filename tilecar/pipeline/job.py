"""The work of one chunk: read its blocks, detect, and return a small array. The same on threads and clusters."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import shapely

from tilecar.core import boxes
from tilecar.core.grid import Block, Frame, Grid, apply
from tilecar.core.picture import CELL_PX, Picture
from tilecar.detector.model import MARGIN_PX, Model
from tilecar.imagery.mosaic import Mosaic
from tilecar.imagery.reading import Reading
from tilecar.results.polygons import polygons_of

DETECTION = np.dtype(
    [
        ("box", "<f8", (3, 2)),
        ("score", "<f4"),
        ("length_m", "<f4"),
        ("width_m", "<f4"),
        ("azimuth_deg", "<f4"),
        ("skipped_files", "<u2"),  # that hold its centre and take precedence, but have only a collar there
    ]
)
"""One car, with its box in map coordinates."""

Chunk = tuple[Block, ...]


@dataclass
class Outcome:
    """What a chunk came to."""

    detections: np.ndarray = field(default_factory=lambda: np.empty(0, DETECTION))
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

    def run(self, chunk: Chunk) -> Outcome:
        """Scan a chunk. Unreadable pixels become failed ground. Any other error is a fault, and is raised."""
        outcome, found = Outcome(), [np.empty(0, DETECTION)]
        for block in chunk:
            frame = self.grid.frame(self.grid.bounds(block))
            reading = self.mosaic.read(frame)
            found.append(self._detect(frame, reading))
            if reading.failures or not reading.picture.seen.all():
                self._mark_unseen(frame, reading, outcome)
        outcome.detections = np.concatenate(found)
        return outcome

    def give_up(self, chunk: Chunk, why: str) -> Outcome:
        """Return the outcome of a chunk that cannot be scanned."""
        ground = shapely.union_all([shapely.box(*self.grid.bounds(block)) for block in chunk])
        names = ", ".join(self.mosaic.tiles[number].name for number in self.mosaic.under(ground)[:3])
        return Outcome(failed=[(f"A chunk of {names} {why}.", ground)], crashed=True)

    def _mark_unseen(self, frame: Frame, reading: Reading, outcome: Outcome) -> None:
        """Add a block's ground that shows nothing to `outcome`: as failed if a file lost it, or else as nodata."""
        cell, footprints = shapely.box(*frame.bounds), self.mosaic.footprints
        sound = {number: footprints[number] for number in self.mosaic.under(frame.outline)}
        for number, _, ground in reading.failures:
            sound[number] = sound.get(number, shapely.Polygon()) - ground
        read = shapely.union_all(list(sound.values()))
        blank = _unseen(frame, reading.picture, read)
        outcome.nodata += list(polygons_of(shapely.intersection(blank, cell)))
        for number, why, ground in reading.failures:
            outcome.failed.append((why, (ground & footprints[number] & cell) - (read - blank)))

    def _detect(self, frame: Frame, reading: Reading) -> np.ndarray:
        found = self.model.detect(reading.picture, self.lowest_score)
        placed = boxes.transformed(found.boxes, frame.to_map)
        margin = MARGIN_PX * np.abs([frame.to_map.a, frame.to_map.e])
        mine = ((placed[:, 0] >= frame.bounds[:2] - margin) & (placed[:, 0] <= frame.bounds[2:] + margin)).all(1)
        detections = np.zeros(mine.sum(), DETECTION)
        detections["box"], detections["score"] = placed[mine], found.score[mine]
        on_ground = placed[mine] @ frame.to_ground.T
        detections["length_m"], detections["width_m"] = boxes.sizes(on_ground).T
        detections["azimuth_deg"] = 90 - np.degrees(boxes.angles(on_ground))
        if reading.claims:
            point, number = self.mosaic.holding(placed[mine, 0])
            shows = np.flatnonzero(~reading.outranked(found.boxes[mine, 0][point], number))
            shown, first = np.unique(point[shows], return_index=True)
            detections["skipped_files"][shown] = shows[first] - np.searchsorted(point, shown)
        return detections


def _unseen(frame: Frame, picture: Picture, read: shapely.Geometry) -> shapely.Geometry:
    """Return the part of the files' ground that shows nothing, less the slivers where cells miss their edges."""
    # Not rasterio's `shapes`, which changes the warning filters and so, on threads, can silence ours.
    # The contours run through the corners of cells, of which these are the ones with blank on all four sides.
    blank = np.pad(~picture.seen, 1, constant_values=True)
    inner = blank[1:, 1:] & blank[1:, :-1] & blank[:-1, 1:] & blank[:-1, :-1]
    core = shapely.transform(_outline(inner), lambda xy: apply(frame.to_map, xy * CELL_PX))
    core = shapely.make_valid(core, method="structure", keep_collapsed=False) & read
    cell = CELL_PX * max(abs(frame.to_map.a), abs(frame.to_map.e))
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
