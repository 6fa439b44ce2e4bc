"""A delivery as a whole: its tiles in order, their common CRS, and what is wrong with it."""

import os
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError

from tilecar.core.errors import SettingError, SourceError, UnreadableError
from tilecar.core.grid import corners
from tilecar.core.ground import area_m2, crs_name, crs_of, nominal_unit_m, reproject, same_crs
from tilecar.core.urls import is_foreign, redact
from tilecar.imagery import gdal
from tilecar.imagery.bands import parse_roles
from tilecar.imagery.header import Hints, NotImageryError, read_header
from tilecar.imagery.mosaic import Mosaic
from tilecar.imagery.overlap import Overlap, measure_overlap
from tilecar.imagery.reader import Reader
from tilecar.imagery.sampling import sample_stretches, settle_alpha, stretched_dtypes
from tilecar.imagery.sources import Entry, list_sources
from tilecar.imagery.stretch import Stretch
from tilecar.imagery.tile import Tile

if TYPE_CHECKING:
    import xarray

Source: TypeAlias = Union[str, os.PathLike[str], Sequence[str | os.PathLike[str]], "xarray.DataArray"]
"""A file, folder, glob, URL or list file; several of those; or an array."""

MAX_AREA_KM2 = 100_000


@dataclass
class Survey:
    """What was found. It can be scanned if it has no blockers."""

    reader: Reader
    tiles: list[Tile] = field(default_factory=list)
    """In order of precedence: the finest first, then by name."""
    crs_wkt: str = ""
    footprints: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    unreadable: dict[str, str] = field(default_factory=dict)
    """Files whose very place is unknown, each with the reason."""
    blockers: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    """Every file that was looked at and is, or may be, part of the imagery."""

    @cached_property
    def ground(self) -> shapely.Geometry:
        """All the footprints as one."""
        return shapely.union_all(self.footprints)

    @cached_property
    def overlap(self) -> Overlap:
        """How much the tiles cover each other."""
        return measure_overlap(self.footprints, self.ground)

    @property
    def stretched_dtypes(self) -> list[str]:
        """The data types that need a stretch."""
        return stretched_dtypes(self.tiles)

    def check(self) -> None:
        """Raise `SourceError` if the survey cannot be scanned."""
        if self.blockers:
            more = f" ({len(self.blockers) - 1} more: see tilecar inspect.)" if len(self.blockers) > 1 else ""
            raise SourceError(self.blockers[0] + more)

    def stretches(self, override: Sequence[float] | None = None) -> dict[str, Stretch]:
        """Return a stretch for each data type of more than 8 bits: the user's, or one from a sample."""
        if override is None:
            return sample_stretches(self.tiles, self.footprints, self.crs_wkt, self.reader)
        if len(override) != 2 or not -np.inf < override[0] < override[1] < np.inf:
            raise SettingError("--stretch takes the values for black and for white, as in --stretch 0,4095.")
        return dict.fromkeys(self.stretched_dtypes, Stretch(*map(float, override)))

    def mosaic(self, stretches: Mapping[str, Stretch]) -> Mosaic:
        """Return the tiles as one picture."""
        return Mosaic(self.tiles, self.footprints, stretches, self.reader)


def open_survey(
    source: Source,
    gsd_m: float,
    *,
    crs: str | CRS | None = None,
    bands: str | Sequence[str] | None = None,
    allow_overlap: bool = False,
    read_timeout_s: float = 120,
) -> Survey:
    """Read the headers of all that `source` stands for. Problems are collected in the result, not raised."""
    hints = Hints(gsd_m, _parse_crs(crs), parse_roles(bands) if bands else None)
    survey = Survey(Reader(gdal.current_settings(read_timeout_s), read_timeout_s))
    try:
        if (sources := _paths(source)) is not None:
            tiles = _read_files(survey, list_sources(sources, survey.reader.settings), hints)
        else:
            from tilecar.imagery.arrays import describe_array

            tiles = [describe_array(source, hints)]
        if not tiles:
            survey.blockers = survey.blockers or [*survey.unreadable.values()] or survey.warnings or ["No source."]
            survey.warnings = []
            return survey
        tiles.sort(key=lambda tile: (float(f"{max(tile.pixel_m):.2g}"), tile.name))
        survey.tiles = tiles if hints.roles and "alpha" in hints.roles else settle_alpha(tiles, survey.reader)
        _place(survey)
    except SourceError as error:
        survey.tiles = []
        survey.blockers.append(str(error))
        return survey
    finally:
        survey.reader.close()
    _judge(survey, allow_overlap)
    return survey


def _paths(source: Source) -> list[str] | None:
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    if hasattr(source, "dims"):
        return None
    try:
        return [os.fspath(each) for each in source]
    except TypeError:
        raise SourceError(
            f"A {type(source).__name__} cannot be scanned. Give paths or URLs, or an xarray DataArray with a CRS."
        ) from None


def source_names(source: Source) -> list[str]:
    """Return the sources as they are recorded: without credentials, and good from any working folder."""
    paths = _paths(source)
    return [] if paths is None else [redact(p) if is_foreign(p) else os.path.abspath(p) for p in paths]  # noqa: PTH100


def _parse_crs(crs: str | CRS | None) -> str | None:
    try:
        return None if crs is None else CRS.from_user_input(crs).to_wkt()
    except ProjError:
        raise SettingError(f"--crs {crs}: no such CRS. Give a code such as EPSG:25832, or WKT.") from None


def _read_files(survey: Survey, entries: list[Entry], hints: Hints) -> list[Tile]:
    settings = survey.reader.settings

    def read(batch: list[Entry]) -> list[tuple[Entry, Tile | SourceError]]:
        outcomes: list[tuple[Entry, Tile | SourceError]] = []
        with gdal.configured(settings):
            for entry in batch:
                try:
                    outcomes.append((entry, read_header(entry, hints, settings)))
                except SourceError as error:
                    outcomes.append((entry, error))
        return outcomes

    threads = 16 if any(entry.stored.startswith("/vsi") for entry in entries) else 1  # they wait, not work
    with ThreadPoolExecutor(threads) as pool:
        size = 1 if threads > 1 else 100
        batches = pool.map(read, (entries[i : i + size] for i in range(0, len(entries), size)))
        return _sift(survey, dict(outcome for batch in batches for outcome in batch))


def _sift(survey: Survey, outcomes: dict[Entry, Tile | SourceError]) -> list[Tile]:
    """Tell the imagery from the other things that lie in a delivery's folders."""
    tiles = {entry: tile for entry, tile in outcomes.items() if isinstance(tile, Tile)}
    paths = {entry.path for entry in tiles}
    members: set[str] = set()
    for entry, tile in list(tiles.items()):
        if entry.suffix == ".vrt" and not entry.named and tile.parts and paths.issuperset(tile.parts):
            del tiles[entry]  # an index of files that are scanned anyway
        else:
            members.update(tile.parts)
    has_colour = any(len(tile.bands.shown) == 3 for tile in tiles.values())
    widths: dict[str, list[int]] = {}
    for entry, tile in tiles.items():
        widths.setdefault(entry.suffix, []).append(tile.width)

    kept = []
    for entry, outcome in outcomes.items():
        if entry.named or not isinstance(outcome, NotImageryError):
            survey.inputs += [entry.stored, *(outcome.parts if isinstance(outcome, Tile) else ())]
        if entry.path in members and not entry.named:
            continue
        if isinstance(outcome, Tile):
            if has_colour and not entry.named and len(outcome.bands.shown) == 1 and outcome.dtype[0] == "f":
                survey.warnings.append(f"Skipped: {entry.name} looks like an elevation model. Name it to scan it.")
            elif entry in tiles:
                kept.append(outcome)
        elif isinstance(outcome, UnreadableError):
            survey.unreadable[entry.name] = str(outcome)
        elif entry.named or not isinstance(outcome, NotImageryError):
            survey.blockers.append(str(outcome))
        elif outcome.width_px and outcome.width_px > statistics.median(widths.get(entry.suffix, [np.inf])) / 2:
            survey.unreadable[entry.name] = str(outcome)  # just like the tiles, but without its world file
        elif entry.suffix != ".gpkg" or not tiles:
            survey.warnings.append(f"Skipped: {outcome}" if tiles else str(outcome))
    return kept


def _place(survey: Survey) -> None:
    """Choose the CRS that holds the most ground, and put every footprint in it."""
    outlines = shapely.polygons([corners(tile.transform, tile.height, tile.width) for tile in survey.tiles])
    wkts = np.array([tile.crs_wkt for tile in survey.tiles], object)
    areas = Counter({wkt: round(area_m2(outlines[wkts == wkt], wkt)) for wkt in sorted(set(wkts))})
    if areas.total() > MAX_AREA_KM2 * 1e6:
        largest = max(survey.tiles, key=lambda tile: tile.height * tile.width)
        raise SourceError(
            f"The imagery claims {areas.total() / 1e6:,.0f} km², and one scan takes at most {MAX_AREA_KM2:,}. "
            f"Check the header of {largest.name}, or scan the region in parts."
        )
    survey.crs_wkt = max(areas, key=lambda wkt: sum(areas[other] for other in areas if same_crs(wkt, other)))
    for wkt in areas:
        if same_crs(wkt, survey.crs_wkt):
            continue
        dense = shapely.segmentize(outlines[wkts == wkt], 100 / nominal_unit_m(wkt))
        try:
            moved = reproject(dense, wkt, survey.crs_wkt)
        except (ProjError, shapely.errors.GEOSException):
            moved = None
        if moved is None or not np.isfinite(shapely.area(moved)).all():
            name = next(tile.name for tile in survey.tiles if tile.crs_wkt == wkt)
            raise SourceError(
                f"{name} is in {crs_name(wkt)} and cannot be placed in {crs_name(survey.crs_wkt)}, "
                "the CRS of most of the imagery. Scan it on its own."
            )
        outlines[wkts == wkt] = moved
    survey.crs_wkt = crs_of(survey.crs_wkt).to_wkt()
    # Rounded to about a millimetre, so that neighbours' edges meet exactly.
    step = 10.0 ** round(np.log10(1e-3 / nominal_unit_m(survey.crs_wkt)))
    survey.footprints = shapely.transform(outlines, lambda points: np.floor(points / step + 0.4937) * step)


def _judge(survey: Survey, allow_overlap: bool) -> None:
    overlap, first = survey.overlap, survey.tiles[0]
    is_one_bundle = first.bundle and all(tile.bundle == first.bundle for tile in survey.tiles)
    if overlap.is_heavy and not (allow_overlap or is_one_bundle):
        example = " and ".join(survey.tiles[i].name for i in overlap.example or ())
        survey.blockers.append(
            f"{overlap.share:.0%} of the ground is covered more than once, for example by {example}, as when two "
            "flights share a folder. Name only the files of one flight, or pass --allow-overlap to use the "
            "finest file, and then the first by name, in each place."
        )
