import numpy as np
import pytest
import shapely
from pyproj import CRS, Geod, Transformer

from tilecar.core.grid import Block, Grid, apply


@pytest.mark.parametrize(
    ("code", "lon", "lat"),
    [
        ("EPSG:32632", 9, 48),
        ("EPSG:4326", 25, 60),
        ("EPSG:3857", 25, 60),
        ("EPSG:2263", -74, 40.7),  # US feet
        ("EPSG:3035", -21.9, 64.1),  # far from its centre
        ("EPSG:4807", 2.3, 48.8),  # grads
        ("EPSG:2048", 18.5, -33.9),  # west and south
        ("ESRI:54008", 100, 50),  # strongly sheared
    ],
)
def test_geoboxes_have_square_pixels_of_true_size_and_hold_their_block(code, lon, lat):
    grid = Grid(CRS(code).to_wkt(), 0.1, 56)
    x, y = Transformer.from_crs(4326, code, always_xy=True).transform(lon, lat)
    rows, cols = grid.blocks_under((x, y, x + 1e-9, y + 1e-9))
    geobox = grid.geobox(grid.bounds(Block(rows[0], cols[0])))
    corners = apply(geobox.transform, np.array([(0, 0), (100, 0), (0, 100)], float))
    lons, lats = Transformer.from_crs(code, 4326, always_xy=True).transform(*corners.T)
    lengths = Geod(ellps="WGS84").inv(lons, lats, np.roll(lons, 1), np.roll(lats, 1))[2]
    assert lengths == pytest.approx([10, 10, 14.14], rel=0.011)
    assert geobox.outline.contains(shapely.box(*geobox.bounds))
