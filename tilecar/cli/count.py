"""`tilecar count`."""

import json
from typing import Any

import click

import tilecar
from tilecar.cli import options


def corrected(totals: dict[str, Any], name: str, form: str = ",.0f") -> str:
    """Word a corrected figure and its interval."""
    best, low, high = (format(totals[f"{name}_{part}"], form) for part in ("corrected", "low", "high"))
    return f"{best} (95% interval {low} to {high})"


def bases(zones: dict[str, int]) -> str:
    """Word how many zones have each kind of corrected figure."""
    words = {
        "exact": "wholly checked and exact",
        "estimated": "estimated from their own plots",
        "borrowed": "borrowing from the whole sample",
    }
    return ", ".join(f"{zones[basis]:,} {text}" for basis, text in words.items() if zones.get(basis))


@click.command("count")
@click.argument("cars")
@options.output("The file to write: .gpkg or .csv.")
@options.zoning
@click.option("--labels", metavar="FILE", help="A checked sample, with which to correct the counts.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Count cars by zone, street or grid square."""
    from tilecar.study.zones.zone_table import flight_notes

    table = tilecar.count(**arguments)
    totals = table.attrs["count"]
    lines = [
        f"{totals['cars']:,} cars in {totals['zones']:,} zone(s), {totals['unseen_zones']:,} unseen: {totals['output']}"
    ]
    if "cars_corrected" in totals:
        is_exact = totals["correction"] == "exact"
        lines.append(
            f"Wholly checked: exactly {totals['cars_corrected']:,.0f}"
            if is_exact
            else f"Corrected by the sample: {corrected(totals, 'cars')}"
        )
        if "occupancy_corrected" in totals:
            occupancy = f"{totals['occupancy_corrected']:.0%}" if is_exact else corrected(totals, "occupancy", ".0%")
            lines.append(f"Occupancy: {occupancy}")
    if arguments["labels"] and (len(table) > 1 or totals.get("correction") == "borrowed"):
        lines.append(f"Zones: {bases(table['correction'].value_counts().to_dict())}.")
    lines += [f"These are {totals['counted']}.", *flight_notes(totals["date"], totals["attribution"])]
    click.echo(json.dumps(totals) if as_json else "\n".join(lines))
