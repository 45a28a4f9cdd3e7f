"""The list of commands. Only the one that is asked for is imported."""

import importlib
from collections.abc import Collection
from typing import Any

import typer

from wrongpath import __version__, forward_moved_names
from wrongpath.cli.plain_values import PlainGroup, PlainValues
from wrongpath.cli.whole_numbers import WholeNumbers
from wrongpath.files import ROOT

PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
ENDS_IN_A_PROGRAM: dict[str, Any] = {"allow_interspersed_args": False}
TAKE_A_PROGRAM = ("run", "explain", "audit", "trace")

# The module that has a function of each name, and the first line of that function's docstring.
COMMANDS = {
    "matrix": ("matrix", "Measure each IBRS and IBPB mode: its cost, and what leaks."),
    "sweep": ("matrix", "Run the matrix over a grid of parameters and seeds."),
    "run": ("run", "Boot Linux, and time one of this machine's programs in it."),
    "explain": ("inspect", "Tell the story of one leaked byte, or of what stops it."),
    "audit": ("inspect", "Look for leaks without relying on an attack's success."),
    "hunt": ("hunt", "Search for a program that leaks despite a design."),
    "trace": ("inspect", "Write a trace for Konata, o3-pipeview.py or ChampSim."),
    "shell": ("shell", "Boot to a prompt, to switch modes and run attacks by hand."),
    "report": ("report", "Draw DIR's report.html, figures and tables again."),
    "compare": ("report", "Show what changed between two folders of results."),
    "pack": ("artifacts", "Store the experiment in DIR, with all its inputs, in one file."),
    "replay": ("artifacts", "Run a packed experiment again, and say which figures differ."),
    "cpus": ("cpus", "List the CPUs, or show one's parameters and their sources."),
    "probe": ("validate", "Compare microbenchmarks on hardware and in the guest."),
    "validate": ("validate", "Rerun every comparison with hardware, and print the errors."),
    "simpoint": ("simpoint", "Cluster basic-block vectors into .simpts and .weights."),
    "doctor": ("housekeeping", "Say what this machine lacks, and the command that installs it."),
    "cache": ("housekeeping", "Show what the cache holds, or clear all of it or some kinds."),
}
# Each group's module, summary and functions.
GROUPS = {
    "guest": (
        "housekeeping",
        "Build the guest, or move it between machines.",
        ("build", "export", "import_"),
    ),
    "lab": (
        "lab",
        "Five teaching labs: start one, check it, or mark a class.",
        ("list_", "start", "check", "explain", "grade"),
    ),
}


def application(wanted: Collection[str] = (*COMMANDS, *GROUPS)) -> typer.Typer:
    """The commands that are not `wanted` are only listed."""
    app = typer.Typer(
        cls=PlainGroup,
        add_completion=False,
        pretty_exceptions_enable=False,
        epilog=f"The manual is in {ROOT / 'docs'}",
        context_settings={"help_option_names": ["-h", "--help"]},
        **PLAIN,
    )
    app.callback()(_root)
    for name, (module, summary) in COMMANDS.items():
        if name in wanted:
            settings = ENDS_IN_A_PROGRAM if name in TAKE_A_PROGRAM else {}
            kind = PlainValues if name == "run" else WholeNumbers
            app.command(cls=kind, context_settings=settings)(_function(module, name))
        else:
            app.command(name, help=summary)(lambda: None)
    for name, (module, summary, functions) in GROUPS.items():
        group = typer.Typer(help=summary, **PLAIN)
        for function in functions if name in wanted else ():
            group.command(function.removesuffix("_"), cls=WholeNumbers)(_function(module, function))
        app.add_typer(group, name=name)
    return app


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"wrongpath.cli.{module}"), name)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"wrongpath {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version."
    ),
) -> None:
    """A full-system x86-64 simulator that really executes mispredicted paths."""


forward_moved_names(__name__)
