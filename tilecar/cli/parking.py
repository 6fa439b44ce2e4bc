"""`tilecar parking`."""

import json
from typing import Any

import click

import tilecar
from tilecar.cli import options
from tilecar.cli.count import corrected

NAMES = {"kerbs": "Kerbs", "car_parks": "Car parks", "bays": "Bays"}


def _size(name: str, default: float, description: str, unit: str = "METRES") -> options.Decorator:
    return click.option(f"--{name}", default=default, metavar=unit, help=f"{description} Default: {default:g}.")


def summary(totals: dict[str, Any]) -> str:
    """Word a study's totals."""
    places = "{kerbside:,} kerbside, {traffic:,} in traffic, {car_park:,} in car parks, {other:,} other"
    lines = [f"{totals['cars']:,} cars ({places.format(**totals['places'])}): {totals['output']}"]
    for layer in filter(totals.get, NAMES):
        lines.append(f"{NAMES[layer]}: {_fullness(totals[layer])}.")
        if "cars_corrected" in (sums := totals[layer]):
            occupancy = f", {corrected(sums, 'occupancy', '.0%')}" if "occupancy_corrected" in sums else ""
            lines.append(f"  Corrected by the sample: {corrected(sums, 'cars')} cars{occupancy}")
    flight = f" on {totals['date']}" if totals["date"] else ""
    return "\n".join([*lines, f"This is what was visible from above at the moment of the flight{flight}."])


def _fullness(sums: dict[str, Any]) -> str:
    if "occupied" in sums:
        doubles = f"; {sums['doubles']:,} more were drawn twice" * bool(sums["doubles"])
        return "{occupied:,} occupied, {free:,} free, {unseen:,} unseen".format(**sums) + doubles
    if sums["occupancy"] is None:
        return f"{sums['cars']:,} cars, and no known spaces on observed ground"
    estimated = (
        ""
        if not sums["estimated_spaces"]
        else "estimated "
        if sums["estimated_spaces"] == sums["spaces"]
        else "partly estimated "
    )
    return f"{sums['cars']:,} cars in {sums['observed_spaces']:,.0f} {estimated}spaces, {sums['occupancy']:.0%} full"


@click.command("parking")
@click.argument("cars")
@options.output("The file to write: .gpkg, or .csv for the table by street.")
@click.option("--streets", metavar="FILE", help="Centrelines, or an OpenStreetMap or OSMnx export.")
@click.option("--car-parks", metavar="FILE", help="Polygons.")
@click.option("--bays", metavar="FILE", help="Polygons or points.")
@click.option("--labels", metavar="FILE", help="A checked sample, with which to correct the counts.")
@click.option("--by", metavar="COLUMN", help="Sum the kerbs by this column of the streets. Default: their name.")
@click.option("--zones", metavar="FILE", help="Also sum in these polygons, such as districts.")
@click.option("--capacity", metavar="COLUMN", help="The number of spaces. Default: capacity or spaces.")
@options.exclude
@_size("parallel", 5.2, "The kerb that a parallel space takes.")
@_size("diagonal", 3.1, "The same for a diagonal one.")
@_size("perpendicular", 2.5, "The same for a perpendicular one.")
@_size("clearance", 5.0, "The kerb without spaces before a junction's corner.")
@_size("car-park-space", 25.0, "The car park that a space takes, aisles included.", "M2")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Say how full each kerb, car park and bay is.

    Each car is placed once: kerbside, in traffic, in a car park or elsewhere. Give any of --streets, --car-parks and
    --bays.
    """
    totals = tilecar.parking(**arguments).totals
    click.echo(json.dumps(totals) if as_json else summary(totals))
