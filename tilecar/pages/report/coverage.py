"""What a report takes from a scan's `coverage` layer."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.polygons import polygons_of
from tilecar.files.scan import STATUSES
from tilecar.files.vectors.read import geometries_in
from tilecar.pages.report.content import Key, Shapes

KEYS = {
    "nodata": Key("No imagery", "#7b8494", "blank"),
    "excluded": Key("Left out", "#5b8be0", "blank"),
    "failed": Key("Could not be read", "#e01f3d", "blank"),
}


@dataclass(frozen=True)
class Coverage:
    """The ground by its status, in metres."""

    polygons: dict[str, np.ndarray]
    failures: list[str]

    @classmethod
    def of(cls, layer: gpd.GeoDataFrame, metric_wkt: str, name: str) -> "Coverage":
        """Read the layer."""
        shapes = geometries_in(layer, metric_wkt, name)
        polygons = {status: polygons_of(shapes[(layer.status == status).to_numpy(bool)]) for status in STATUSES}
        return cls(polygons, list(dict.fromkeys(layer.reason[layer.status == "failed"].fillna(""))))

    @property
    def km2(self) -> dict[str, float]:
        """The area of each status."""
        return {status: float(shapely.area(each).sum()) / 1e6 for status, each in self.polygons.items()}

    @property
    def layer(self) -> Shapes:
        """The ground that was not seen, for the map."""
        unseen = [self.polygons[status] for status in KEYS]
        key_of = np.repeat(np.arange(len(KEYS)), list(map(len, unseen)))
        return Shapes("Not seen", np.concatenate(unseen), list(KEYS.values()), key_of)
