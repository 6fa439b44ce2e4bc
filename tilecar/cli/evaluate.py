"""`tilecar evaluate`."""

import json
from typing import Any

import click

import tilecar
from tilecar.cli import options


@click.command("evaluate")
@click.argument("cars")
@click.argument("labels")
@click.option("-o", "--output", metavar="FILE", help="Write the hits, misses and false alarms to this GeoPackage.")
@click.option("--plot", metavar="FILE", help="Draw the precision-recall curve as PNG, SVG or PDF.")
@options.overwrite
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Score a scan against labels."""
    figures = tilecar.evaluate(**arguments)
    text = (
        "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}, AP {ap:.3f}, count error {count_error:+.1%} "
        "({hits:,} hits, {misses:,} misses, {false_alarms:,} false alarms)"
    )
    click.echo(json.dumps(figures) if as_json else text.format(**figures))
