"""wrongpath lab"""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.cli.progress import progress_bar
from wrongpath.cli.shared import gathers
from wrongpath.labs.catalogue import LABS, find_lab, start_lab
from wrongpath.labs.marks import CheckOptions, Step
from wrongpath.machine.modes import parse_mode
from wrongpath.parameters.counts import parse_seconds
from wrongpath.reports.terminal import print_matrix, print_sheet, print_table
from wrongpath.text import one_line, printable

Folder = Annotated[Path, Argument(metavar="DIR", show_default=False)]
Compiler = Annotated[str, Option(metavar="gcc|clang", help="For labs 1 to 3.")]
Optimise = Annotated[str, Option("-O", "--optimise", metavar="LEVEL", help="The compiler's -O.")]
Noise = Annotated[
    bool,
    Option(
        "--noise", help="Disturb the timer and the cache, so that one measurement is not enough."
    ),
]
Seed = Annotated[int | None, Option(metavar="N", help="Decides the secrets. [default: new ones]")]
MaxInsts = Annotated[
    str, Option(metavar="N", help="The limit for each run of a student's program.")
]
Mode = Annotated[str, Option(metavar="N", help="Boot in this mode, to see which step it stops.")]
Linux = Annotated[str | None, Option(metavar="ROW", help="The same for a row such as retpoline.")]
OUTPUT_LINES, MOST_STRAYS = 60, 20
MOST_SECONDS = 10**6


@dataclass(frozen=True)
class _Checking:
    """The options of the commands that run a student's work."""

    compiler: Compiler = "gcc"
    optimise: Optimise = "2"
    noise: Noise = False
    max_insts: MaxInsts = "100M"
    seed: Seed = None
    jobs: options.Jobs = None
    mode: Mode = "0"
    linux: Linux = None

    def parsed(self) -> CheckOptions:
        return CheckOptions(
            self.compiler,
            self.optimise,
            self.noise,
            options.parse_count("--max-insts", self.max_insts),
            self.jobs,
            mode=parse_mode(self.mode),
            linux=self.linux,
        )


def list_() -> None:
    """Name the labs."""
    for lab in LABS.values():
        print(f"{lab.number}  {lab.title}")


def start(
    number: Annotated[str, Argument(metavar="N", show_default=False)], folder: Folder
) -> None:
    """Put lab N's handout and starter into DIR."""
    lab = start_lab(number, folder)
    command = f"wrongpath lab check {shlex.quote(str(folder))}"
    print(printable(f"Read {folder / 'README.md'}, edit {folder / lab.work}, and run: {command}"))


@gathers("checking", _Checking)
def check(
    context: typer.Context,
    checking: _Checking,
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path(),
) -> None:
    """Check your own work, step by step. It runs unconfined: for others' work, use grade."""
    from wrongpath.labs.checking import check_lab

    chosen = checking.parsed()
    marks = check_lab(folder, chosen, checking.seed)
    for step in marks.steps:
        _print_step(step)
    ending = "passed" if marks.passed else "not passed"
    ending += f", and {marks.extra} extra" * bool(marks.extra)
    if chosen.protected:
        ending += " under this protection; marking uses none"
    print(f"Lab {marks.lab}: {marks.score} of 100, {ending}")
    raise typer.Exit(0 if marks.passed else 1)


@gathers("checking", _Checking)
def explain(
    context: typer.Context,
    checking: _Checking,
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path(),
    harder: Annotated[bool, Option("--harder", help="Lab 3's harder part.")] = False,
) -> None:
    """Tell the story of your attack in lab 3, or your policy's costs and holes in lab 5."""
    from wrongpath.labs.explaining import Costs, explain_lab
    from wrongpath.reports.explanation import split_table
    from wrongpath.reports.findings import print_story, steering_table

    console, found = Console(), explain_lab(folder, checking.parsed(), checking.seed, harder)
    if isinstance(found, Step):
        _print_step(found)
        raise typer.Exit(1)
    if not isinstance(found, Costs):
        print_story(found, console)
        return
    print_matrix(found.results, console)
    for table in (split_table(found.results), steering_table(found.steering)):
        if table.rows:
            print_table(table, console)
    _print_step(found.state)
    raise typer.Exit(0 if found.state.passed and not found.results.failures else 1)


def _print_step(step: Step) -> None:
    for line in step.output.splitlines()[-OUTPUT_LINES:]:
        print(f"      | {one_line(line)}")
    result = ": ".join(filter(None, [step.name, step.detail]))
    result += f" [{step.marks:.0f} marks]" * bool(step.marks)
    print(f"{'ok' if step.passed else 'FAIL':6}{one_line(result)}")


@gathers("checking", _Checking, without=["mode", "linux"])
def grade(
    context: typer.Context,
    checking: _Checking,
    students: Annotated[
        Path,
        Argument(
            metavar="FOLDER",
            help="The class's work: a folder, or a .zip as downloaded.",
            show_default=False,
        ),
    ],
    lab: Annotated[str | None, Option(metavar="N", help="Mark only this lab.")] = None,
    seconds: Annotated[
        str, Option(metavar="TIME", help="Real time for each submission, such as 90 or 5m.")
    ] = "180",
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Mark a class, confined, and write grades.csv, skipped.csv and Gradescope's results."""
    from wrongpath.labs.grading import grade_class

    number = find_lab(lab).number if lab else None
    limit = min(parse_seconds("--seconds", seconds), MOST_SECONDS)
    with progress_bar("marking") as progress:
        grades = grade_class(
            students,
            folder,
            checking.parsed(),
            lab=number,
            seed=checking.seed,
            seconds=limit,
            progress=progress,
        )
    sheet = grades.sheet()
    sheet.rows = [[text[:160] for text in row] for row in sheet.rows]
    print_sheet(sheet, Console())
    strays = [each for each in grades.skipped if not each.student]
    for each in strays[:MOST_STRAYS]:
        print(one_line(f"skipped {each.path}: {each.reason}"))
    if grades.skipped:
        options.say(f"{folder / 'skipped.csv'} names all {len(grades.skipped):,} skipped, and why")
    options.say(f"the marks are in {folder / 'grades.csv'} and grades.json")
