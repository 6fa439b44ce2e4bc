"""`tilecar compare`."""

import json
from typing import Any

import click

import tilecar
from tilecar.cli import options
from tilecar.cli.count import corrected
from tilecar.cli.parking import NAMES


@click.command("compare")
@click.argument("before")
@click.argument("after")
@options.output("The file to write: .gpkg or .csv.")
@options.zoning
@click.option("--labels-before", metavar="FILE", help="A checked sample of the first flight.")
@click.option("--labels-after", metavar="FILE", help="A checked sample of the second.")
@click.option("--tolerance", default=1.5, metavar="METRES", help="How near two cars stand in one place. Default: 1.5.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Compare two flights, on the ground that both observed.

    BEFORE and AFTER are two scans, or two parking studies of the same streets.
    """
    totals = tilecar.compare(**arguments).attrs["compare"]
    lines = _of_studies(totals) if "by_place" in totals else _of_scans(totals)
    lines[0] += f": {totals['output']}"
    if totals["date_before"] or totals["date_after"]:
        lines.append(
            "Flown {} and {}.".format(*(totals[each] or "at an unknown date" for each in ("date_before", "date_after")))
        )
    click.echo(json.dumps(totals) if as_json else "\n".join([*lines, f"These are {totals['counted']}."]))


def _change(totals: dict[str, Any]) -> str:
    return "{cars_before:,} cars before, {cars_after:,} after ({change:+,})".format(**totals)


def _of_studies(totals: dict[str, Any]) -> list[str]:
    lines = []
    for layer in filter(totals.get, NAMES):
        sums = totals[layer]
        fullness = (
            "; {occupancy_before:.0%} full, then {occupancy_after:.0%}".format(**sums)
            if sums["observed_spaces"]
            else ""
        )
        lines.append(f"{NAMES[layer]}: {_change(sums)}{fullness}")
        if "change_corrected" in sums:
            lines.append(f"  Change corrected by the samples: {corrected(sums, 'change', '+,.0f')}")
    return lines


def _of_scans(totals: dict[str, Any]) -> list[str]:
    lines = [_change(totals)]
    if totals["places"]:
        text = "Places occupied in both: {both:,}; in the first only: {before:,}; in the second only: {after:,}"
        lines.append(text.format(**totals["places"]))
    if totals["shift_m"]:
        lines.append(
            "The second survey lies {:+.2f} m east and {:+.2f} m north of the first.".format(*totals["shift_m"])
        )
    else:
        withheld = "" if totals["places"] else ", so places are left out"
        lines.append(f"The shift between the surveys is unknown: the cars do not show it{withheld}.")
    if totals["min_score"] is None and "change_corrected" in totals:
        lines.append("The scans are by different models, so go by the corrected change.")
    if "change_corrected" in totals:
        lines.append(f"Change corrected by the samples: {corrected(totals, 'change', '+,.0f')}")
    return lines
