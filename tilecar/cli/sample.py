"""`tilecar sample`."""

import shlex
from typing import Any

import click

import tilecar
from tilecar.cli import options
from tilecar.cli.count import bases

_FEASIBLE_PLOTS = 1000


@click.command("sample")
@click.argument("cars")
@options.output("The labels GeoPackage to write.")
@click.option("--plots", default=30, metavar="N", help="How many plots. Default: 30.")
@click.option("--add", type=int, metavar="N", help="Add so many plots to the sample at -o, and keep all it holds.")
@click.option("--size", default=50.0, metavar="METRES", help="The side of a plot. Default: 50.")
@options.zones
@click.option("--bundle", metavar="FILE", help="Also write the plots' imagery to this .zip file.")
@options.moved
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Fixes the draw. By default each is new.")
def command(**arguments: Any) -> None:
    """Draw random plots to check."""
    from tilecar.study.zones.zone_table import flight_notes

    plots = tilecar.sample(**arguments)
    facts = plots.attrs["sample"]
    more = "" if arguments["add"] is None else " more"
    lines = [f"{len(plots):,}{more} plots with {facts['cars']:,} cars filled in: {facts['output']}"]
    if facts["bundle"]:
        lines.append(f"Their imagery: {facts['bundle']}")
    click.echo("\n".join([*lines, *_support(facts["support"]), *flight_notes(facts["date"], facts["attribution"])]))
    click.echo(f"Check them with: tilecar check {shlex.quote(facts['output'])}   (or in QGIS)", err=True)


def _support(support: dict[str, Any]) -> list[str]:
    """Word what the sample will support."""
    start = f"With all {support['plots']:,} plots checked, the {support['cars']:,} cars on the sampled ground get"
    if support["total"] == "exact":
        lines = [f"{start} an exact count."]
    elif support["total"]:
        lines = [
            f"{start} an interval of -{support['below']:.0%} to +{support['above']:.0%}, or wider if errors cluster."
        ]
    else:
        lines = [f"{start} no corrected count: that takes {support['more_plots']} more."]
    if zones := support["zones"]:
        lines.append(f"Zones: {bases(zones) or 'none is corrected'}.")
        if zones["borrowed"] and support["more_plots"] <= _FEASIBLE_PLOTS:
            lines.append(
                f"For each to have a figure of its own, --add about {support['more_plots']:,} with these zones."
            )
    return lines
