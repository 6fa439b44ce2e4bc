"""Tiles as one picture: reads any frame of the working grid, with its mask."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np
import shapely
from affine import Affine

from tilecar.core.grid import Frame
from tilecar.core.picture import CELL_PX, Picture
from tilecar.imagery import collars
from tilecar.imagery.footprints import ground_under
from tilecar.imagery.lattice import Lattice, frame_to_crs, intersection, shape_of, within
from tilecar.imagery.piece import Piece, Upright
from tilecar.imagery.reader import Reader
from tilecar.imagery.reading import Claim, Failure, Reading
from tilecar.imagery.stretch import Stretch
from tilecar.imagery.tile import Span, Tile


@dataclass(frozen=True)
class _Member:
    """A tile placed on a lattice."""

    number: int
    upright: Upright
    span: Span


@dataclass(frozen=True)
class _Layer:
    """One lattice's pixels over a window of the frame, already multiplied by `present`."""

    span: Span
    pixels: np.ndarray
    present: np.ndarray
    firm: np.ndarray
    """The part of `present` that is surely not a collar."""


class Mosaic:
    """Tiles in order of precedence, with their footprints in the grid's CRS."""

    def __init__(
        self, tiles: Sequence[Tile], footprints: np.ndarray, stretches: Mapping[str, Stretch], reader: Reader
    ) -> None:
        self.tiles, self.footprints, self.stretches, self.reader = tiles, footprints, stretches, reader
        self._index = shapely.STRtree(footprints)

    def under(self, geometry: shapely.Geometry) -> list[int]:
        """Return the numbers of the tiles that touch `geometry`, in order of precedence."""
        return sorted(self._index.query(geometry, predicate="intersects").tolist())

    def holding(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of a point (n, 2) and a tile that holds it, by point and then in order of precedence."""
        point, number = self._index.query(shapely.points(centres), "intersects")
        order = np.lexsort((number, point))
        return point[order], number[order]

    def sources(self, centres: np.ndarray, skipped: np.ndarray) -> np.ndarray:
        """Return the number of the tile that shows each point, given how many that hold it are to be skipped."""
        point, number = self.holding(centres)
        first, after = (np.searchsorted(point, np.arange(len(centres)), side) for side in ("left", "right"))
        sources, is_held = np.empty(len(centres), int), after > first
        sources[is_held] = number[np.minimum(first + skipped, after - 1)[is_held]]
        # A centre may lie centimetres outside its file.
        sources[~is_held] = self._index.nearest(shapely.points(centres[~is_held]))
        return sources

    def read(self, frame: Frame) -> Reading:
        """Return the picture in a frame, and what is missing from it."""
        # Grown by what interpolation reaches from the coarsest imagery.
        numbers = self.under(frame.outline.buffer(16 * abs(frame.to_map.a), join_style="mitre"))
        footprints = self.footprints[numbers]
        overlapping = len(numbers) > 1 and (
            shapely.area(footprints).sum() - shapely.union_all(footprints).area > 1e-3 * frame.outline.area
        )
        losses: dict[tuple[int, str], list[Span]] = defaultdict(list)
        claims: list[Claim] = []
        whole = ((0, frame.height), (0, frame.width))
        lattices = self._lattices(frame, numbers)
        layers = [
            layer
            for lattice, members in lattices.items()
            for part in _parts(whole, max(lattice.shrink))
            if (layer := self._layer(lattice, members, part, losses, claims if overlapping else None))
        ]
        pixels, seen = _blend(layers, whole) if len(lattices) > 1 else _join(layers, whole)
        sample = cv2.resize(pixels, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_NEAREST)
        seen = seen[: sample.shape[0], : sample.shape[1]]
        failures = [
            Failure(number, why, shapely.union_all(ground_under(self.tiles[number], spans, frame.crs_wkt)))
            for (number, why), spans in losses.items()
        ]
        return Reading(Picture(pixels, seen & ~collars.collar(sample, frame.gsd_m * CELL_PX)), failures, claims)

    def _lattices(self, frame: Frame, numbers: list[int]) -> dict[Lattice, list[_Member]]:
        to_crs = {wkt: frame_to_crs(frame, wkt) for wkt in {self.tiles[n].crs_wkt for n in numbers}}
        lattices: dict[Lattice, list[_Member]] = {}
        for number in numbers:
            upright = Upright(self.tiles[number])
            lattice, (row, col) = Lattice.of(frame, ~upright.transform @ to_crs[upright.tile.crs_wkt])
            span = ((-row, upright.height - row), (-col, upright.width - col))
            lattices.setdefault(lattice, []).append(_Member(number, upright, span))
        return lattices

    def _layer(
        self,
        lattice: Lattice,
        members: list[_Member],
        part: Span,
        losses: dict[tuple[int, str], list[Span]],
        claims: list[Claim] | None,
    ) -> _Layer | None:
        """Read one lattice over a part of the frame, adding to `losses` and, if tiles overlap, to `claims`."""
        spans = np.array([member.span for member in members])
        (top, left), (bottom, right) = spans[..., 0].min(0).tolist(), spans[..., 1].max(0).tolist()
        target = intersection(lattice.target_span(((top, bottom), (left, right))), part)
        if target is None:
            return None
        source = lattice.source_span(target)
        pieces, grades = [], []
        for member in members:
            if (span := intersection(member.span, source)) is None:
                continue
            rows, cols = within(span, member.span)
            stretch = self.stretches.get(member.upright.tile.tones)
            piece = member.upright.read(self.reader, ((rows.start, rows.stop), (cols.start, cols.stop)), stretch)
            for lost, why in piece.losses:
                losses[member.number, why].append(lost)
            pieces.append((span, piece))
            if claims is not None:
                grades.append(collars.grade(piece.pixels, piece.present))
                to_piece = Affine.translation(-span[1][0], -span[0][0]) @ Affine.scale(*lattice.shrink[::-1])
                claims.append(Claim.of(member.number, grades[-1], to_piece @ lattice.from_frame, max(lattice.shrink)))
        if not pieces:
            return None
        pixels, present, firm = _paste(pieces, source, grades)
        cover = _full(shape_of(target)) if present is None or present.all() else lattice.resample(present, target)
        firm = cover if firm is None else lattice.resample(firm, target)
        return _Layer(target, lattice.resample(pixels, target), cover, firm)


def _full(shape: tuple[int, int]) -> np.ndarray:
    return np.broadcast_to(np.uint8(255), shape)


def _parts(whole: Span, count: int) -> Iterator[Span]:
    """Cut a frame into `count` × `count` windows, so that fine imagery is never held whole."""
    rows, cols = (pairwise([stop * i // count for i in range(count + 1)]) for _, stop in whole)
    return product(rows, cols)


def _paste(
    pieces: list[tuple[Span, Piece]], source: Span, grades: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Paste the pieces of one lattice. The first that is not a collar wins each pixel; failing that, the first.

    `grades` are the pieces' `collars.grade`, if they overlap.
    """
    if len(pieces) == 1 and pieces[0][0] == source and not grades:
        return pieces[0][1].pixels, pieces[0][1].present, None
    shape = shape_of(source)
    pixels, present = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.uint8)
    for span, piece in reversed(pieces):
        index = within(span, source)
        present[index] |= 255 if piece.present is None else piece.present
        cv2.copyTo(piece.pixels, piece.present, pixels[index])
    if not grades:
        return pixels, present, None
    for least in (collars.NOT_PADDING, collars.NOT_SUSPECT):
        firm = np.zeros(shape, np.uint8)
        for (span, piece), grade in zip(reversed(pieces), reversed(grades), strict=True):
            index, sure = within(span, source), cv2.inRange(grade, least, 255)
            firm[index] |= sure
            cv2.copyTo(piece.pixels, sure, pixels[index])
    return pixels, present, firm


def _join(layers: list[_Layer], whole: Span) -> tuple[np.ndarray, np.ndarray]:
    """Put together the parts of one lattice. Also return which cells they show."""
    is_single = len(layers) == 1 and layers[0].span == whole
    pixels = layers[0].pixels if is_single else np.zeros((*shape_of(whole), 3), np.uint8)
    seen = np.zeros(pixels[::CELL_PX, ::CELL_PX].shape[:2], bool)
    for layer in layers:
        if not is_single:
            pixels[within(layer.span, whole)] = layer.pixels
        (top, _), (left, _) = layer.span
        cells = layer.present[-top % CELL_PX :: CELL_PX, -left % CELL_PX :: CELL_PX] > 127
        seen[-(-top // CELL_PX) :, -(-left // CELL_PX) :][: cells.shape[0], : cells.shape[1]] = cells
    return pixels, seen


def _blend(layers: list[_Layer], whole: Span) -> tuple[np.ndarray, np.ndarray]:
    """Let each layer fill the share of each pixel that is still empty, so that no seam shows where two meet."""
    pixels, filled = np.zeros((*shape_of(whole), 3), np.uint8), np.zeros(shape_of(whole), np.uint8)
    fallbacks = [(layer, layer.present) for layer in layers if layer.firm is not layer.present]
    for layer, offer in [(layer, layer.firm) for layer in layers] + fallbacks:
        index = within(layer.span, whole)
        share = np.minimum(offer, ~filled[index])
        filled[index] += share
        cv2.copyTo(layer.pixels, cv2.inRange(share, 255, 255), pixels[index])
        edge = np.unravel_index(np.flatnonzero(cv2.inRange(share, 1, 254).view(bool)), share.shape)
        added = layer.pixels[edge] * (share[edge] / layer.present[edge])[:, None]
        pixels[index][edge] = np.minimum(pixels[index][edge] + added.round(), 255)
    return pixels, filled[::CELL_PX, ::CELL_PX] > 127
