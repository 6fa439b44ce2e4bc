"""`tilecar inspect`."""

import json
from datetime import timedelta
from typing import Any

import click

import tilecar
from tilecar.cli import options

_LISTED = 20


def _lines(report: dict[str, Any]) -> list[str]:
    rows = {"Files": f"{report['files']:,} readable, {len(report['unreadable']):,} unreadable"}
    if report["files"]:
        rows |= {
            "Area": f"{report['area_km2']:,.4g} km2",
            "CRS": ", ".join(f"{name} ({files:,})" for name, files in report["files_by_crs"].items()),
            "Pixels": " to ".join(dict.fromkeys(f"{size * 100:.1f}" for size in report["pixel_m"]))
            + " cm on the ground",
            "Bands": "; ".join(report["bands"]),
            "Gaps": f"{report['gaps']:,} ({report['gaps_km2']:,.4g} km2)",
            "Overlap": f"{report['overlap_share']:.1%} of the ground",
            "Date": report["date"] or "not stated: give it to scan with --date",
        }
    if report.get("attribution"):
        rows["Credit"] = "; ".join(report["attribution"])
    if report.get("stretch"):
        rows["Stretch"] = "; ".join(f"{kind} {low:g} to {high:g}" for kind, (low, high) in report["stretch"].items())
    if service := report.get("service"):
        rows["Files"] = f"none: {service['tiles']:,} tiles of a service, {service['level']}"
        rows["Fetch"] = (
            f"{service['requests']:,} requests, about {service['megabytes']:,.1f} MB, "
            f"over {service['connections']} connection(s)"
        )
    if estimate := report.get("estimate"):
        rows["Time"] = f"about {timedelta(seconds=round(estimate['seconds']) + 1)} with {estimate['workers']} worker(s)"
    lines = [f"{name:<8} {value}" for name, value in rows.items()]
    for kind in ("blockers", "warnings"):
        found = report[kind]
        lines += [f"\n{kind.title()}:{'' if found else ' none'}", *(f"- {each}" for each in found[:_LISTED])]
        if len(found) > _LISTED:
            lines.append(f"- and {len(found) - _LISTED:,} more, which --json lists")
    return lines


@click.command("inspect")
@options.scanning
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Audit imagery before a long scan.

    Says what would be scanned, what is wrong and how long it will take. Exits with 1 if there are blockers.
    """
    report = tilecar.inspect(**arguments)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))
    if report["blockers"]:
        raise click.ClickException(f"This cannot be scanned yet. {report['blockers'][0]}")
