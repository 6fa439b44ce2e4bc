"""Reads a window of a file, and says exactly which of its pixels are lost.

A decoder complains once. GDAL then serves the wrong pixels from its cache without a word, so a file is opened anew
after every complaint.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import PurePath

import numpy as np
from affine import Affine

from tilecar.core.ground import same_crs
from tilecar.core.urls import redact
from tilecar.imagery import remote
from tilecar.imagery.complaints import damage, in_general, is_transport
from tilecar.imagery.gdal import sign_of_life
from tilecar.imagery.lattice import intersection, shape_of, within
from tilecar.imagery.libgdal import Dataset, GdalError
from tilecar.imagery.members import MAX_NESTING, Member, list_members, moved
from tilecar.imagery.silent_damage import TileTable, whole_file_losses
from tilecar.imagery.tile import Loss, Raw, Span, Tile

_LEAST_CELL_PX = 16
"""Thinner strips are tried several at a time."""
_RESAMPLING_PX = 4
"""How far a resampled member's pixels reach, with the widest of GDAL's kernels."""

Read = Callable[[Dataset, Span], list[str]]
"""Reads a window somewhere, and returns GDAL's complaints."""


@dataclass(frozen=True)
class _Container:
    """What is learnt about a file once, and not at each read."""

    whole: Span
    place: tuple[Affine, str] | None
    remarks: tuple[str, ...]
    losses: list[Loss]
    tiles: TileTable | None
    members: list[Member]
    member_spans: np.ndarray
    """(n, 2, 2)"""

    def members_in(self, span: Span) -> list[Member]:
        starts, stops = np.transpose(span)
        meets = ((self.member_spans[..., 0] < stops) & (self.member_spans[..., 1] > starts)).all(1)
        return [self.members[number] for number in np.flatnonzero(meets)]


class Containers:
    """What the threads of one reader have learnt about its files, members of virtual rasters included."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int | None], _Container] = {}
        self._session = uuid.uuid4()

    def learn(self, dataset: Dataset, sound_rows: int = 0, *, is_member: bool = False) -> _Container:
        """Return what is known of an open file. `sound_rows` is how far this handle has read without complaint."""
        if known := self._known.get(key := (dataset.path, dataset.overview)):
            return known
        members = list_members(dataset)
        container = _Container(
            dataset.whole,
            dataset.place() if is_member or members else None,
            tuple(dataset.remarks),
            whole_file_losses(dataset, sound_rows, self._session),
            TileTable.of(dataset),
            members,
            np.reshape([member.span for member in members], (-1, 2, 2)),
        )
        if not (container.losses and remote.is_remote(dataset.path)):  # the fault may pass
            self._known[key] = container
        return container

    def member(self, path: str) -> _Container:
        """Return what is known of a member, opening it if need be."""
        if (known := self._known.get((path, None))) and known.place:
            return known
        self._known.pop((path, None), None)
        sign_of_life()
        with Dataset(path) as dataset:
            return self.learn(dataset, is_member=True)

    def losses(self, container: _Container, span: Span, *, decode: bool, depth: int = 0) -> list[Loss]:
        """Return the losses in a window that reading it need not show. With `decode`, also those in members."""
        found = container.losses + (container.tiles.losses(span) if container.tiles else [])
        for member in container.members_in(span):
            try:
                losses = self._member_losses(container, member, span, decode, depth)
            except GdalError as error:
                losses = [Loss(member.span, str(error))]
            name = PurePath(redact(member.path)).name
            found += [Loss(lost, why if name in why else f"{name}: {why}") for lost, why in losses]
        return [Loss(part, loss.why) for loss in found if (part := intersection(loss.span, span))]

    def _member_losses(self, parent: _Container, member: Member, span: Span, decode: bool, depth: int) -> list[Loss]:
        if depth > MAX_NESTING:
            raise GdalError("it is among its own members")
        container = self.member(member.path)
        to_virtual = member.to_virtual or _by_georeferencing(parent, container)
        if to_virtual is None:  # where in it the window lies is not known, so any loss is taken for all
            losses = self.losses(container, container.whole, decode=False, depth=depth + 1)
            return [Loss(member.span, loss.why) for loss in losses[:1]]
        is_copied = to_virtual.almost_equals(Affine.translation(round(to_virtual.c), round(to_virtual.f)), 1e-3)
        reach = 0 if is_copied else _RESAMPLING_PX
        wanted = intersection(_grown(moved(span, ~to_virtual), reach), container.whole)
        if wanted is None:
            return []
        if decode:
            with CheckedRaster(member.path, None, self, depth + 1) as raster:
                losses = raster.attempt(wanted, _decode)
        else:
            losses = self.losses(container, wanted, decode=False, depth=depth + 1)
        placed = ((_grown(moved(_grown(loss.span, reach), to_virtual), reach), loss.why) for loss in losses)
        return [Loss(part, why) for lost, why in placed if (part := intersection(lost, member.span))]

    def remarks(self, container: _Container, span: Span, depth: int = 0) -> set[str]:
        """Return what GDAL says on merely opening a file and its members, which it may do amid a read."""
        found = set(container.remarks)
        for member in container.members_in(span) if depth < MAX_NESTING else ():
            if known := self._known.get((member.path, None)):
                found |= self.remarks(known, known.whole, depth + 1)
        return found


class CheckedRaster:
    """One file, open on one thread."""

    def __init__(self, path: str, overview: int | None, containers: Containers, depth: int = 0) -> None:
        self._path, self._overview, self._containers, self._depth = path, overview, containers, depth
        self._dataset: Dataset | None = None

    def read(self, tile: Tile, span: Span) -> Raw:
        """Return a window. Raises `GdalError` if there is no telling which pixels are sound."""
        bands = [*tile.bands.shown, *filter(None, [tile.bands.alpha])]
        values = np.empty((len(bands), *shape_of(span)), tile.dtype)
        mask = np.empty(shape_of(span), np.uint8) if tile.has_mask and not tile.bands.alpha else None

        def read(dataset: Dataset, part: Span) -> list[str]:
            rows, cols = within(part, span)
            heard = dataset.read(bands, part, values[:, rows, cols])
            return heard if mask is None else heard + dataset.read_mask(part, mask[rows, cols])

        losses = tuple(self.attempt(span, read))
        return Raw(values[:-1], values[-1], losses) if tile.bands.alpha else Raw(values, mask, losses)

    def attempt(self, span: Span, read: Read) -> list[Loss]:
        """Read all that is sound in a window, and return the rest."""
        dataset = self._open()
        heard, has_failed = _try(read, dataset, span)
        if not has_failed and not damage(heard):
            container = self._containers.learn(dataset, sound_rows=span[0][1])
            if losses := self._containers.losses(container, span, decode=False, depth=self._depth):
                self.close()
            return losses
        self.close()
        if why := next(filter(is_transport, heard if has_failed else ()), None):
            raise GdalError(why)
        container = self._containers.learn(self._open())
        losses = self._containers.losses(container, span, decode=True, depth=self._depth)
        remarks = self._containers.remarks(container, span)
        for part in _less(span, [loss.span for loss in losses]):
            if why := self._why_not(read, part, remarks):
                cells = list(_cells(part, self._open().block_shape))
                verdicts = [self._why_not(read, cell, remarks) for cell in cells] if len(cells) > 1 else [why]
                losses += [Loss(cell, in_general(why)) for cell, why in zip(cells, verdicts, strict=True) if why]
        return losses

    def _why_not(self, read: Read, span: Span, remarks: set[str]) -> str | None:
        sign_of_life()
        heard, has_failed = _try(read, self._open(), span)
        why = damage(heard, remarks) or (heard[-1] if has_failed else None)
        if why:
            self.close()
            if is_transport(why):
                raise GdalError(why)
        return why

    def _open(self) -> Dataset:
        self._dataset = self._dataset or Dataset(self._path, self._overview)
        return self._dataset

    def close(self) -> None:
        """Close the file. It is opened again if it is read after this."""
        if self._dataset:
            self._dataset.close()
            self._dataset = None

    def __enter__(self) -> "CheckedRaster":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _try(read: Read, dataset: Dataset, span: Span) -> tuple[list[str], bool]:
    """Return GDAL's complaints, and whether it gave up."""
    try:
        return read(dataset, span), False
    except GdalError as error:
        return error.heard or [str(error)], True


def _decode(dataset: Dataset, span: Span) -> list[str]:
    return dataset.read(range(1, dataset.count + 1), span, np.empty((dataset.count, *shape_of(span)), np.uint8))


def _by_georeferencing(parent: _Container, member: _Container) -> Affine | None:
    if not (parent.place and member.place):
        return None
    (parent_to_map, parent_crs), (to_map, crs) = parent.place, member.place
    is_placed = crs and parent_crs and not to_map.is_identity and same_crs(crs, parent_crs)
    return ~parent_to_map @ to_map if is_placed else None


def _grown(span: Span, margin: int) -> Span:
    (top, bottom), (left, right) = span
    return (top - margin, bottom + margin), (left - margin, right + margin)


def _cells(span: Span, block_shape: tuple[int, int]) -> Iterator[Span]:
    """Cut a window along the edges of the file's blocks."""
    steps = (side * -(-_LEAST_CELL_PX // side) for side in block_shape)
    rows, cols = (
        pairwise([start, *range(start // step * step + step, stop, step), stop])
        for (start, stop), step in zip(span, steps, strict=True)
    )
    return product(rows, cols)


def _less(span: Span, holes: Sequence[Span]) -> list[Span]:
    """Return windows that together are `span` without the holes."""
    parts = [span]
    for hole in holes:
        parts = [rest for part in parts for rest in _around(part, hole)]
    return parts


def _around(span: Span, hole: Span) -> list[Span]:
    if (shared := intersection(span, hole)) is None:
        return [span]
    ((top, bottom), (left, right)), (rows, cols) = span, shared
    sides = [((top, rows[0]), span[1]), ((rows[1], bottom), span[1]), (rows, (left, cols[0])), (rows, (cols[1], right))]
    return [side for side in sides if min(shape_of(side)) > 0]
