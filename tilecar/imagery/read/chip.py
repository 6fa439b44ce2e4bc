"""A window of one asset as 8-bit colour, turned north-up."""

from dataclasses import dataclass

import cv2
import numpy as np
from affine import Affine
from rasterio.windows import Window

from tilecar.core.errors import UnreadableError
from tilecar.core.windows import between, index_in, shape_of
from tilecar.imagery.asset import Asset, Loss, Raw
from tilecar.imagery.read.stretch import Stretch, is_nodata


@dataclass(frozen=True)
class Chip:
    """Pixels, black where they are masked."""

    pixels: np.ndarray
    present: np.ndarray | None
    """uint8: 255 where the asset has data. None if it has everywhere."""
    losses: tuple[Loss, ...] = ()
    """What could not be read, in the asset's own rows and columns. It is not `present`."""


class NorthUp:
    """An asset with its rows and columns swapped or reversed as needed to be nearest north-up."""

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        transform, height, width = asset.transform, asset.height, asset.width
        self._swap = abs(transform.b * transform.d) > abs(transform.a * transform.e)
        if self._swap:
            transform, height, width = transform @ Affine.permutation(), width, height
        self._flip_cols, self._flip_rows = transform.a < 0, transform.e > 0
        if self._flip_cols:
            transform = transform @ Affine(-1, 0, width, 0, 1, 0)
        if self._flip_rows:
            transform = transform @ Affine(1, 0, 0, 0, -1, height)
        self.transform, self.height, self.width = transform, height, width

    def whole_pixels_from(self, other: "NorthUp") -> tuple[int, int] | None:
        """Return the rows and columns from another's corner to this one's, if both are upright on one pixel grid."""
        mine, its = self.transform, other.transform
        is_alike = (mine.a, mine.e, self.asset.crs_wkt) == (its.a, its.e, other.asset.crs_wkt)
        if not is_alike or mine.b or mine.d or its.b or its.d:
            return None
        rows, cols = (mine.f - its.f) / its.e, (mine.c - its.c) / its.a
        return (round(rows), round(cols)) if abs(rows - round(rows)) + abs(cols - round(cols)) < 1e-6 else None

    def own_window(self, window: Window) -> Window:
        """Return a window that lies inside the asset, in the asset's own rows and columns."""
        rows, cols = window.toranges()
        if self._flip_rows:
            rows = (self.height - rows[1], self.height - rows[0])
        if self._flip_cols:
            cols = (self.width - cols[1], self.width - cols[0])
        return between(cols, rows) if self._swap else between(rows, cols)

    def chip(self, own: Window, raw: Raw | UnreadableError, stretch: Stretch | None) -> Chip:
        """Turn what came of reading an `own_window` into a chip."""
        if isinstance(raw, UnreadableError):
            absent = self._turn(np.zeros(shape_of(own), np.uint8))
            return Chip(np.zeros((*absent.shape, 3), np.uint8), absent, (Loss(own, str(raw)),))
        pixels, present = _to_colour(self.asset, raw, own, stretch)
        losses = tuple(Loss(lost, self.asset.failure(why)) for lost, why in raw.losses)
        return Chip(self._turn(pixels), None if present is None else self._turn(present), losses)

    def _turn(self, image: np.ndarray) -> np.ndarray:
        if self._swap:
            image = cv2.transpose(image)
        if self._flip_rows:
            image = cv2.flip(image, 0)
        return cv2.flip(image, 1) if self._flip_cols else image


def _to_colour(asset: Asset, raw: Raw, window: Window, stretch: Stretch | None) -> tuple[np.ndarray, np.ndarray | None]:
    values = raw.values
    hidden = [] if raw.mask is None else [raw.mask == 0]
    if raw.losses:
        hidden.append(np.zeros(shape_of(window), bool))
        for loss in raw.losses:
            hidden[-1][index_in(loss.window, window)] = True
    if values.dtype.kind == "f":
        hidden.append(~np.isfinite(values).all(0))
    # Black and white also occur in shadows and on roofs, so as nodata they are left to the rule for collars.
    if asset.nodata is not None and (asset.bands.palette or asset.nodata not in (0, 255)):
        matches = is_nodata(values, asset.nodata).view(np.uint8)
        hidden.append(cv2.morphologyEx(matches, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool))

    if asset.bands.palette:
        rgba = asset.bands.look_up(values[0])
        pixels = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        pixels = stretch.apply(pixels) if stretch else pixels
        if asset.nodata is None:
            hidden.append(rgba[..., 3] == 0)
    elif len(values) == 3 and values.dtype == np.uint8 and values.strides[::2] == (1, 3):
        pixels = values.transpose(1, 2, 0)  # as the decoder left them
        pixels = stretch.apply(pixels) if stretch else pixels
    else:
        planes = [stretch.apply(plane) if stretch else plane for plane in values]
        pixels = cv2.merge(planes * 3 if len(planes) == 1 else planes)

    if not hidden or not (absent := np.logical_or.reduce(hidden)).any():
        return pixels, None
    present = cv2.compare(absent.view(np.uint8), np.zeros(absent.shape, np.uint8), cv2.CMP_EQ)
    return cv2.copyTo(pixels, present), present
