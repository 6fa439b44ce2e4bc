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


@click.command("count")
@click.argument("cars")
@options.output("The file to write: .gpkg or .csv.")
@options.zoning
@click.option("--labels", metavar="FILE", help="A checked sample, with which to correct the counts.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Count cars by zone, street or grid square."""
    totals = tilecar.count(**arguments).attrs["count"]
    lines = [
        f"{totals['cars']:,} cars in {totals['zones']:,} zone(s), {totals['unseen_zones']:,} unseen: {totals['output']}"
    ]
    if "cars_corrected" in totals:
        lines.append(f"Corrected by the sample: {corrected(totals, 'cars')}")
    click.echo(json.dumps(totals) if as_json else "\n".join([*lines, f"These are {totals['counted']}."]))
