"""Reads a window of a file, and says exactly which of its pixels are lost.

A decoder complains once. GDAL then serves the wrong pixels from its cache without a word, so a file is opened anew
after every complaint.
"""

import math
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from affine import Affine
from rasterio.windows import Window

from tilecar.core.crs import same_crs
from tilecar.core.urls import redact
from tilecar.core.windows import cut, grown, index_in, shape_of, shared, without
from tilecar.gdal import remote
from tilecar.gdal.calls import sign_of_life
from tilecar.gdal.capi import Dataset, GdalError
from tilecar.gdal.complaints import damage, in_general, is_transport
from tilecar.gdal.members import MAX_NESTING, Member, list_members, moved
from tilecar.imagery.asset import Asset, Loss, Raw
from tilecar.imagery.read.jpeg_tiles import JpegTiles
from tilecar.imagery.read.silent_damage import TileTable, whole_file_losses

_LEAST_CELL_PX = 16
"""Thinner strips are tried several at a time."""
_RESAMPLING_PX = 4
"""How far a resampled member's pixels reach, with the widest of GDAL's kernels."""

Read = Callable[[Dataset, Window], list[str]]
"""Reads a window somewhere, and returns GDAL's complaints."""


@dataclass(frozen=True)
class _Container:
    """What is learnt about a file once, and not at each read."""

    whole: Window
    place: tuple[Affine, str] | None
    remarks: tuple[str, ...]
    losses: list[Loss]
    table: TileTable | None
    jpeg_tiles: JpegTiles | None
    members: list[Member]
    member_windows: np.ndarray
    """(n, 2, 2)"""

    def members_in(self, window: Window) -> list[Member]:
        starts, stops = np.transpose(window.toranges())
        meets = ((self.member_windows[..., 0] < stops) & (self.member_windows[..., 1] > starts)).all(1)
        return [self.members[number] for number in np.flatnonzero(meets)]


class Containers:
    """What the threads of one reader have learnt about its files, members of virtual rasters included."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int | None], _Container] = {}
        self._session = uuid.uuid4()

    def known(self, path: str, overview: int | None) -> _Container | None:
        """Return what has been learnt of a file, which need not be open."""
        return self._known.get((path, overview))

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
            JpegTiles.of(dataset),
            members,
            np.reshape([member.window.toranges() for member in members], (-1, 2, 2)),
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

    def losses(self, container: _Container, window: Window, *, decode: bool, depth: int = 0) -> list[Loss]:
        """Return the losses in a window that reading it need not show. With `decode`, also those in members."""
        found = container.losses + (container.table.losses(window) if container.table else [])
        for member in container.members_in(window):
            try:
                losses = self._member_losses(container, member, window, decode, depth)
            except GdalError as error:
                losses = [Loss(member.window, str(error))]
            name = PurePath(redact(member.path)).name
            found += [Loss(lost, why if name in why else f"{name}: {why}") for lost, why in losses]
        return [Loss(part, loss.why) for loss in found if (part := shared(loss.window, window))]

    def _member_losses(
        self, parent: _Container, member: Member, window: Window, decode: bool, depth: int
    ) -> list[Loss]:
        if depth > MAX_NESTING:
            raise GdalError("it is among its own members")
        container = self.member(member.path)
        to_virtual = member.to_virtual or _by_georeferencing(parent, container)
        if to_virtual is None:  # where in it the window lies is not known, so any loss is taken for all
            losses = self.losses(container, container.whole, decode=False, depth=depth + 1)
            return [Loss(member.window, loss.why) for loss in losses[:1]]
        is_copied = to_virtual.almost_equals(Affine.translation(round(to_virtual.c), round(to_virtual.f)), 1e-3)
        reach = 0 if is_copied else _RESAMPLING_PX
        wanted = shared(grown(moved(window, ~to_virtual), reach), container.whole)
        if wanted is None:
            return []
        if decode:
            with CheckedRaster(member.path, None, self, depth + 1) as raster:
                losses = raster.attempt(wanted, _decode)
        else:
            losses = self.losses(container, wanted, decode=False, depth=depth + 1)
        placed = ((grown(moved(grown(loss.window, reach), to_virtual), reach), loss.why) for loss in losses)
        return [Loss(part, why) for lost, why in placed if (part := shared(lost, member.window))]

    def remarks(self, container: _Container, window: Window, depth: int = 0) -> set[str]:
        """Return what GDAL says on merely opening a file and its members, which it may do amid a read."""
        found = set(container.remarks)
        for member in container.members_in(window) if depth < MAX_NESTING else ():
            if known := self._known.get((member.path, None)):
                found |= self.remarks(known, known.whole, depth + 1)
        return found


class CheckedRaster:
    """One file, open on one thread."""

    def __init__(self, path: str, overview: int | None, containers: Containers, depth: int = 0) -> None:
        self._path, self._overview, self._containers, self._depth = path, overview, containers, depth
        self._dataset: Dataset | None = None

    def jpeg_tiles(self) -> JpegTiles | None:
        """Return how its JPEG tiles are stored, if it has such and nothing is known to be wrong with it."""
        container = self._containers.known(self._path, self._overview) or self._containers.learn(self.dataset)
        return None if container.losses else container.jpeg_tiles

    def read(self, asset: Asset, window: Window) -> Raw:
        """Return a window. Raises `GdalError` if there is no telling which pixels are sound."""
        bands = [*asset.bands.shown, *filter(None, [asset.bands.alpha])]
        values = np.empty((len(bands), *shape_of(window)), asset.dtype)
        mask = np.empty(shape_of(window), np.uint8) if asset.has_mask and not asset.bands.alpha else None

        def read(dataset: Dataset, part: Window) -> list[str]:
            rows, cols = index_in(part, window)
            heard = dataset.read(bands, part, values[:, rows, cols])
            return heard if mask is None else heard + dataset.read_mask(part, mask[rows, cols])

        losses = tuple(self.attempt(window, read))
        return Raw(values[:-1], values[-1], losses) if asset.bands.alpha else Raw(values, mask, losses)

    def attempt(self, window: Window, read: Read) -> list[Loss]:
        """Read all that is sound in a window, and return the rest."""
        dataset = self.dataset
        heard, has_failed = _try(read, dataset, window)
        if not has_failed and not damage(heard):
            container = self._containers.learn(dataset, sound_rows=window.row_off + window.height)
            if losses := self._containers.losses(container, window, decode=False, depth=self._depth):
                self.close()
            return losses
        self.close()
        if why := next(filter(is_transport, heard if has_failed else ()), None):
            raise GdalError(why)
        container = self._containers.learn(self.dataset)
        losses = self._containers.losses(container, window, decode=True, depth=self._depth)
        remarks = self._containers.remarks(container, window)
        for part in without(window, [loss.window for loss in losses]):
            if why := self._why_not(read, part, remarks):
                cells = list(_cells(part, self.dataset.block_shape))
                verdicts = [self._why_not(read, cell, remarks) for cell in cells] if len(cells) > 1 else [why]
                losses += [Loss(cell, in_general(why)) for cell, why in zip(cells, verdicts, strict=True) if why]
        return losses

    def _why_not(self, read: Read, window: Window, remarks: set[str]) -> str | None:
        sign_of_life()
        heard, has_failed = _try(read, self.dataset, window)
        why = damage(heard, remarks) or (heard[-1] if has_failed else None)
        if why:
            self.close()
            if is_transport(why):
                raise GdalError(why)
        return why

    @property
    def dataset(self) -> Dataset:
        """The open file."""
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


def _try(read: Read, dataset: Dataset, window: Window) -> tuple[list[str], bool]:
    """Return GDAL's complaints, and whether it gave up."""
    try:
        return read(dataset, window), False
    except GdalError as error:
        return error.heard or [str(error)], True


def _decode(dataset: Dataset, window: Window) -> list[str]:
    return dataset.read(range(1, dataset.count + 1), window, np.empty((dataset.count, *shape_of(window)), np.uint8))


def _by_georeferencing(parent: _Container, member: _Container) -> Affine | None:
    if not (parent.place and member.place):
        return None
    (parent_to_map, parent_crs), (to_map, crs) = parent.place, member.place
    is_placed = crs and parent_crs and not to_map.is_identity and same_crs(crs, parent_crs)
    return ~parent_to_map @ to_map if is_placed else None


def _cells(window: Window, block_shape: tuple[int, int]) -> Iterator[Window]:
    """Cut a window along the edges of the file's blocks."""
    steps = (side * math.ceil(_LEAST_CELL_PX / side) for side in block_shape)
    edges = (
        range(start - start % step, stop, step) for (start, stop), step in zip(window.toranges(), steps, strict=True)
    )
    return cut(window, *edges)
