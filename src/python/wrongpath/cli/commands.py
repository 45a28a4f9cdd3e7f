"""The list of commands."""

from typing import Any

import typer

from wrongpath import __version__
from wrongpath.cli import (
    cpus,
    housekeeping,
    inspect,
    lab,
    matrix,
    report,
    run,
    shell,
    simpoint,
    validate,
)
from wrongpath.files import ROOT

PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
ENDS_IN_A_PROGRAM = {"allow_interspersed_args": False}

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog=f"The manual is in {ROOT / 'docs'}",
    context_settings={"help_option_names": ["-h", "--help"]},
    **PLAIN,
)
app.command()(matrix.matrix)
app.command()(matrix.sweep)
for command in (run.run, inspect.explain, inspect.audit, inspect.trace):
    app.command(context_settings=ENDS_IN_A_PROGRAM)(command)
for other in (
    shell.shell,
    report.report,
    report.compare,
    cpus.cpus,
    validate.probe,
    validate.validate,
    simpoint.simpoint,
    housekeeping.doctor,
    housekeeping.cache,
):
    app.command()(other)

guest = typer.Typer(help="Build the guest, or move it between machines.", **PLAIN)
guest.command()(housekeeping.build)
guest.command()(housekeeping.export)
guest.command("import")(housekeeping.import_)
app.add_typer(guest, name="guest")

labs = typer.Typer(help="Five teaching labs: start one, check it, or mark a class.", **PLAIN)
labs.command("list")(lab.list_)
for step in (lab.start, lab.check, lab.grade):
    labs.command()(step)
app.add_typer(labs, name="lab")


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
