"""wrongpath pack and wrongpath replay"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from wrongpath import __version__
from wrongpath.cli import options
from wrongpath.cli.progress import progress_bar
from wrongpath.experiments import packing, replaying
from wrongpath.folder import locked
from wrongpath.reports.report import write_report
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.terminal import print_sheet
from wrongpath.reports.views import program_of, row_label

MOST_SHOWN, LONGEST_VALUE = 60, 40
File = Annotated[Path, Argument(metavar="FILE", show_default=False)]


def pack(folder: Annotated[Path, Argument(metavar="DIR", show_default=False)], file: File) -> None:
    """Store the experiment in DIR, with all its inputs, in one file."""
    packing.pack(folder, file)
    options.say(f"wrote {file}, of {file.stat().st_size / 2**20:,.1f} MiB")


def replay(
    file: File,
    folder: options.Folder = options.OUTPUT,
    jobs: options.Jobs = None,
    trust: Annotated[
        bool, Option("--trust", help="Run its policies and predictors without asking.")
    ] = False,
) -> None:
    """Run a packed experiment again, and say which figures differ."""

    def may_run(code: Sequence[str]) -> bool:
        options.say(
            f"{file} holds a policy or a predictor. That is code, and runs with your rights:"
        )
        for path in code:
            options.say(f"    {packing.code_member(path)}")
        if not trust:
            options.say("any zip program can show it; --trust runs it without this question")
        return trust or _agrees()

    with locked(folder):
        with progress_bar() as progress:
            found = replaying.replay(file, folder, jobs, progress, may_run)
        try:
            _print(found)
        finally:
            options.say(f"see {write_report(folder)}")
    raise typer.Exit(1 if found.differences else 0)


def _agrees() -> bool:
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return bool(sys.stdin) and sys.stdin.readline().strip().lower() in ("y", "yes")


def _print(found: replaying.Replay) -> None:
    count = len(found.packed.records)
    if not found.differences:
        print(f"Every figure is the same, in all {count:,} cells and verdicts.")
        return
    sheet = Sheet("What differs", ["program", "row", "figure", "packed", "replayed"], 3)
    for each in found.differences[:MOST_SHOWN]:
        values = (str(value)[:LONGEST_VALUE] for value in (each.packed, each.replayed))
        row = f"{each.record.cpu}, {row_label(each.record)}"
        sheet.rows.append([program_of(each.record), row, each.figure, *values])
    print_sheet(sheet, Console())
    records = len({id(each.record) for each in found.differences})
    print(f"{len(found.differences):,} figures differ, in {records:,} of {count:,} results.")
    for message in dict.fromkeys(record.message for record in found.replayed.failures):
        options.say(message)
    if found.packed.version != __version__:
        options.say(f"version {found.packed.version} made the pack, and this is {__version__}")
