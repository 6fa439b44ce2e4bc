"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    """Join decorators, in the order in which they are to be listed."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _pair(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter("give two numbers, as in 0,4095") from None


def output(description: str) -> Decorator:
    """Return the options for a command's result."""
    return together(click.option("-o", "--output", required=True, metavar="FILE", help=description), overwrite)


overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier result of this command.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
exclude = click.option("--exclude", metavar="FILE", help="Leave out the ground in these polygons.")
model = click.option("--model", default="default", metavar="NAME|FILE", help="A shipped model, or a .tilecar file.")
layer = click.option("--layer", metavar="NAME", help="The layer of a web service. Left out, the choices are listed.")
imagery = together(
    click.argument("source", nargs=-1, required=True),
    click.option("--bands", metavar="NAMES", help="What each band is, in order, as in nir,red,green."),
    click.option("--crs", metavar="CRS", help="The CRS of files that have none: EPSG:25832, or a .prj file."),
    click.option("--stretch", metavar="LOW,HIGH", callback=_pair, help="The values for black and for white."),
    click.option("--allow-overlap", is_flag=True, help="Go on even if much of the ground is covered twice."),
)
scanning = together(
    imagery,
    layer,
    model,
    click.option("--aoi", metavar="FILE", help="Scan only the ground in these polygons."),
    exclude,
    click.option("--workers", type=click.IntRange(1), metavar="N", help="Threads. Default: one for each core."),
)
zones = together(
    click.option("--zones", metavar="FILE", help="Polygons, or street lines with --distance."),
    click.option("--distance", type=float, metavar="METRES", help="How far from a line its cars stand."),
    click.option("--by", metavar="COLUMN", help="Join the zones that share a value in this column."),
)
zoning = together(
    zones,
    click.option("--grid", type=float, metavar="METRES", help="Use squares of this size as zones."),
    click.option("--capacity", metavar="COLUMN", help="The zones' number of spaces, for occupancy."),
    exclude,
)
moved = click.option(
    "--source",
    multiple=True,
    metavar="SOURCE",
    callback=lambda _, __, given: given or None,
    help="The imagery, if it has moved since the scan.",
)
