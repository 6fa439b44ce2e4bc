"""Reads a few windows of a survey, at places that are fixed on the map, to settle what its headers cannot."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from rasterio.windows import Window

from tilecar.core.crs import area_m2, reproject
from tilecar.core.errors import UnreadableError
from tilecar.core.grid import apply
from tilecar.core.windows import index_in, shared
from tilecar.gdal import calls
from tilecar.imagery.asset import Asset
from tilecar.imagery.read.reader import Reader
from tilecar.imagery.read.stretch import is_nodata

_WINDOW_M = 9.6
_WINDOW_PX = (32, 256)
_OFF_ROUND = 0.3137
"""Keeps the places off the round coordinates at which files meet."""
_GIVE_UP = 8
"""Unreadable places before the first readable one."""
_AT_ONCE = 4
_ALPHA_PX, _ALPHA_FILES = 64, 12


@dataclass(frozen=True)
class Patch:
    """The pixels around one place."""

    values: np.ndarray
    """float32 (row, col, band), NaN where the files have none."""
    pixel_m: float

    @cached_property
    def present(self) -> np.ndarray:
        """Every other pixel of every other row, where there is one, as (n, band)."""
        values = self.values[::2, ::2].reshape(-1, self.values.shape[2])
        return values[~np.isnan(values[:, 0])]


def _is_alpha(asset: Asset, reader: Reader) -> bool | None:
    """Tell a true alpha band, which is mostly opaque, from near-infrared. None if the sample cannot."""
    values = []
    for share in (0.25, 0.5, 0.75):
        row, col = int(asset.height * share), int(asset.width * share)
        window = Window(col, row, min(_ALPHA_PX, asset.width - col), min(_ALPHA_PX, asset.height - row))
        with contextlib.suppress(UnreadableError):
            if not (raw := reader.read(asset, window)).losses:
                values.append(np.ravel(raw.mask))  # type: ignore[arg-type]
    band = np.concatenate([[], *values])
    band = band[band > 0]
    return bool(np.mean(band == band.max()) > 0.5) if len(band) else None


def settle_alpha(assets: Sequence[Asset], reader: Reader) -> list[Asset]:
    """Stop masking by bands that are tagged as alpha but hold near-infrared."""
    tagged = [asset for asset in assets if asset.bands.alpha]
    verdicts = {asset: _is_alpha(asset, reader) for asset in tagged[:: math.ceil(len(tagged) / _ALPHA_FILES) or 1]}
    kinds = set(verdicts.values()) - {None}
    if kinds != {True, False}:
        verdicts = dict.fromkeys(tagged, kinds != {False})
    else:
        verdicts = {asset: _is_alpha(asset, reader) for asset in tagged}
    return [
        replace(asset, bands=replace(asset.bands, alpha=None)) if verdicts.get(asset) is False else asset
        for asset in assets
    ]


class Sampler:
    """Patches of some assets. They depend on the ground alone, not on how it was cut into files."""

    def __init__(self, assets: Sequence[Asset], footprints: np.ndarray, crs_wkt: str, reader: Reader) -> None:
        self._assets, self._crs_wkt, self._reader = assets, crs_wkt, reader
        self._tree, self._ground = shapely.STRtree(footprints), shapely.union_all(footprints)
        self._m_per_unit = math.sqrt(area_m2(self._ground, crs_wkt) / self._ground.area)

    def patches(self, count: int) -> Iterator[Patch]:
        """Yield between one and four times `count` patches, or as many as fit. Unreadable ones are left out."""
        failures = 0
        for number, patch in enumerate(self._at(self._places(count)), 1):
            if patch is not None:
                yield patch
            elif (failures := failures + 1) == number == _GIVE_UP:
                return

    def _at(self, places: np.ndarray) -> Iterator[Patch | None]:
        """Yield the patch at each place. Those of remote files are fetched a few at a time."""
        if not any(asset.is_alone for asset in self._assets):
            yield from map(self._patch, places)
            return
        patient = replace(self._reader.settings, timeout_s=math.inf)  # each read has its own limit

        def patch(place: shapely.Point) -> Patch | None:
            try:
                return self._patch(place)
            finally:
                self._reader.release()

        for start in range(0, len(places), _AT_ONCE):
            found = calls.call_each(patch, places[start : start + _AT_ONCE], patient, _AT_ONCE)
            yield from (each if isinstance(each, Patch) else None for each in found)

    def _places(self, count: int) -> np.ndarray:
        """Return the points of a lattice that fall on the ground, from the top, as striped files are read."""
        spacing = max(math.sqrt(self._ground.area / count), _WINDOW_M / self._m_per_unit)
        step, parts = 2.0 ** math.floor(math.log2(spacing)), shapely.get_parts(self._ground)
        points: set[tuple[float, float]] = set()
        for part, bounds in zip(parts, shapely.bounds(parts) / step - _OFF_ROUND, strict=True):
            cols, rows = np.arange(math.ceil(bounds[0]), bounds[2]), np.arange(math.ceil(bounds[1]), bounds[3])
            if len(cols) and len(rows):
                x, y = (np.ravel(axis + _OFF_ROUND) * step for axis in np.meshgrid(cols, rows))
                inside = shapely.contains_xy(part, x, y)
                points.update(zip(x[inside], y[inside], strict=True))
        if len(points) < min(count, len(parts)) / 2:  # scattered small files may all fall between the points
            middles = shapely.get_coordinates(shapely.point_on_surface(parts))
            points.update(sorted(map(tuple, middles))[:: len(parts) // count + 1])
        return shapely.points(sorted(points, key=lambda point: (-point[1], point[0])))

    def _patch(self, place: shapely.Point) -> Patch | None:
        first = self._assets[min(self._tree.query_nearest(place))]
        pixel_m = _read_pixel_m(first)
        side = int(np.clip(round(_WINDOW_M / pixel_m), *_WINDOW_PX))
        values, is_read = np.full((side, side, 3), np.nan, np.float32), False
        for number in sorted(self._tree.query(place.buffer(side * pixel_m / self._m_per_unit)), reverse=True):
            asset = self._assets[number]
            if math.isclose(_read_pixel_m(asset), pixel_m, rel_tol=0.1):
                centre = apply(
                    ~asset.transform, shapely.get_coordinates(reproject(place, self._crs_wkt, asset.crs_wkt))[0]
                )
                left, top = (np.floor(centre).astype(int) - side // 2).tolist()
                with contextlib.suppress(UnreadableError):
                    is_read |= self._paste(values, asset, Window(left, top, side, side))
        return Patch(values, pixel_m) if is_read else None

    def _paste(self, patch: np.ndarray, asset: Asset, wanted: Window) -> bool:
        """Copy what an asset holds of a window into the patch, and tell whether that could be read."""
        window = shared(wanted, Window(0, 0, asset.width, asset.height))
        if window is None or (raw := self._reader.read(asset, window)).losses:
            return False
        present = np.isfinite(raw.values).all(0) if raw.mask is None else raw.mask != 0
        if asset.nodata is not None:
            present &= ~is_nodata(raw.values, asset.nodata)
        values = asset.bands.look_up(raw.values[0])[..., :3] if asset.bands.palette else raw.values.transpose(1, 2, 0)
        limit = np.finfo(np.float32).max / 16  # so that sums of a few stay finite
        np.copyto(patch[index_in(window, wanted)], values.astype(float).clip(-limit, limit), where=present[..., None])
        return True


def _read_pixel_m(asset: Asset) -> float:
    """Return the size of the pixels that are read, which may be an overview's."""
    return max(asset.pixel_m) * asset.reduction
