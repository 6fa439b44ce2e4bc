"""`tilecar demo`."""

import click

import tilecar
from tilecar.cli import options, parking
from tilecar.cli.scan import summary


@click.command("demo")
@click.argument("folder", default="demo", metavar="[DIR]")
@options.overwrite
def command(folder: str, overwrite: bool) -> None:
    """Draw a synthetic town, scan it, study its parking and write the report."""
    cars = tilecar.demo(folder, overwrite=overwrite)
    facts = cars.attrs["demo"]
    click.echo(
        f"Drew a synthetic town with {facts['drawn']:,} cars. It shows how tilecar works, not how accurate it is.\n"
        f"{summary(len(cars), cars.attrs['scan'])}\n{parking.summary(facts['study'])}\n"
        f"Open {facts['report']} in a browser, or {facts['imagery']} and {facts['study']['output']} in QGIS."
    )
