"""What a scan would ask of a service, from a handful of its tiles."""

import time
from typing import Any

import numpy as np

from tilecar.core.grid import Block
from tilecar.core.image import Image
from tilecar.imagery.services.pictures import Picture
from tilecar.imagery.services.probe import spread
from tilecar.imagery.services.raster import server_of
from tilecar.imagery.services.session import RequestError
from tilecar.imagery.services.stores import Server
from tilecar.imagery.services.tileset import Tile
from tilecar.pipeline.job import Job
from tilecar.pipeline.plan import Plan

_SAMPLE = 6


def estimate_traffic(job: Job, plan: Plan) -> tuple[dict[str, Any], float, list[str]]:
    """Return the requests, megabytes and seconds of fetching, the seconds of one core, and any failures."""
    needed: dict[Server, list[Tile]] = {}
    for asset in job.mosaic.assets:
        if server := server_of(asset):
            needed.setdefault(server, []).extend(asset.origin.under())
    requests, size, seconds, pictures, failures = 0, 0.0, 0.0, list[Picture](), []
    for server, tiles in needed.items():
        server.order(sample := spread(tiles, _SAMPLE))
        sizes = []
        for tile in sample:
            try:
                sizes.append(len(body := server.get(tile)))
                pictures += filter(None, [Picture.decode(body)])
            except RequestError as error:
                failures.append(f"A tile could not be read: {error}.")
        requests += (lacking := server.lacks(tiles))
        size += lacking * float(np.mean(sizes or 0))
        seconds += lacking * float(np.median(server.seconds or 0)) / server.session.connections
    first = next(iter(needed))
    traffic = {
        "level": "; ".join(dict.fromkeys(server.tileset.level for server in needed)),
        "tiles": sum(map(len, needed.values())),
        "requests": requests,
        "megabytes": round(size / 1e6, 1),
        "connections": first.session.connections,
        "seconds": round(seconds, 1),
    }
    return traffic, _block_s(job, plan, pictures) * len(plan.blocks), failures


def _block_s(job: Job, plan: Plan, pictures: list[Picture]) -> float:
    """Time the model on a block that is pieced together from the sample, since a real one takes dozens of tiles."""
    geobox = job.grid.geobox(job.grid.bounds(Block(*plan.blocks[0].tolist())))
    if not pictures:
        return 0.0
    row = np.hstack([picture.resized(pictures[0].size_px).pixels[..., ::-1] for picture in pictures])
    pixels = np.pad(row, ((0, geobox.height), (0, geobox.width), (0, 0)), "wrap")[: geobox.height, : geobox.width]
    job.model.rehearse()
    started = time.perf_counter()
    job.model.detect(Image.whole(np.ascontiguousarray(pixels)), job.lowest_score)
    return time.perf_counter() - started
