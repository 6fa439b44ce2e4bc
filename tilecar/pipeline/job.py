"""The work of one chunk: read its blocks, detect, and return a small array. The same on threads and clusters."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import shapely

from tilecar.core import boxes
from tilecar.core.errors import TilecarError
from tilecar.core.grid import Block, Frame, Grid, apply
from tilecar.core.picture import CELL_PX, Picture
from tilecar.core.urls import redact
from tilecar.detector.model import MARGIN_PX, Model
from tilecar.imagery.mosaic import Mosaic
from tilecar.results.polygons import polygons_of

DETECTION = np.dtype(
    [
        ("box", "<f8", (3, 2)),
        ("score", "<f4"),
        ("length_m", "<f4"),
        ("width_m", "<f4"),
        ("azimuth_deg", "<f4"),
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
        """Scan a chunk. If it fails twice, the outcome says so."""
        for _ in range(2):
            try:
                return self._scan(chunk)
            except TilecarError:
                raise
            except Exception as error:
                why = redact(" ".join(f"{type(error).__name__}: {error}".split()))
        return self.give_up(chunk, f"failed with {why}")

    def give_up(self, chunk: Chunk, why: str) -> Outcome:
        """Return the outcome of a chunk that cannot be scanned."""
        ground = shapely.union_all([shapely.box(*self.grid.bounds(block)) for block in chunk])
        names = ", ".join(self.mosaic.tiles[number].name for number in self.mosaic.under(ground)[:3])
        return Outcome(failed=[(f"A chunk of {names} {why}.", ground)], crashed=True)

    def _scan(self, chunk: Chunk) -> Outcome:
        outcome, found = Outcome(), [np.empty(0, DETECTION)]
        for block in chunk:
            frame = self.grid.frame(self.grid.bounds(block))
            picture, failures = self.mosaic.read(frame)
            found.append(self._detect(frame, picture))
            if picture.seen.all() and not failures:
                continue
            cell, footprints = shapely.box(*frame.bounds), self.mosaic.footprints
            read = shapely.union_all(footprints[[n for n in self.mosaic.under(frame.outline) if n not in failures]])
            blank = _unseen(frame, picture, read)
            outcome.nodata += list(polygons_of(shapely.intersection(blank, cell)))
            for number, why in failures.items():
                lost = shapely.intersection(footprints[number], cell) - (read - blank)
                outcome.failed.append((why, lost))
        outcome.detections = np.concatenate(found)
        return outcome

    def _detect(self, frame: Frame, picture: Picture) -> np.ndarray:
        found = self.model.detect(picture, self.lowest_score)
        placed = boxes.transformed(found.boxes, frame.to_map)
        margin = MARGIN_PX * np.abs([frame.to_map.a, frame.to_map.e])
        mine = ((placed[:, 0] >= frame.bounds[:2] - margin) & (placed[:, 0] <= frame.bounds[2:] + margin)).all(1)
        detections = np.empty(mine.sum(), DETECTION)
        detections["box"], detections["score"] = placed[mine], found.score[mine]
        on_ground = placed[mine] @ frame.to_ground.T
        detections["length_m"], detections["width_m"] = boxes.sizes(on_ground).T
        detections["azimuth_deg"] = 90 - np.degrees(boxes.angles(on_ground))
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
