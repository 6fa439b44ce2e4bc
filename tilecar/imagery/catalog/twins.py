"""Describes the many GeoTIFFs of a delivery whose headers differ only in their corner, without opening each in GDAL.

GDAL reads the first of each kind. A file with a sidecar, an overview or a mask is left to it, as is any doubt.
"""

import os
import struct
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import BinaryIO

from affine import Affine

from tilecar.gdal import calls
from tilecar.imagery.asset import Asset, Part
from tilecar.imagery.catalog.header import Hints, read_header, true_pixel_m
from tilecar.imagery.catalog.sources import Entry

_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8), 1))
_TIE_POINT = 33922
_PER_FILE = {273, 279, 324, 325, 306}
"""The offsets and sizes of strips and tiles, and the time of writing."""
_MOST_VALUE_BYTES = 1 << 16


class Twins:
    """Reads headers, and remembers each kind."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._firsts: dict[Hashable, Asset | None] = {}
        self._stems: dict[str, Counter[str]] = {}

    def read_header(self, entry: Entry) -> Asset | None:
        """Describe a local file, on a `GdalThread`. None if it is no plain GeoTIFF."""
        calls.sign_of_life()
        try:
            if entry.listed or not entry.path.lower().endswith((".tif", ".tiff")) or not self._is_alone(entry.path):
                return None
            with open(entry.path, "rb") as file:  # noqa: PTH123
                kind, (x, y) = _tags(file)
        except (OSError, KeyError, ValueError, struct.error):
            return None
        if (first := self._firsts.get(kind)) is None:
            asset = read_header(entry, self._hints)
            is_plain = (asset.transform.c, asset.transform.f) == (x, y) and len(asset.parts) == 1
            self._firsts[kind] = asset if is_plain and asset.dtype == "uint8" else None  # others are judged by name
            return asset
        transform = Affine(first.transform.a, first.transform.b, x, first.transform.d, first.transform.e, y)
        height, width = first.full_shape or (first.height, first.width)
        full = (
            transform @ Affine.scale(first.width / width, first.height / height) if first.reduction > 1 else transform
        )
        pixel_m = true_pixel_m(entry.name, first.crs_wkt, full, height, width)
        if abs(max(pixel_m) / max(first.pixel_m) - 1) > 1e-3:  # another level might serve it
            return read_header(entry, self._hints)
        parts = (Part(entry.path),)
        return replace(first, name=entry.name, origin=entry.path, transform=transform, pixel_m=pixel_m, parts=parts)

    def _is_alone(self, path: str) -> bool:
        """Tell whether no other file in its folder could be its sidecar."""
        folder, name = os.path.split(path)
        if folder not in self._stems:
            names = [each.lower() for each in os.listdir(folder)]  # noqa: PTH208
            self._stems[folder] = Counter(each[:at] for each in names for at, sign in enumerate(each) if sign == ".")
        return self._stems[folder][name.lower().rpartition(".")[0]] == 1


def _tags(file: BinaryIO) -> tuple[Hashable, tuple[float, float]]:
    """Return all that a TIFF of one image says except where it and its pixels lie, and its tie point on the map."""
    order = _ORDERS[file.read(4)]
    file.seek(*struct.unpack(order + "I", file.read(4)))
    (count,) = struct.unpack(order + "H", file.read(2))
    fields, tags = list(struct.iter_unpack(order + "HHI4s", file.read(12 * count))), {}
    if file.read(4) != bytes(4):
        raise ValueError("it has more images")
    for tag, kind, number, value in fields:
        size = 0 if tag in _PER_FILE else number * _TYPE_BYTES[kind]
        if size > _MOST_VALUE_BYTES:
            raise ValueError("it has a long tag")
        if size > 4:
            file.seek(*struct.unpack(order + "I", value))
            value = file.read(size)
        tags[tag] = number, value[:size]
    col, row, level, x, y, z = struct.unpack(order + "6d", tags.pop(_TIE_POINT)[1])
    return (order, col, row, level, z, *tags.items()), (x, y)
