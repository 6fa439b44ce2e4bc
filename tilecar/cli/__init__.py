"""The command line: one module a command, each a thin shell over the function of the same name."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any

import click

from tilecar.cli import check, compare, count, demo, evaluate, inspect, parking, report, sample, scan, train
from tilecar.core.errors import SettingError, TilecarError
from tilecar.core.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingError as error:
            raise click.UsageError(str(error)) from None
        except TilecarError as error:
            raise click.ClickException(str(error)) from None


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


_messages = _Messages()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tilecar")
@click.pass_context
def tilecar(context: click.Context) -> None:
    """Find every car in a city's orthophotos. Start with: tilecar demo

    Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 written, but some ground could not be read.
    """
    logger = logging.getLogger("tilecar")
    logger.setLevel(logging.INFO)
    logger.addHandler(_messages)
    context.call_on_close(lambda: logger.removeHandler(_messages))


for _module in (demo, inspect, scan, evaluate, sample, check, train, count, parking, compare, report):
    tilecar.add_command(_module.command)


def main() -> None:
    """Run the program."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy starts a pool that nothing uses
    # rasterio imports boto3 wherever that is installed, which takes 0.1 s. GDAL finds its credentials without it.
    sys.modules.setdefault("boto3", None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console may lack the letters of a file's name
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # batch systems ask this way
    try:
        tilecar(prog_name="tilecar", windows_expand_args=False)
    except SystemExit as end:
        if isinstance(end.__context__, click.Abort):
            # Ctrl-C. Files are in order by now, and Python would wait for threads that are deep in a block.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)
        gc.freeze()  # or Python searches all the libraries for garbage, several times, on its way out
        raise
