"""Finds the chunks that earlier runs have done. A chunk's key changes with anything that could change its cars."""

from collections.abc import Iterable, Iterator

import numpy as np
import shapely

from tilecar.core.urls import redact
from tilecar.core.version import build
from tilecar.gdal import archives, versions
from tilecar.imagery.asset import Asset, Part
from tilecar.imagery.footprints import ground_under
from tilecar.imagery.prepare import Imagery
from tilecar.imagery.services.raster import server_of, store_of
from tilecar.pipeline.job import Job, Outcome
from tilecar.pipeline.journal import Journal, digest
from tilecar.pipeline.plan import Plan, read_outline


def with_earlier_stretch(imagery: Imagery, journal: Journal) -> Imagery:
    """Keep the sampled stretch while some of the files are the same, or one mended file would undo every chunk."""
    files = {
        digest(redact(part.path), str(imagery.catalog.versions[archives.outermost(part.path)]), str(asset.bands)).hex()
        for asset in imagery.catalog.assets
        for part in [each for each in asset.parts if each.window] or asset.parts[:1]  # not the sidecars
    }
    files |= {asset.origin.version for asset in imagery.catalog.assets if server_of(asset)}
    noted = journal.recall()
    if files.intersection(noted.get("files", ())):
        imagery = imagery.stretched(noted["stretch"])
    journal.note(files=sorted(files), stretch=imagery.stretches)
    return imagery


class Checkpoints:
    """A journal, as it concerns one job."""

    def __init__(self, journal: Journal, job: Job, plan: Plan, model: str, known: dict[str, versions.Version]) -> None:
        """`model` is its fingerprint, and `known` holds the version of every file."""
        self._journal, self._job, self._plan, self._versions = journal, job, plan, known
        self._shared = digest(build(), model, job.lowest_score, job.grid.crs_wkt).hex()
        self._inputs, grounds = list(map(self._describe, job.mosaic.assets)), [job.mosaic.footprints]
        # A virtual raster's member counts only where it lies, so that replacing one redoes only its ground.
        for asset in job.mosaic.assets:
            if members := [part for part in asset.parts if part.window]:
                self._inputs += self._versions_of(members)
                grounds.append(ground_under(asset, [part.window for part in members], job.grid.crs_wkt))
        self._index = shapely.STRtree(np.concatenate(grounds))

    def finished(self) -> Iterator[tuple[int, Outcome]]:
        """Yield the chunks that need not be done again, with their numbers."""
        numbers = None
        for key, outcome in self._journal.entries():
            if numbers is None:
                numbers = {self._key(number): number for number in range(len(self._plan))}
            if key in numbers:
                yield numbers.pop(key), outcome

    def record(self, number: int, outcome: Outcome) -> None:
        """Keep a chunk, unless some of it failed: that is tried again next time."""
        if not outcome.failed:
            self._journal.record(self._key(number), outcome)

    def _versions_of(self, parts: Iterable[Part]) -> list[str]:
        return [f"{redact(part.path)} {self._versions[archives.outermost(part.path)]}" for part in parts]

    def _describe(self, asset: Asset) -> str:
        # Nothing tells when the data behind an array changes.
        files = self._versions_of(part for part in asset.parts if not part.window) or str(versions.unknown())
        files = asset.origin.version if store_of(asset) else files
        place = asset.crs_wkt, asset.transform[:6], asset.height, asset.width, asset.overview
        name = redact(asset.origin) if isinstance(asset.origin, str) else ""
        return digest(name, files, place, str(asset.bands), str(self._job.mosaic.stretches.get(asset.tones))).hex()

    def _key(self, number: int) -> bytes:
        chunk = self._plan[number]
        under = np.sort(self._index.query(read_outline(self._job.grid, chunk), "intersects"))
        return digest(self._shared, chunk, [self._inputs[i] for i in under])
