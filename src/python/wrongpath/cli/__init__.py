"""The wrongpath command."""

import signal
import sys
from collections.abc import Sequence

import typer

from wrongpath import __version__
from wrongpath.cli import cpus, matrix, run, shell, simpoint, validate
from wrongpath.cli.options import say
from wrongpath.errors import SIMULATION_FAILED, WrongpathError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(matrix.matrix)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(shell.shell)
app.command()(matrix.sweep)
app.command()(simpoint.simpoint)
app.command()(cpus.cpus)
app.command()(validate.probe)
app.command()(validate.validate)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"wrongpath {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version."
    ),
) -> None:
    """A full-system x86-64 simulator that really executes mispredicted paths."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and exits with its status."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(arguments, prog_name="wrongpath")
    except WrongpathError as error:
        say(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"{error.filename or 'error'}: {error.strerror}")
        sys.exit(SIMULATION_FAILED)
