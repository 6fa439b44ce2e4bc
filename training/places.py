"""Score each open place with a model that did not see it: python -m training.places [EFFORT]

The held-out places are scored by the shipped model. For the others, a shorter run leaves out one fold at a time.
"""

import logging
import sys

import geopandas as gpd

import tilecar
from benchmarks.common import workspace
from training.corpus import PLACES, Place, train_on


def score(place: Place, model: object) -> None:
    cars = tilecar.scan(place.source, model=model)
    row = "| {f1:.3f} | {precision:.3f} | {recall:.3f} | {count_error:+.1%} |"
    figures = tilecar.evaluate(cars, place.labels)
    print(f"| {place.name} | {figures['hits'] + figures['misses']:,}", row.format(**figures), flush=True)
    if "roofs" in gpd.list_layers(place.labels).name.values:
        roofs = gpd.read_file(place.labels, layer="roofs").to_crs(cars.crs).union_all()
        count, km2 = cars.centroid.within(roofs).sum(), roofs.area / 1e6
        print(f"{count} false alarms on {km2:.3f} km² of its roofs: {count / km2:.0f} per km²", file=sys.stderr)


def main(effort: str = "0.15") -> None:
    logging.disable(logging.WARNING)
    print("| place | cars | F1 | precision | recall | count error |\n|---|--:|---|---|---|---|")
    for fold in sorted({place.fold for place in PLACES}):
        model = workspace() / f"without-fold-{fold}-{effort}.tilecar" if fold else "default"
        if fold and not model.exists():
            train_on([place for place in PLACES if place.fold != fold], "default", model, float(effort))
        for place in PLACES:
            if place.fold == fold:
                score(place, model)


if __name__ == "__main__":
    main(*sys.argv[1:])
