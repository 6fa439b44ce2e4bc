"""The zones that a sample is drawn in."""

import os
from pathlib import Path

import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.polygons import touched
from tilecar.files import container
from tilecar.files.metadata import StudyMetadata
from tilecar.files.scan import Scan
from tilecar.files.vectors.read import geometries_in, read_layer, spatial_layers
from tilecar.study.observed import Observed
from tilecar.study.sampling.groups import Groups, ZoneGroups
from tilecar.study.zones.zones import Zoning, make_zones

STREET_M = 15.0
"""How far from a line plots reach unless the user says. That holds the kerbs of the widest streets."""
_KERB_M = 8.0
"""The same from the kerbs of a study."""


def sample_zones(zoning: Zoning, scan: Scan, observed: Observed) -> Groups | None:
    """Read the user's zones, if there are any."""
    if zoning.zones is None:
        return None
    if not (zoning.by or zoning.distance_m) and (study := _as_study(zoning.zones)):
        groups = _of_study(study, scan.metric_wkt)
    else:
        groups = ZoneGroups(make_zones(zoning, observed, scan.metric_wkt, observed.pieces, usual_distance_m=STREET_M))
    if not groups.observed_m2(observed).any():
        raise VectorError(f"None of the zones lies on ground that {scan.name} scanned. Give zones of this place.")
    return groups


def _as_study(zones: object) -> Path | None:
    path = Path(zones).expanduser() if isinstance(zones, str | os.PathLike) else None
    return path if path and container.items(path).get("kind") == StudyMetadata.kind else None


def _of_study(path: Path, metric_wkt: str) -> Groups:
    """Return each street and each car park, and all the bays that lie in neither as one."""
    layers = spatial_layers(path)
    streets, car_parks, bays = (
        geometries_in(read_layer(path, name), metric_wkt, path) if name in layers else np.empty(0, object)
        for name in ("streets", "car_parks", "bays")
    )
    ground = np.append(shapely.buffer(streets, _KERB_M, quad_segs=4), car_parks)
    bays = bays[~touched(bays, ground, "covers")]
    group = np.append(np.arange(len(ground)), np.full(len(bays), len(ground)))
    return Groups(len(ground) + 1, np.append(ground, bays), group)
