"""A delivery as a whole: its assets in order, their common CRS, and what is wrong with it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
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
from tilecar.gdal.settings import Settings, current_settings
from tilecar.gdal.versions import REQUESTS_AT_ONCE, Version, read_versions
from tilecar.imagery.asset import Asset
from tilecar.imagery.catalog import companions
from tilecar.imagery.catalog.header import Hints, NotImageryError, read_header
from tilecar.imagery.catalog.overlap import Overlap, measure_overlap
from tilecar.imagery.catalog.sources import Entry, list_sources
from tilecar.imagery.catalog.tiled import Services
from tilecar.imagery.footprints import place_assets
from tilecar.imagery.options import ImageryOptions, Source, paths_of, source_names
from tilecar.imagery.resolution import serving_m
from tilecar.imagery.services.busy import is_busy, wait_until_served
from tilecar.imagery.services.session import Session, connections

_BUSY_ROUNDS = 2
_FEW_FILES = 4
"""Up to this many remote files leave connections to spare, on which their sidecars are looked for."""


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
    settings: Settings = field(default_factory=current_settings)
    """Under which its files are read."""
    sources: list[str] = field(default_factory=list)
    """As they are recorded."""
    layer: str | None = None
    """The layer that was chosen, if the services agree in it."""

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

    @property
    def requests_at_once(self) -> int:
        """How many of its remote files may be asked about together."""
        return _at_once(any(asset.is_listed for asset in self.assets))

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
            dates = sorted({asset.date[:10] for asset in self.assets if asset.is_listed and asset.date})
            if len(dates) > 1:
                self.blockers.append(
                    f"The items in the area are from several flights, which cover {self.overlap.share:.0%} of it more "
                    f"than once: {', '.join(dates[:20])}. Choose one by adding datetime=FIRST/LAST to the address's "
                    "query, with days such as 2026-04-12."
                )
                return
            self.blockers.append(
                f"{self.overlap.share:.0%} of the ground is covered more than once, for example by {example}, as when "
                "two flights share a folder. Name only the files of one flight, or pass --allow-overlap to use the "
                "finest file, and then the first by name, in each place."
            )


def read_catalog(source: Source, options: ImageryOptions, gsd_m: float, settings: Settings) -> Catalog:
    """Read the headers of all that `source` stands for. Problems are collected in the result, not raised."""
    coarsest_m = gsd_m if options.scanned_gsd_m else serving_m(gsd_m)  # pictures for people are kept sharp
    catalog, hints = Catalog(), Hints(gsd_m, coarsest_m, options.crs_wkt, options.bands)
    try:
        if (sources := paths_of(source)) is not None:
            services = Services(options, gsd_m, settings)
            found = [
                each
                for entry in _list(sources, settings)
                for each in (services.open(entry) if entry.is_service else [entry])
            ]
            settings = services.file_settings
            if options.layer is not None and not (services.layers or options.scanned_gsd_m):
                raise SourceError(
                    f"--layer {options.layer} is for a web service, and the source is none. Leave it out."
                )
            named = _add_files(
                catalog, _read_headers([each for each in found if isinstance(each, Entry)], hints, settings)
            )
            named |= _add_tiles(catalog, [each for each in found if isinstance(each, Asset)])
            catalog.sources = source_names(source, services.mere_files)
            catalog.layer = services.layers[0] if len(set(services.layers)) == 1 else options.layer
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
    catalog.settings, alone = settings, {asset.origin for asset in catalog.assets if asset.is_alone}
    catalog.versions = read_versions(paths, settings, catalog.requests_at_once, alone)
    return catalog


def _list(sources: list[str], settings: Settings) -> list[Entry]:
    try:
        return calls.call(lambda: list_sources(sources), settings)
    except TimeoutError as error:
        raise SourceError(f"{source_names(sources)[0]} could not be listed: {error}. Check the connection.") from None


def _read_headers(entries: list[Entry], hints: Hints, settings: Settings) -> dict[Entry, Asset | SourceError]:
    def read(entry: Entry) -> Asset | SourceError:
        try:
            return read_header(entry, hints, settings if len(entries) <= _FEW_FILES else None)
        except SourceError as error:
            return error

    threads = (
        _at_once(any(entry.listed for entry in entries))
        if any(remote.is_remote(entry.path) for entry in entries)
        else 1
    )
    with ignoring(NotGeoreferencedWarning):  # such a file gets a message of ours
        answers = dict(zip(entries, calls.call_each(read, entries, settings, threads), strict=True))
        for _ in range(_BUSY_ROUNDS):
            if busy := [entry for entry in entries if entry.listed and is_busy(entry.path, str(answers[entry]))]:
                with closing(Session(settings)) as session:
                    wait_until_served(session, busy[0].path)
                answers |= zip(busy, calls.call_each(read, busy, settings, threads), strict=True)
    return {
        entry: UnreadableError(f"{entry.name} could not be opened: {answer}. Check the connection.")
        if isinstance(answer, TimeoutError)
        else answer
        for entry, answer in answers.items()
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


def _add_tiles(catalog: Catalog, assets: list[Asset]) -> set[str]:
    catalog.assets += assets
    catalog.inputs += [part.path for asset in assets for part in asset.parts]
    return {asset.name for asset in assets}


def _at_once(is_listed: bool) -> int:
    return connections() if is_listed else REQUESTS_AT_ONCE


def _place(catalog: Catalog, named: set[str]) -> None:
    """Order the assets, put them in one CRS, and take out the unnamed ones that only repeat others."""
    catalog.assets.sort(key=lambda asset: (float(f"{max(asset.pixel_m):.2g}"), asset.name))
    catalog.crs_wkt, catalog.footprints = place_assets(catalog.assets)
    found = companions.duplicates(catalog.assets, catalog.footprints)
    catalog.pass_over(
        {n: NotImageryError("", what) for n, what in found.items() if catalog.assets[n].name not in named}
    )
