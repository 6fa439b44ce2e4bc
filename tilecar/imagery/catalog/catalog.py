"""A delivery as a whole: its assets in order, their common CRS, and what is wrong with it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import shapely
from rasterio.errors import NotGeoreferencedWarning

from tilecar.core.dates import span
from tilecar.core.errors import SourceError, UnreadableError
from tilecar.core.quiet import ignoring
from tilecar.core.urls import redact
from tilecar.gdal import archives, calls, remote
from tilecar.gdal.settings import Settings
from tilecar.gdal.versions import REQUESTS_AT_ONCE, Version, read_versions
from tilecar.imagery.asset import Asset
from tilecar.imagery.catalog import companions
from tilecar.imagery.catalog.header import Hints, NotImageryError, read_header
from tilecar.imagery.catalog.overlap import Overlap, measure_overlap
from tilecar.imagery.catalog.sources import Entry, list_sources
from tilecar.imagery.footprints import place_assets
from tilecar.imagery.options import ImageryOptions, Source, paths_of, source_names


@dataclass
class Catalog:
    """What was found. It can be scanned if it has no blockers."""

    assets: list[Asset] = field(default_factory=list)
    """In order of precedence: the finest first, then by name."""
    crs_wkt: str = ""
    footprints: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    unreadable: dict[str, str] = field(default_factory=dict)
    """Files whose very place is unknown, each with the reason."""
    passed_over: dict[str, NotImageryError] = field(default_factory=dict)
    blockers: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    """Every file that was looked at and is, or may be, part of the imagery."""
    versions: dict[str, Version] = field(default_factory=dict, repr=False)
    """Of every file behind the assets, from before any pixel was read."""

    @cached_property
    def ground(self) -> shapely.Geometry:
        """All the footprints as one."""
        return shapely.union_all(self.footprints)

    @cached_property
    def overlap(self) -> Overlap:
        """How much the assets cover each other."""
        return measure_overlap(self.footprints, self.ground)

    @property
    def warnings(self) -> list[str]:
        """What was passed over, in one line, and one line for each remark on the files."""
        noted: dict[str, list[str]] = defaultdict(list)
        for asset in self.assets:
            for note in asset.notes:
                noted[note].append(asset.name)
        more = {note: f" and {len(names) - 1:,} more" * (len(names) > 1) for note, names in noted.items()}
        remarks = [redact(f"{names[0]}{more[note]}: {note}.") for note, names in noted.items()]
        return companions.one_line(self.passed_over) + remarks if self.assets else []

    def provenance(self, wanted: np.ndarray) -> dict[str, Any]:
        """Return the `date` and the `attribution` of the assets for which `wanted` is true."""
        assets = list(compress(self.assets, wanted))
        credits = dict.fromkeys(credit for asset in assets for credit in asset.attribution)
        return {"date": span(asset.date for asset in assets), "attribution": list(credits)}

    def check(self) -> None:
        """Raise `SourceError` if it cannot be scanned."""
        if self.blockers:
            more = f" ({len(self.blockers) - 1} more: see tilecar inspect.)" if len(self.blockers) > 1 else ""
            raise SourceError(self.blockers[0] + more)

    def pass_over(self, errors: Mapping[int, NotImageryError]) -> None:
        """Take out the assets with these numbers."""
        self.passed_over |= {self.assets[number].name: error for number, error in errors.items()}
        stays = ~np.isin(np.arange(len(self.assets)), list(errors))
        self.assets, self.footprints = list(compress(self.assets, stays)), self.footprints[stays]

    def judge_whole(self, source: Source, *, allow_overlap: bool) -> None:
        """Once the assets are settled, add a blocker if there are none, or if they look like two flights."""
        if not self.assets:
            rasters = [str(error) for error in self.passed_over.values() if error.what]
            nothing = f"{', '.join(source_names(source)) or 'The source'} holds no imagery. Give orthophotos."
            self.blockers = self.blockers or [*self.unreadable.values()] or rasters or [nothing]
            return
        bundle = self.assets[0].bundle
        is_one_bundle = bundle and all(asset.bundle == bundle for asset in self.assets)
        if self.overlap.is_heavy and not (allow_overlap or is_one_bundle):
            example = " and ".join(self.assets[i].name for i in self.overlap.example or ())
            self.blockers.append(
                f"{self.overlap.share:.0%} of the ground is covered more than once, for example by {example}, as when "
                "two flights share a folder. Name only the files of one flight, or pass --allow-overlap to use the "
                "finest file, and then the first by name, in each place."
            )


def read_catalog(source: Source, options: ImageryOptions, gsd_m: float, settings: Settings) -> Catalog:
    """Read the headers of all that `source` stands for. Problems are collected in the result, not raised."""
    catalog, hints = Catalog(), Hints(gsd_m, options.crs_wkt, options.bands)
    try:
        if (sources := paths_of(source)) is not None:
            named = _add_files(catalog, _read_headers(sources, hints, settings))
        else:
            from tilecar.imagery.catalog.arrays import describe_array

            catalog.assets = [describe_array(source, hints)]
            named = {catalog.assets[0].name}
        if catalog.assets:
            _place(catalog, named)
    except SourceError as error:
        catalog.assets, catalog.footprints = [], catalog.footprints[:0]
        catalog.blockers.append(str(error))
    paths = (archives.outermost(part.path) for asset in catalog.assets for part in asset.parts)
    catalog.versions = read_versions(paths, settings)
    return catalog


def _read_headers(sources: list[str], hints: Hints, settings: Settings) -> dict[Entry, Asset | SourceError]:
    def read(entry: Entry) -> Asset | SourceError:
        try:
            return read_header(entry, hints)
        except SourceError as error:
            return error

    try:
        entries = calls.call(lambda: list_sources(sources), settings)
    except TimeoutError as error:
        raise SourceError(f"{sources[0]} could not be listed: {error}. Check the connection.") from None
    threads = REQUESTS_AT_ONCE if any(remote.is_remote(entry.path) for entry in entries) else 1
    with ignoring(NotGeoreferencedWarning):  # such a file gets a message of ours
        answers = calls.call_each(read, entries, settings, threads)
    return {
        entry: UnreadableError(f"{entry.name} could not be opened: {answer}. Check the connection.")
        if isinstance(answer, TimeoutError)
        else answer
        for entry, answer in zip(entries, answers, strict=True)
    }


def _add_files(catalog: Catalog, outcomes: dict[Entry, Asset | SourceError]) -> set[str]:
    """Fill in the catalogue's files, and return the names of those that the user named."""
    delivery = companions.sort_files(outcomes)
    catalog.assets, catalog.unreadable, catalog.passed_over = delivery.assets, delivery.unreadable, delivery.passed_over
    catalog.blockers += delivery.refused
    paths = [entry.path for entry, outcome in outcomes.items() if entry.named or getattr(outcome, "what", True)]
    paths += [part.path for asset in outcomes.values() if isinstance(asset, Asset) for part in asset.parts]
    catalog.inputs = list(dict.fromkeys(map(archives.outermost, paths)))
    return {entry.name for entry in outcomes if entry.named}


def _place(catalog: Catalog, named: set[str]) -> None:
    """Order the assets, put them in one CRS, and take out the unnamed ones that only repeat others."""
    catalog.assets.sort(key=lambda asset: (float(f"{max(asset.pixel_m):.2g}"), asset.name))
    catalog.crs_wkt, catalog.footprints = place_assets(catalog.assets)
    found = companions.duplicates(catalog.assets, catalog.footprints)
    catalog.pass_over(
        {n: NotImageryError("", what) for n, what in found.items() if catalog.assets[n].name not in named}
    )
