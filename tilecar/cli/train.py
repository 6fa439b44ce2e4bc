"""`tilecar train`."""

from typing import Any

import click

import tilecar
from tilecar.cli import options


@click.command("train")
@options.output("The .tilecar file to write.")
@click.option("--labels", required=True, metavar="FILE", help="The layers cars and areas, as from tilecar sample.")
@click.option("--recipe", metavar="NAME", help="Train from scratch: default, elmikaty, zhu or NAME-as-printed.")
@options.model
@click.option("--also", nargs=2, multiple=True, metavar="SOURCE LABELS", help="With --recipe: more to learn from.")
@click.option("--valid", metavar="SOURCE", help="With --recipe: other imagery to calibrate on.")
@click.option("--valid-labels", metavar="FILE", help="The labels of --valid.")
@click.option("--also-valid", nargs=2, multiple=True, metavar="SOURCE LABELS", help="More to calibrate on.")
@click.option("--effort", default=1.0, metavar="SHARE", help="With --recipe default: the share of the usual steps.")
@click.option("--teacher", metavar="FILE", help="With --recipe default: a pretrained ResNet-18 to learn through.")
@click.option("--terms", metavar="TEXT", help="The terms of use that the model states.")
@click.option("--credit", "credits", multiple=True, metavar="TEXT", help="Whom the model credits. Repeat it for more.")
@click.option("--seed", default=0, type=click.IntRange(0), metavar="N", help="Fixes all that is random.")
@options.imagery
@options.layer
def command(**arguments: Any) -> None:
    """Adapt the default model to your imagery, or train a recipe from scratch."""
    report = tilecar.train(**arguments)
    click.echo(f"Learnt from {report['cars']:,} cars in {report['areas']:,} areas.")
    if "validation_f1" in report:
        click.echo(f"F1 on the held-back ground: {report['validation_f1']:.3f}")
    else:
        click.echo("Cross-validated by plot:")
        for when in ("before", "after"):
            text = "F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}, {errors:,} errors"
            click.echo(f"  {when + ':':<8}{text.format(**report[when])}")
        if not report["adapted"]:
            click.echo("Adapting did not help, so the file holds the model as it was. Keep scanning as before.")
            return
    click.echo(f"Terms: {report['terms']}")
    click.echo(f"Scan with --model {report['output']}")
