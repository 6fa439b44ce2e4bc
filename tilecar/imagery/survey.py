"""A delivery as a whole: its tiles in order, their common CRS, and what is wrong with it."""

import os
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.errors import NotGeoreferencedWarning

from tilecar.core.errors import SettingError, SourceError, UnreadableError
from tilecar.core.ground import area_m2
from tilecar.core.urls import is_foreign, redact
from tilecar.imagery import archives, companions, gdal, photograph, remote
from tilecar.imagery.bands import parse_roles
from tilecar.imagery.footprints import place_tiles
from tilecar.imagery.header import Hints, NotImageryError, read_header
from tilecar.imagery.mosaic import Mosaic
from tilecar.imagery.overlap import Overlap, measure_overlap
from tilecar.imagery.reader import Reader
from tilecar.imagery.sampling import Sampler, settle_alpha
from tilecar.imagery.sidecars import read_prj
from tilecar.imagery.sources import Entry, list_sources
from tilecar.imagery.stretch import Stretch
from tilecar.imagery.tile import Tile
from tilecar.imagery.versions import REQUESTS_AT_ONCE, Version, read_versions, refuse_changed

if TYPE_CHECKING:
    import xarray

Source: TypeAlias = Union[str, os.PathLike[str], Sequence[str | os.PathLike[str]], "xarray.DataArray"]
"""A file, folder, glob, URL or list file; several of those; or an array."""

_FILES_JUDGED, _LEAST_JUDGED_M2 = 32, 5000
"""So many files, of this size or more, are also judged each by itself."""


@dataclass
class Survey:
    """What was found. It can be scanned if it has no blockers."""

    reader: Reader
    tiles: list[Tile] = field(default_factory=list)
    """In order of precedence: the finest first, then by name."""
    crs_wkt: str = ""
    footprints: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    sampled_stretches: dict[str, Stretch] = field(default_factory=dict)
    """By data type: for each of more than 8 bits, and for `uint8` if that is dull."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Files whose very place is unknown, each with the reason."""
    passed_over: dict[str, NotImageryError] = field(default_factory=dict)
    blockers: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    """Every file that was looked at and is, or may be, part of the imagery."""
    versions: dict[str, Version] = field(default_factory=dict, repr=False)
    """Of every file behind the tiles, from before any pixel was read."""

    @cached_property
    def ground(self) -> shapely.Geometry:
        """All the footprints as one."""
        return shapely.union_all(self.footprints)

    @cached_property
    def overlap(self) -> Overlap:
        """How much the tiles cover each other."""
        return measure_overlap(self.footprints, self.ground)

    @property
    def warnings(self) -> list[str]:
        """What was passed over, in one line, and one line for each remark on the files."""
        noted: dict[str, list[str]] = defaultdict(list)
        for tile in self.tiles:
            for note in tile.notes:
                noted[note].append(tile.name)
        more = {note: f" and {len(names) - 1:,} more" * (len(names) > 1) for note, names in noted.items()}
        remarks = [redact(f"{names[0]}{more[note]}: {note}.") for note, names in noted.items()]
        return companions.one_line(self.passed_over) + remarks if self.tiles else []

    def check(self) -> None:
        """Raise `SourceError` if the survey cannot be scanned."""
        if self.blockers:
            more = f" ({len(self.blockers) - 1} more: see tilecar inspect.)" if len(self.blockers) > 1 else ""
            raise SourceError(self.blockers[0] + more)

    def check_unchanged(self) -> None:
        """Raise `SourceError` if a file has changed since the survey was opened."""
        refuse_changed(self.versions, self.reader.settings, self.reader.timeout_s)

    def takes(self, stretches: Mapping[str, Stretch]) -> bool:
        """Tell whether stretches that were chosen earlier are for this survey's data types."""
        return set(stretches) - {"uint8"} == set(self.sampled_stretches) - {"uint8"}

    def stretches(self, override: Sequence[float] | None = None) -> dict[str, Stretch]:
        """Return the sampled stretches, or the user's: for the deeper data if there is any, or else for 8 bits."""
        if override is None:
            return self.sampled_stretches
        if len(override) != 2 or not -np.inf < override[0] < override[1] < np.inf:
            raise SettingError("--stretch takes the values for black and for white, as in --stretch 0,4095.")
        dtypes = set(self.sampled_stretches) - {"uint8"} or ({"uint8"} if 1 < override[1] <= 255 else set())
        return self.sampled_stretches | dict.fromkeys(dtypes, Stretch(*map(float, override)))

    def mosaic(self, stretches: Mapping[str, Stretch]) -> Mosaic:
        """Return the tiles as one picture."""
        return Mosaic(self.tiles, self.footprints, stretches, self.reader)

    def pass_over(self, errors: Mapping[int, NotImageryError]) -> None:
        """Take out the tiles with these numbers."""
        self.passed_over |= {self.tiles[number].name: error for number, error in errors.items()}
        stays = ~np.isin(np.arange(len(self.tiles)), list(errors))
        self.tiles, self.footprints = list(compress(self.tiles, stays)), self.footprints[stays]


def open_survey(
    source: Source,
    gsd_m: float,
    *,
    crs: str | os.PathLike[str] | CRS | None = None,
    bands: str | Sequence[str] | None = None,
    allow_overlap: bool = False,
    read_timeout_s: float = gdal.READ_TIMEOUT_S,
) -> Survey:
    """Read the headers of all that `source` stands for, and sample it. Problems are collected, not raised."""
    hints = Hints(gsd_m, _parse_crs(crs), parse_roles(bands) if bands else None)
    survey = Survey(Reader(gdal.current_settings(read_timeout_s), read_timeout_s))
    try:
        named = _read_headers(survey, source, hints)
        if survey.tiles:
            survey.tiles.sort(key=lambda tile: (float(f"{max(tile.pixel_m):.2g}"), tile.name))
            survey.crs_wkt, survey.footprints = place_tiles(survey.tiles)
            _pass_over_duplicates(survey, named)
            paths = (archives.outermost(part.path) for tile in survey.tiles for part in tile.parts)
            survey.versions = read_versions(paths, survey.reader.settings, read_timeout_s)
            if not (hints.roles and "alpha" in hints.roles):
                survey.tiles = settle_alpha(survey.tiles, survey.reader)
            _judge_pixels(survey)
    except SourceError as error:
        survey.tiles = []
        survey.blockers.append(str(error))
    finally:
        survey.reader.close()
    if survey.tiles:
        _judge_overlap(survey, allow_overlap)
    elif not survey.blockers:
        rasters = [str(error) for error in survey.passed_over.values() if error.what]
        nothing = f"{', '.join(source_names(source)) or 'The source'} holds no imagery. Give orthophotos."
        survey.blockers = [*survey.unreadable.values()] or rasters or [nothing]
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


def crs_text(crs: str | os.PathLike[str] | CRS | None) -> str | None:
    """Return `--crs` as it is recorded: good without the file that it may name."""
    return None if crs is None else _parse_crs(crs) if os.path.isfile(str(crs)) else str(crs)  # noqa: PTH113


def _parse_crs(crs: str | os.PathLike[str] | CRS | None) -> str | None:
    try:
        if isinstance(crs, str | os.PathLike) and os.path.isfile(crs):  # noqa: PTH113 (WKT is too long for pathlib)
            return read_prj(os.fspath(crs))
        return None if crs is None else CRS.from_user_input(crs).to_wkt()
    except (ProjError, UnreadableError):
        raise SettingError(f"--crs {crs}: no such CRS. Give a code such as EPSG:25832, WKT, or a .prj file.") from None


def _read_headers(survey: Survey, source: Source, hints: Hints) -> set[str]:
    """Fill in the survey's files, and return the names of those that the user named."""
    if (sources := _paths(source)) is None:
        from tilecar.imagery.arrays import describe_array

        survey.tiles = [describe_array(source, hints)]
        return {survey.tiles[0].name}

    def read(entry: Entry) -> Tile | SourceError:
        try:
            return read_header(entry, hints)
        except SourceError as error:
            return error

    limits = survey.reader.settings, survey.reader.timeout_s
    try:
        entries = gdal.call(lambda: list_sources(sources), *limits)
    except TimeoutError as error:
        raise SourceError(f"{sources[0]} could not be listed: {error}. Check the connection.") from None
    threads = REQUESTS_AT_ONCE if any(remote.is_remote(entry.path) for entry in entries) else 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)  # such a file gets a message of ours
        answers = gdal.call_each(read, entries, *limits, threads)
    outcomes = {
        entry: UnreadableError(f"{entry.name} could not be opened: {each}. Check the connection.")
        if isinstance(each, TimeoutError)
        else each
        for entry, each in zip(entries, answers, strict=True)
    }
    delivery = companions.sort_files(outcomes)
    survey.tiles, survey.unreadable, survey.passed_over = delivery.tiles, delivery.unreadable, delivery.passed_over
    survey.blockers += delivery.refused
    paths = [entry.path for entry in entries if entry.named or getattr(outcomes[entry], "what", True)]
    paths += [part.path for tile in outcomes.values() if isinstance(tile, Tile) for part in tile.parts]
    survey.inputs = list(dict.fromkeys(map(archives.outermost, paths)))
    return {entry.name for entry in entries if entry.named}


def _pass_over_duplicates(survey: Survey, named: set[str]) -> None:
    found = companions.duplicates(survey.tiles, survey.footprints)
    survey.pass_over({n: NotImageryError("", what) for n, what in found.items() if survey.tiles[n].name not in named})


def _judge_pixels(survey: Survey) -> None:
    """Choose the stretches, and take out what is no usable photograph."""

    def judge(numbers: list[int]) -> photograph.Verdict:
        tiles = [survey.tiles[number] for number in numbers]
        if all(tile.bundle for tile in tiles):  # cut from imagery that was judged, and stretched
            return photograph.Verdict()
        sampler = Sampler(tiles, survey.footprints[numbers], survey.crs_wkt, survey.reader)
        is_one_band = all(len(tile.bands.shown) == 1 for tile in tiles)
        verdict = photograph.judge(sampler, is_8_bit=tiles[0].tones == "uint8", is_one_band=is_one_band)
        return photograph.Verdict(photograph.HEIGHTS) if all(tile.says_heights for tile in tiles) else verdict

    kinds: dict[tuple[str, int], list[int]] = defaultdict(list)
    for number, tile in enumerate(survey.tiles):
        kinds[tile.tones, len(tile.bands.shown)].append(number)
    faults: dict[int, str] = {}
    for (dtype, _), numbers in sorted(kinds.items()):  # colour comes last, so its stretch is the one that stays
        verdict = judge(numbers)
        if verdict.fault:
            faults |= dict.fromkeys(numbers, verdict.fault)
            continue
        for number in numbers if verdict.is_soft else ():
            survey.tiles[number] = replace(survey.tiles[number], notes=(*survey.tiles[number].notes, photograph.SOFT))
        if verdict.stretch:
            survey.sampled_stretches[dtype] = verdict.stretch
        for number in numbers[:: len(numbers) // _FILES_JUDGED + 1] if len(numbers) > 1 else ():
            is_large = area_m2(survey.footprints[number], survey.crs_wkt) > _LEAST_JUDGED_M2
            if is_large and (fault := judge([number]).fault) in (photograph.ENLARGED, photograph.HEIGHTS):
                faults[number] = fault
    remedy = "Give orthophotos of 30 cm or finer."
    errors = {
        number: NotImageryError(f"{survey.tiles[number].name} is no usable photograph: {fault}. {remedy}", fault)
        for number, fault in faults.items()
    }
    survey.pass_over(errors)


def _judge_overlap(survey: Survey, allow_overlap: bool) -> None:
    overlap, first = survey.overlap, survey.tiles[0]
    is_one_bundle = first.bundle and all(tile.bundle == first.bundle for tile in survey.tiles)
    if overlap.is_heavy and not (allow_overlap or is_one_bundle):
        example = " and ".join(survey.tiles[i].name for i in overlap.example or ())
        survey.blockers.append(
            f"{overlap.share:.0%} of the ground is covered more than once, for example by {example}, as when two "
            "flights share a folder. Name only the files of one flight, or pass --allow-overlap to use the "
            "finest file, and then the first by name, in each place."
        )
