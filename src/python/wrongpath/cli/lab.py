"""wrongpath lab"""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.cli.progress import progress_bar
from wrongpath.labs.catalogue import LABS, find_lab, start_lab
from wrongpath.labs.marks import CheckOptions
from wrongpath.parameters.counts import parse_seconds
from wrongpath.reports.terminal import print_sheet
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
OUTPUT_LINES = 60
MOST_SECONDS = 10**6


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


def check(
    context: typer.Context,
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path(),
    compiler: Compiler = "gcc",
    optimise: Optimise = "2",
    noise: Noise = False,
    max_insts: MaxInsts = "100M",
    seed: Seed = None,
    jobs: options.Jobs = None,
) -> None:
    """Check your own work, step by step. It runs unconfined: for others' work, use grade."""
    from wrongpath.labs.checking import check_lab

    marks = check_lab(folder, _options(context), seed)
    for step in marks.steps:
        for line in step.output.splitlines()[-OUTPUT_LINES:]:
            print(f"      | {one_line(line)}")
        result = ": ".join(filter(None, [step.name, step.detail]))
        print(f"{'ok' if step.passed else 'FAIL':6}{one_line(result)}")
    print(f"Lab {marks.lab}: {marks.score} of 100, {'passed' if marks.passed else 'not passed'}")
    raise typer.Exit(0 if marks.passed else 1)


def grade(
    context: typer.Context,
    students: Annotated[
        Path,
        Argument(metavar="FOLDER", help="Holds a folder for each student.", show_default=False),
    ],
    lab: Annotated[
        str | None, Option(metavar="N", help="Mark this lab, whatever each lab.toml says.")
    ] = None,
    compiler: Compiler = "gcc",
    optimise: Optimise = "2",
    noise: Noise = False,
    max_insts: MaxInsts = "100M",
    seconds: Annotated[
        str, Option(metavar="TIME", help="Real time for each submission, such as 90 or 5m.")
    ] = "180",
    seed: Seed = None,
    jobs: options.Jobs = None,
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Mark a class, confined, and write grades.csv and grades.json."""
    from wrongpath.labs.grading import grade_class

    number = find_lab(lab).number if lab else None
    limit = min(parse_seconds("--seconds", seconds), MOST_SECONDS)
    with progress_bar("marking") as progress:
        grades = grade_class(
            students,
            folder,
            _options(context),
            lab=number,
            seed=seed,
            seconds=limit,
            progress=progress,
        )
    sheet = grades.sheet()
    sheet.rows = [[text[:80] for text in row] for row in sheet.rows]
    print_sheet(sheet, Console())
    options.say(f"the marks are in {folder / 'grades.csv'} and grades.json")


def _options(context: typer.Context) -> CheckOptions:
    given = context.params
    limit = options.parse_count("--max-insts", given["max_insts"])
    return CheckOptions(given["compiler"], given["optimise"], given["noise"], limit, given["jobs"])
