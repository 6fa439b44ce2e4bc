"""`tilecar report`."""

from typing import Any

import click

import tilecar
from tilecar.cli import options


@click.command("report")
@click.argument("cars")
@options.output("The HTML page to write.")
@options.moved
def command(**arguments: Any) -> None:
    """Write one self-contained page about a scan."""
    click.echo(tilecar.report(**arguments))
