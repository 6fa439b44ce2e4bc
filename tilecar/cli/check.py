"""`tilecar check`."""

from typing import Any

import click

import tilecar
from tilecar.cli import options


@click.command("check")
@click.argument("labels")
@options.moved
@click.option("--port", default=0, type=click.IntRange(0, 65535), metavar="N", help="Default: any that is free.")
@click.option("--no-browser", "browser", flag_value=False, default=True, help="Only print the page's address.")
def command(**arguments: Any) -> None:
    """Correct a sample in the browser, one plot at a time."""
    progress = tilecar.check(**arguments).progress
    click.echo(f"{progress.checked:,} of {progress.plots:,} plots are checked: {arguments['labels']}")
    if estimate := progress.estimate:
        click.echo(f"Corrected count: {estimate.cars:,.0f} (95% interval {estimate.low:,.0f} to {estimate.high:,.0f})")
