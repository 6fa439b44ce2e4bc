"""`tilecar report`."""

from typing import Any

import click

import tilecar
from tilecar.cli import options


@click.command("report")
@click.argument("cars", metavar="RESULT")
@options.output("The HTML page to write.")
@click.option("--title", metavar="TEXT", help="The page's heading.")
@click.option("--credit", multiple=True, metavar="TEXT", help="A credit for the imagery or other data.")
@click.option("--no-imagery", "imagery", flag_value=False, default=True, help="Put none of the imagery in the page.")
@options.moved
def command(**arguments: Any) -> None:
    """Write one offline page about a scan, count, comparison or study."""
    click.echo(tilecar.report(**arguments))
