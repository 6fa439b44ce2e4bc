"""The zones that a sample is drawn in."""

from tilecar.core.errors import VectorError
from tilecar.files.scan import Scan
from tilecar.study.observed import Observed
from tilecar.study.sampling.groups import Groups, ZoneGroups
from tilecar.study.zones.zones import Zoning, make_zones

STREET_M = 15.0
"""How far from a line plots reach unless the user says. That holds the kerbs of the widest streets."""


def sample_zones(zoning: Zoning, scan: Scan, observed: Observed) -> Groups | None:
    """Read the user's zones, if there are any."""
    if zoning.zones is None:
        return None
    zones = make_zones(zoning, observed, scan.metric_wkt, observed.pieces, usual_distance_m=STREET_M)
    if not zones.observed_share.any():
        raise VectorError(f"None of the zones lies on ground that {scan.name} scanned. Give zones of this place.")
    return ZoneGroups(zones)
