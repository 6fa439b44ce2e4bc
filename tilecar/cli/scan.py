"""`tilecar scan`."""

from typing import Any

import click

from tilecar.cli import options
from tilecar.core.imports import load
from tilecar.core.terms import NON_COMMERCIAL

_LISTED = 20


def summary(cars: int, facts: dict[str, Any]) -> str:
    """Return the one line that sums up a scan."""
    unseen = "".join(
        f", {km2:,.4g} km2 {status}" for status, km2 in facts["km2"].items() if km2 and status != "scanned"
    )
    resumed = f", {facts['chunks_resumed']:,} of {facts['chunks']:,} chunks resumed" if facts["chunks_resumed"] else ""
    return (
        f"{cars:,} cars ({facts['doubtful']:,} more doubtful) in {facts['km2']['scanned']:,.4g} km2{unseen}"
        f"{resumed}, {facts['seconds']:,.1f} s: {facts['output']}"
    )


@click.command("scan")
@options.output("The file to write: .gpkg, .parquet or .geojson.")
@options.scanning
@click.option(
    "--date", metavar="DATE", help="When it was flown, as in 2026-04-12T10:30. Default: what the source says."
)
@click.option("--min-score", type=float, metavar="P", help="The probability from which a detection is a car.")
@click.option(
    "--chunk-size",
    type=click.IntRange(1),
    metavar="PX",
    help="The side of a task. It never changes the cars.",
)
@click.option("--scheduler", metavar="ADDRESS|FILE", help="Run on this Dask cluster.")
@click.option("--read-timeout", default=120.0, metavar="SECONDS", help="When a read counts as hung. Default: 120.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")
def command(quiet: bool, **arguments: Any) -> None:
    """Find the cars in orthophotos.

    SOURCE is a file, folder, glob, zip archive, URL, or a text file that lists those. All are one mosaic.
    A URL may be an XYZ or TMS template, or a WMS, WMTS, ArcGIS or STAC service whose terms allow bulk reading.
    After an interruption, the same command goes on where it stopped.
    """
    run_scan = load("tilecar.pipeline.run").run_scan
    with run_scan(**arguments, progress=not quiet) as (result, facts):
        cars = len(result.cars)
    click.echo(summary(cars, facts))
    if facts["model_terms"] == NON_COMMERCIAL:
        click.echo(f"Warning: {NON_COMMERCIAL}", err=True)
    if problems := facts["problems"]:
        for problem in problems[:_LISTED]:
            click.echo(f"Failed: {problem}", err=True)
        click.echo(
            f"Some ground is missing; the coverage layer lists all {len(problems)} failure(s). "
            "Replace any bad files and run the same command to scan only that ground.",
            err=True,
        )
        raise SystemExit(3)
