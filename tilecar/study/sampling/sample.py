"""`sample`: random plots, pre-filled with detections, for the user to correct."""

from dataclasses import asdict

import geopandas as gpd
import numpy as np

from tilecar.core.errors import SettingError, VectorError
from tilecar.core.quiet import no_new_filters
from tilecar.files import labels
from tilecar.files.metadata import LabelsMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Cars, open_scan
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.region import Areas
from tilecar.imagery.options import Source
from tilecar.study.detections import Detections, near_plots
from tilecar.study.observed import Observed
from tilecar.study.sampling import drawing
from tilecar.study.sampling.frame import Frame
from tilecar.study.sampling.ground import ground_item
from tilecar.study.sampling.support import support
from tilecar.study.sampling.top_up import add_plots
from tilecar.study.sampling.zoning import sample_zones
from tilecar.study.zones.zones import Zoning

_SIZES_M = (20, 500)


@no_new_filters()
def sample(
    cars: Cars,
    output: FilePath,
    *,
    plots: int = 30,
    add: int | None = None,
    size: float = 50,
    zones: Areas | None = None,
    distance: float | None = None,
    by: str | None = None,
    bundle: FilePath | None = None,
    source: Source | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Write a labels file of random plots, with the scan's cars filled in and every plot still unchecked.

    Args:
        cars: The file that `scan` wrote, with any edits, or the frame that it returned, or some of its rows.
        output: The `.gpkg` file to write.
        plots: How many plots to draw.
        add: Instead, add so many plots to the sample at `output`, of the size that it has. All that it holds is kept.
        size: The side of a plot in metres.
        zones: Draw only inside these zones, and cut the plots to them. `distance` and `by` are as for `count`, but
            lines need no `distance`: it is then 15 m. A parking study stands for its streets, car parks and bays.
            With `add`, the new plots go to these zones.
        bundle: A `.zip` file for the plots' imagery.
        source: The imagery for `bundle`, if it has moved since the scan.
        seed: Fixes the draw. By default each is new, and its seed is recorded.
        overwrite: Whether an earlier sample may be replaced. One with checked plots never is.

    Returns:
        The new plots, with their strata and weights. `attrs["sample"]["support"]` says what the sample will support.
    """
    if add is not None:
        return add_plots(
            output,
            add,
            cars,
            bundle=bundle,
            source=source,
            seed=seed,
            overwrite=overwrite,
            zones=zones,
            distance=distance,
            by=by,
        )
    if not 2 <= plots <= drawing.MAX_PLOTS or not _SIZES_M[0] <= size <= _SIZES_M[1]:
        raise SettingError(
            f"Give --plots from 2 to {drawing.MAX_PLOTS:,}, and --size from {_SIZES_M[0]} to {_SIZES_M[1]} metres."
        )
    zoning, inputs, seed = Zoning(zones, distance_m=distance, by=by), [cars, zones], drawing.seed_or_new(seed)
    target = Output(output, [".gpkg"], overwrite=overwrite, kind=LabelsMetadata.kind, inputs=inputs)
    labels.protect_checked(target.path)
    archive = Output(bundle, [".zip"], overwrite=overwrite, inputs=inputs) if bundle else None
    scan = open_scan(cars)
    bundler = archive and drawing.Bundler(archive, scan, source)

    wkt, observed = scan.metric_wkt, Observed.by([scan], None)
    groups = sample_zones(zoning, scan, observed)
    ground, zone = (observed.pieces, None) if groups is None else groups.seen_ground(observed)
    frame = Frame.of(ground, size, Detections.batches(scan, wkt))
    if not len(frame):
        raise VectorError(f"The ground to be sampled in {scan.name} has no room for a car. Give larger zones.")
    overlap = None if zone is None else frame.overlaps_of_ground(zone)
    design = frame.draw(plots, seed, overlap, np.zeros(groups.count if groups else 0, int))
    cells, numbers = design.index.to_numpy(), np.arange(len(design)) + 1
    shapes = frame.shapes(cells)
    found = near_plots(Detections.batches(scan, wkt), shapes)
    areas = drawing.plot_rows(frame, design, shapes, found, scan, plot=numbers, draw=1, in_zones=groups is not None)
    marks = drawing.car_rows(found, scan)

    pictures = bundler.write(shapes, numbers, found) if bundler else None
    total, pictures_name = frame.scanned.total(), drawing.relative(pictures, target.path)
    record = drawing.Design(
        wkt, int(total.detected), float(total.share), float(total.lean), found.has_doubtful, pictures_name
    )
    metadata = LabelsMetadata(
        seed=seed,
        model=scan.metadata.model,
        sampled_ground=None if groups else ground_item(ground, wkt),
        scan=drawing.relative(cars, target.path),
        scanned=scan.metadata.brief,
        design=asdict(record),
        **scan.metadata.inherited,
    )
    sampled = gpd.GeoDataFrame(geometry=ground, crs=wkt) if groups else None
    written = target.write(lambda path: labels.write_labels(path, marks, areas, metadata, sampled))
    promise = support(frame, cells, design["weight"].to_numpy(), overlap)
    return drawing.with_facts(areas, scan, written, pictures, cars=len(marks), seed=seed, support=promise)
