"""The key under which the journal keeps a chunk. It changes with anything that could change the chunk's cars."""

from collections.abc import Callable, Mapping

import numpy as np
import shapely

from tilecar.core.urls import redact
from tilecar.core.version import build
from tilecar.detector.model_file import fingerprint
from tilecar.imagery import archives, versions
from tilecar.imagery.footprints import ground_under
from tilecar.imagery.tile import Part, Tile
from tilecar.pipeline.job import Job
from tilecar.pipeline.journal import digest
from tilecar.pipeline.plan import Plan, read_outline


def chunk_keys(job: Job, plan: Plan, known: Mapping[str, versions.Version]) -> Callable[[int], bytes]:
    """Return a function from a chunk's number to its key. `known` holds the version of every file."""
    shared = digest(build(), fingerprint(job.model), job.lowest_score, job.grid.crs_wkt).hex()

    def version(part: Part) -> str:
        return f"{redact(part.path)} {known[archives.outermost(part.path)]}"

    def describe(tile: Tile) -> str:
        # Nothing tells when the data behind an array changes.
        files = [version(part) for part in tile.parts if not part.span] or str(versions.unknown())
        place = tile.crs_wkt, tile.transform[:6], tile.height, tile.width, tile.overview
        name = redact(tile.origin) if isinstance(tile.origin, str) else ""
        return digest(name, files, place, str(tile.bands), str(job.mosaic.stretches.get(tile.tones))).hex()

    # A virtual raster's member counts only where it lies, so that replacing one redoes only its ground.
    inputs, grounds = list(map(describe, job.mosaic.tiles)), [job.mosaic.footprints]
    for tile in job.mosaic.tiles:
        if spans := [part.span for part in tile.parts if part.span]:
            inputs += [version(part) for part in tile.parts if part.span]
            grounds.append(ground_under(tile, spans, job.grid.crs_wkt))
    index = shapely.STRtree(np.concatenate(grounds))

    def key(number: int) -> bytes:
        under = np.sort(index.query(read_outline(job.grid, plan[number]), "intersects"))
        return digest(shared, plan[number], [inputs[i] for i in under])

    return key
