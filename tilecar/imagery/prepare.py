"""The one way from a source to pixels: catalogue it, sample it, and make it a mosaic."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilecar.core.crs import area_m2
from tilecar.core.grid import Grid
from tilecar.gdal.settings import current_settings
from tilecar.imagery.catalog.catalog import Catalog, read_catalog
from tilecar.imagery.catalog.header import NotImageryError
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.imagery.read import photograph
from tilecar.imagery.read.mosaic import Mosaic
from tilecar.imagery.read.patches import Sampler, settle_alpha
from tilecar.imagery.read.reader import Reader
from tilecar.imagery.read.stretch import Stretch
from tilecar.imagery.services.raster import server_of, store_of

_FILES_JUDGED, _LEAST_JUDGED_M2 = 32, 5000
"""So many files, of this size or more, are also judged each by itself."""


@dataclass(frozen=True)
class Imagery:
    """A source, ready to be read at one resolution. Leaving its `with` block closes its files."""

    catalog: Catalog
    mosaic: Mosaic
    gsd_m: float

    def grid(self, halo_px: int) -> Grid:
        """Return the working grid in the imagery's CRS."""
        return Grid(self.catalog.crs_wkt, self.gsd_m, halo_px)

    @property
    def stretches(self) -> dict[str, tuple[float, float]]:
        """Black and white by data type, as they are recorded."""
        return {dtype: (each.low, each.high) for dtype, each in self.mosaic.stretches.items()}

    def stretched(self, recorded: Mapping[str, tuple[float, float]]) -> "Imagery":
        """Return it with the stretches of an earlier scan, if those are for the data types that it has."""
        if set(recorded) - {"uint8"} != set(self.mosaic.stretches) - {"uint8"}:
            return self
        stretches = {dtype: Stretch(*limits) for dtype, limits in recorded.items()}
        return replace(self, mosaic=Mosaic(self.catalog.assets, self.catalog.footprints, stretches, self.mosaic.reader))

    def __enter__(self) -> "Imagery":
        return self

    def __exit__(self, *error: object) -> None:
        self.mosaic.reader.close()


def open_imagery(source: Source, options: ImageryOptions, gsd_m: float) -> Imagery:
    """Prepare a source, and raise `SourceError` if it cannot be scanned."""
    imagery = prepare(source, options, gsd_m)
    imagery.catalog.check()
    return imagery


def prepare(source: Source, options: ImageryOptions, gsd_m: float) -> Imagery:
    """Prepare a source as far as it can be. What stands in the way is in the catalogue's `blockers`."""
    catalog = read_catalog(source, options, gsd_m, current_settings(options.read_timeout_s))
    reader = Reader(catalog.settings, (asset.origin for asset in catalog.assets if asset.is_alone))
    try:
        if "alpha" not in (options.bands or ()):
            catalog.assets = settle_alpha(catalog.assets, reader)
        stretches = _judge_pixels(catalog, reader, options)
    except BaseException:
        reader.stop()
        raise
    finally:
        reader.close()
    catalog.judge_whole(source, allow_overlap=options.allow_overlap)
    if options.stretch:
        # It is meant for the deeper data if there is any, and otherwise for 8 bits if it can be.
        dtypes = set(stretches) - {"uint8"} or ({"uint8"} if 1 < options.stretch[1] <= 255 else set())
        stretches |= dict.fromkeys(dtypes, Stretch(*options.stretch))
    return Imagery(catalog, Mosaic(catalog.assets, catalog.footprints, stretches, reader), gsd_m)


def _judge_pixels(catalog: Catalog, reader: Reader, options: ImageryOptions) -> dict[str, Stretch]:
    """Take what is no usable photograph out of the catalogue, and return the stretches that the rest needs."""
    kinds: dict[tuple[str, int], list[int]] = defaultdict(list)
    for number, asset in enumerate(catalog.assets):
        if not (options.scanned_gsd_m and store_of(asset)):  # the scan has judged those, and recorded their stretch
            kinds[asset.tones, len(asset.bands.shown)].append(number)
    stretches: dict[str, Stretch] = {}
    faults: dict[int, str] = {}
    for (dtype, _), numbers in sorted(kinds.items()):  # colour comes last, so its stretch is the one that stays
        verdict = _judge(catalog, numbers, reader)
        faults |= dict.fromkeys(numbers, verdict.fault) if verdict.fault else _odd_ones(catalog, numbers, reader)
        if verdict.stretch:
            stretches[dtype] = verdict.stretch
        for number in numbers if verdict.is_soft else ():
            asset = catalog.assets[number]
            catalog.assets[number] = replace(asset, notes=(*asset.notes, photograph.SOFT))
    message = "{} is no usable photograph: {}. Give orthophotos of 30 cm or finer."
    catalog.pass_over(
        {
            number: NotImageryError(message.format(catalog.assets[number].name, why), why)
            for number, why in faults.items()
        }
    )
    return stretches


def _odd_ones(catalog: Catalog, numbers: list[int], reader: Reader) -> dict[int, str]:
    """Return why single large files among good ones are no photographs. A blank one is merely nodata."""
    numbers = [number for number in numbers if not store_of(catalog.assets[number])]
    some = numbers[:: len(numbers) // _FILES_JUDGED + 1] if len(numbers) > 1 else []
    large = [number for number in some if area_m2(catalog.footprints[number], catalog.crs_wkt) > _LEAST_JUDGED_M2]
    faults = {number: _judge(catalog, [number], reader).fault for number in large}
    return {number: fault for number, fault in faults.items() if fault and fault != photograph.BLANK}


def _judge(catalog: Catalog, numbers: list[int], reader: Reader) -> photograph.Verdict:
    assets = [catalog.assets[number] for number in numbers]
    if all(asset.bundle for asset in assets):  # cut from imagery that was judged, and stretched
        return photograph.Verdict()
    if all(asset.says_heights for asset in assets):
        return photograph.Verdict(photograph.HEIGHTS)
    sampler = Sampler(assets, catalog.footprints[numbers], catalog.crs_wkt, reader)
    is_8_bit, is_one_band, is_served = (
        assets[0].tones == "uint8",
        len(assets[0].bands.shown) == 1,
        any(map(server_of, assets)),
    )
    verdict = photograph.judge(sampler, is_8_bit=is_8_bit, is_one_band=is_one_band, is_costly=is_served)
    # Where a server has tiles is known only after the scan.
    return photograph.Verdict() if is_served and verdict.fault == photograph.BLANK else verdict
