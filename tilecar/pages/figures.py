"""The pictures of the report. Their size does not depend on the number of cars."""

import io

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tilecar.files.scan import Scan
from tilecar.imagery.prepare import Imagery
from tilecar.study.scanned_imagery import cut

_MAP_CELLS = 160
_CELL_SIZES_M = [size * 10**power for power in range(1, 6) for size in (1, 2, 5)]
_UNSEEN = {
    "nodata": ("No data", "#b8b8b8"),
    "excluded": ("Excluded", "#a9bde3"),
    "failed": ("Failed", "#111111"),
}
_CHIP_M = 5


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def density_map(scan: Scan, xy: np.ndarray) -> bytes:
    """Draw cars per hectare, with the ground that was not seen marked as such. `xy` is in the scan's metric CRS."""
    ground = {status: scan.ground(status, scan.metric_wkt) for status in ("scanned", *_UNSEEN)}
    west, south, east, north = shapely.total_bounds(np.concatenate(list(ground.values())))
    cell_m = next(size for size in _CELL_SIZES_M if size * _MAP_CELLS >= max(east - west, north - south))
    cols, rows = (int(np.ceil(side / cell_m)) for side in (east - west, north - south))
    fine = max(4, 900 // max(rows, cols))
    to_map = Affine(cell_m / fine, 0, west, 0, -cell_m / fine, north)
    shapes = [(shape, number) for number, polygons in enumerate(ground.values(), 1) for shape in polygons]
    status = rasterio.features.rasterize(
        shapes, (rows * fine, cols * fine), transform=to_map, all_touched=True, dtype="uint8"
    )
    counts = np.histogram2d(north - xy[:, 1], xy[:, 0] - west, (rows, cols), [(0, rows * cell_m), (0, cols * cell_m)])[
        0
    ]
    seen_ha = (status == 1).reshape(rows, fine, cols, fine).mean((1, 3)) * cell_m**2 / 1e4
    per_ha = counts / np.maximum(seen_ha, 0.25 * cell_m**2 / 1e4)

    figure = Figure(figsize=(8.5, 7))
    axes, unit_m = figure.subplots(), 1000 if cols * cell_m > 3000 else 1
    extent = (0, cols * cell_m / unit_m, 0, rows * cell_m / unit_m)
    norm = PowerNorm(0.6, 0, np.quantile(per_ha[per_ha > 0], 0.99) if counts.any() else 1)
    shown = np.ma.masked_where(status != 1, per_ha.repeat(fine, 0).repeat(fine, 1))
    image = axes.imshow(shown, "YlOrRd", norm, extent=extent, interpolation="nearest")
    colours = ListedColormap([colour for _, colour in _UNSEEN.values()])
    axes.imshow(np.ma.masked_less(status, 2), colours, vmin=1.5, vmax=4.5, extent=extent, interpolation="nearest")
    unit = "km" if unit_m > 1 else "m"
    axes.set(xlabel=f"{unit} east", ylabel=f"{unit} north")
    figure.colorbar(
        image,
        axes.inset_axes((1.03, 0, 0.025, 1)),
        label=f"cars per hectare, in cells of {cell_m:,} m",
        extend="max",
    )
    if keys := [Patch(color=colour, label=label) for name, (label, colour) in _UNSEEN.items() if len(ground[name])]:
        axes.legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return _png(figure)


def score_histogram(cars: np.ndarray, doubtful: np.ndarray) -> bytes:
    """Draw the distribution of scores."""
    figure = Figure(figsize=(8, 2.6))
    axes, edges = figure.subplots(), np.linspace(0, 1, 41)
    below = np.histogram(doubtful, edges)[0]
    axes.bar(edges[:-1], below, 0.024, align="edge", color="#e8b100", label="doubtful")
    axes.bar(edges[:-1], np.histogram(cars, edges)[0], 0.024, below, align="edge", color="#e0246b", label="cars")
    axes.set(xlabel="Score: the probability of a car", ylabel="Detections", xlim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center", ncols=2)
    return _png(figure)


def chip(imagery: Imagery, x: float, y: float) -> bytes:
    """Return the imagery around a point as a JPEG."""
    image, _ = cut(imagery, (x, y, x, y), _CHIP_M)
    return cv2.imencode(".jpg", cv2.cvtColor(image.pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[
        1
    ].tobytes()
