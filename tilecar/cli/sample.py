"""`tilecar sample`."""

from typing import Any

import click

import tilecar
from tilecar.cli import options


@click.command("sample")
@click.argument("cars")
@options.output("The labels GeoPackage to write.")
@click.option("--plots", default=30, metavar="N", help="How many plots. Default: 30.")
@click.option("--size", default=50.0, metavar="METRES", help="The side of a plot. Default: 50.")
@options.zones
@click.option("--bundle", metavar="FILE", help="Also write the plots' imagery to this .zip file.")
@options.moved
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Fixes the draw. By default each is new.")
def command(**arguments: Any) -> None:
    """Draw random plots to correct in QGIS."""
    plots = tilecar.sample(**arguments)
    facts = plots.attrs["sample"]
    click.echo(f"{len(plots):,} plots with {facts['cars']:,} cars filled in: {facts['output']}")
    if facts["bundle"]:
        click.echo(f"Their imagery: {facts['bundle']}")
    click.echo("In QGIS, delete the false cars, click the missed ones, and tick each plot as checked.", err=True)
