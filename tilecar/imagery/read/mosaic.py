"""Assets as one image: reads any geobox of the working grid, with its mask.

Assets that share a pixel grid are pasted together and resampled once, so the way in which the ground was cut into
files changes no pixel. Each such group gives a layer, and the layers are then put together.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window, union

from tilecar.core import windows
from tilecar.core.grid import GeoBox
from tilecar.core.image import MASK_CELL_PX, Image
from tilecar.imagery.asset import Asset
from tilecar.imagery.footprints import ground_under
from tilecar.imagery.read import collars
from tilecar.imagery.read.chip import Chip, NorthUp
from tilecar.imagery.read.compositing import Layer, blend, join, paste
from tilecar.imagery.read.reader import Reader
from tilecar.imagery.read.reading import Claim, Failure, Reading
from tilecar.imagery.read.resampling import Resampling, geobox_to_crs
from tilecar.imagery.read.stretch import Stretch

_INTERPOLATION_PX = 16
"""How far outside a geobox the coarsest imagery still has an effect on it."""
_LEAST_OVERLAP = 1e-3
"""As a share of the geobox. Less is the rounding of edges."""


@dataclass(frozen=True)
class _Placed:
    """An asset, and where it lies on the pixel grid that it shares with others."""

    number: int
    north_up: NorthUp
    window: Window


class Mosaic:
    """Assets in order of precedence, with their footprints in the grid's CRS."""

    def __init__(
        self, assets: Sequence[Asset], footprints: np.ndarray, stretches: Mapping[str, Stretch], reader: Reader
    ) -> None:
        self.assets, self.footprints, self.stretches, self.reader = assets, footprints, stretches, reader
        self._index = shapely.STRtree(footprints)

    def under(self, geometry: shapely.Geometry) -> list[int]:
        """Return the numbers of the assets that touch `geometry`, in order of precedence."""
        return sorted(self._index.query(geometry, predicate="intersects").tolist())

    def holding(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of a point (n, 2) and an asset that holds it, by point and then in order of precedence."""
        point, number = self._index.query(shapely.points(centres), "intersects")
        order = np.lexsort((number, point))
        return point[order], number[order]

    def sources(self, centres: np.ndarray, skipped: np.ndarray) -> np.ndarray:
        """Return the number of the asset that shows each point, given how many that hold it are to be skipped."""
        point, number = self.holding(centres)
        first, after = (np.searchsorted(point, np.arange(len(centres)), side) for side in ("left", "right"))
        sources, is_held = np.empty(len(centres), int), after > first
        sources[is_held] = number[np.minimum(first + skipped, after - 1)[is_held]]
        # A centre may lie centimetres outside its file.
        sources[~is_held] = self._index.nearest(shapely.points(centres[~is_held]))
        return sources

    def read(self, geobox: GeoBox) -> Reading:
        """Return the image in a geobox, and what is missing from it."""
        numbers = self.under(geobox.outline.buffer(_INTERPOLATION_PX * abs(geobox.transform.a), join_style="mitre"))
        groups, whole = self._by_pixel_grid(geobox, numbers), Window(0, 0, geobox.width, geobox.height)
        reads = _LayerReads(self, overlapping=self._overlap(numbers) > _LEAST_OVERLAP * geobox.outline.area)
        layers = [
            layer
            for resampling, group in groups.items()
            for part in _parts(whole, max(resampling.shrink))
            if (layer := reads.layer(resampling, group, part))
        ]
        pixels, mask = blend(layers, whole) if len(groups) > 1 else join(layers, whole)
        failures = [
            Failure(number, why, shapely.union_all(ground_under(self.assets[number], lost, geobox.crs_wkt)))
            for (number, why), lost in reads.losses.items()
        ]
        return Reading(Image(pixels, _without_collars(mask, pixels, geobox.gsd_m)), failures, reads.claims)

    def _overlap(self, numbers: list[int]) -> float:
        """Return the area that these assets cover more than once."""
        footprints = self.footprints[numbers]
        return shapely.area(footprints).sum() - shapely.union_all(footprints).area if len(numbers) > 1 else 0

    def _by_pixel_grid(self, geobox: GeoBox, numbers: list[int]) -> dict[Resampling, list[_Placed]]:
        to_crs = {wkt: geobox_to_crs(geobox, wkt) for wkt in {self.assets[n].crs_wkt for n in numbers}}
        groups: dict[Resampling, list[_Placed]] = defaultdict(list)
        group: list[_Placed] = []
        for number in numbers:
            north_up = NorthUp(self.assets[number])
            if group and (steps := north_up.whole_pixels_from(group[0].north_up)):  # the usual case, and quick
                left, top = group[0].window.col_off + steps[1], group[0].window.row_off + steps[0]
            else:
                resampling, (row, col) = Resampling.of(geobox, ~north_up.transform @ to_crs[north_up.asset.crs_wkt])
                group, left, top = groups[resampling], -col, -row
            group.append(_Placed(number, north_up, Window(left, top, north_up.width, north_up.height)))
        return groups


class _LayerReads:
    """Reads the layers of one geobox, and notes what was lost and, where assets overlap, which shows what."""

    def __init__(self, mosaic: Mosaic, *, overlapping: bool) -> None:
        self._mosaic, self._overlapping = mosaic, overlapping
        self.losses: dict[tuple[int, str], list[Window]] = defaultdict(list)
        self.claims: list[Claim] = []

    def layer(self, resampling: Resampling, group: list[_Placed], part: Window) -> Layer | None:
        """Return what a group of assets shows of a part of the geobox."""
        target = windows.shared(resampling.target_window(union(*(each.window for each in group))), part)
        if target is None:
            return None
        source = resampling.source_window(target)
        wanted = [(each, window) for each in group if (window := windows.shared(each.window, source))]
        if not wanted:
            return None
        chips = list(zip((window for _, window in wanted), self._chips(wanted), strict=True))
        grades = [collars.grade(chip.pixels, chip.present) for _, chip in chips] if self._overlapping else []
        for (each, window), grade in zip(wanted, grades, strict=False):
            to_chip = Affine.translation(-window.col_off, -window.row_off) @ resampling.to_source
            self.claims.append(Claim.of(each.number, grade, to_chip, max(resampling.shrink)))
        pixels, present, firm = paste(chips, source, grades)
        if present is None or present.min():
            cover = np.broadcast_to(np.uint8(255), windows.shape_of(target))
        else:
            cover = resampling.resample(present, target)
        firm = cover if firm is None else resampling.resample(firm, target)
        return Layer(target, resampling.resample(pixels, target), cover, firm)

    def _chips(self, wanted: list[tuple[_Placed, Window]]) -> Iterator[Chip]:
        reads = [
            (each.north_up.asset, each.north_up.own_window(windows.relative(window, each.window)))
            for each, window in wanted
        ]
        for (placed, _), (asset, own), raw in zip(wanted, reads, self._mosaic.reader.read_each(reads), strict=True):
            chip = placed.north_up.chip(own, raw, self._mosaic.stretches.get(asset.tones))
            for lost, why in chip.losses:
                self.losses[placed.number, why].append(lost)
            yield chip


def _parts(whole: Window, count: int) -> list[Window]:
    """Cut a geobox into `count` × `count` windows, so that fine imagery is never held whole."""
    return list(windows.cut(whole, *([side * i // count for i in range(count)] for side in windows.shape_of(whole))))


def _without_collars(mask: np.ndarray, pixels: np.ndarray, gsd_m: float) -> np.ndarray:
    cells = cv2.resize(pixels, None, fx=1 / MASK_CELL_PX, fy=1 / MASK_CELL_PX, interpolation=cv2.INTER_NEAREST)
    return mask[: cells.shape[0], : cells.shape[1]] & ~collars.collar(cells, gsd_m * MASK_CELL_PX)
