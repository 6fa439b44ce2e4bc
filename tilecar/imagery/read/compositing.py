"""Puts pixels together: the chips of one pixel grid before resampling, and the layers of a geobox after it.

Masks here are uint8: the share of each pixel that is covered, out of 255.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.windows import Window

from tilecar.core.image import MASK_CELL_PX
from tilecar.core.windows import index_in, shape_of
from tilecar.imagery.read import collars
from tilecar.imagery.read.chip import Chip

_HALF = 127


@dataclass(frozen=True)
class Layer:
    """One pixel grid's assets over a window of the geobox. The pixels are already multiplied by `present`."""

    window: Window
    pixels: np.ndarray
    present: np.ndarray
    firm: np.ndarray
    """The part of `present` that is surely not a collar."""


def paste(
    chips: list[tuple[Window, Chip]], source: Window, grades: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Return the pixels of `source`, where they are present, and where they are firm.

    `grades` are the chips' `collars.grade` if they overlap. The best grade then wins each pixel, and among equals
    the first chip.
    """
    if len(chips) == 1 and chips[0][0] == source and not grades:
        return chips[0][1].pixels, chips[0][1].present, None
    shape = shape_of(source)
    pixels, present = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.uint8)
    for window, chip in reversed(chips):
        index = index_in(window, source)
        if chip.present is None:
            pixels[index], present[index] = chip.pixels, 255
        else:
            present[index] |= chip.present
            cv2.copyTo(chip.pixels, chip.present, pixels[index])
    if not grades:
        return pixels, present, None
    for least in (collars.NOT_PADDING, collars.NOT_SUSPECT):
        firm = np.zeros(shape, np.uint8)
        for (window, chip), grade in zip(reversed(chips), reversed(grades), strict=True):
            index, sure = index_in(window, source), cv2.inRange(grade, least, 255)
            firm[index] |= sure
            cv2.copyTo(chip.pixels, sure, pixels[index])
    return pixels, present, firm


def join(layers: list[Layer], whole: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and mask of a geobox from layers that lie side by side."""
    is_single = len(layers) == 1 and layers[0].window == whole
    pixels = layers[0].pixels if is_single else np.zeros((*shape_of(whole), 3), np.uint8)
    mask = np.zeros(pixels[::MASK_CELL_PX, ::MASK_CELL_PX].shape[:2], bool)
    for layer in layers:
        if not is_single:
            pixels[index_in(layer.window, whole)] = layer.pixels
        # A cell goes by its first pixel, so find the first of the layer's pixels that begins a cell.
        top, left = layer.window.row_off, layer.window.col_off
        row, col = -top % MASK_CELL_PX, -left % MASK_CELL_PX
        cells = layer.present[row::MASK_CELL_PX, col::MASK_CELL_PX] > _HALF
        first_cell = np.s_[(top + row) // MASK_CELL_PX :, (left + col) // MASK_CELL_PX :]
        mask[first_cell][: cells.shape[0], : cells.shape[1]] = cells
    return pixels, mask


def blend(layers: list[Layer], whole: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the same from layers that may overlap.

    Each fills the share of a pixel that is still empty, so that no seam shows where two meet. All offer their firm
    pixels before any offers its collar.
    """
    pixels, filled = np.zeros((*shape_of(whole), 3), np.uint8), np.zeros(shape_of(whole), np.uint8)
    fallbacks = [(layer, layer.present) for layer in layers if layer.firm is not layer.present]
    for layer, offer in [(layer, layer.firm) for layer in layers] + fallbacks:
        index = index_in(layer.window, whole)
        share = np.minimum(offer, ~filled[index])
        filled[index] += share
        cv2.copyTo(layer.pixels, cv2.inRange(share, 255, 255), pixels[index])
        edge = np.unravel_index(np.flatnonzero(cv2.inRange(share, 1, 254).view(bool)), share.shape)
        added = layer.pixels[edge] * (share[edge] / layer.present[edge])[:, None]
        pixels[index][edge] = np.minimum(pixels[index][edge] + added.round(), 255)
    return pixels, filled[::MASK_CELL_PX, ::MASK_CELL_PX] > _HALF
