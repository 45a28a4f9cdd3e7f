"""A hunt in the terminal."""

from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wrongpath.hunting.findings import FILE_NAME, Coverage, Finding, Hunt
from wrongpath.reports.terminal import new_table, print_table
from wrongpath.text import printable

TOLD = ("Training", "Misprediction", "Phantom")


def print_hunt(hunt: Hunt, folder: Path, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style=style))

    for finding in hunt.findings:
        say(f"{folder / finding.folder}: leaks {finding.bytes_recovered} of 16 bytes", "bold red")
        console.print(Padding(Text(printable(_account(finding))), (0, 0, 1, 3), expand=False))
    say(
        f"{hunt.title}: {hunt.cases:,} cases in {hunt.seconds:.0f} s, with seed {hunt.seed}", "bold"
    )
    print_table(_coverage_table(hunt), console)
    say("A number is of the cases that were tried. In none of those did the trainer steer a leak.")
    if any(each.chosen and not _is_found(hunt, each) for each in hunt.coverage):
        say("`suspect` ones seemed to leak, but time ran out, or they gave no whole secret alone.")
    if merely_wrong := sum(each.merely_wrong for each in hunt.coverage):
        say(
            f"In {merely_wrong:,} cases a victim leaked through a target that was merely wrong. "
            "The trainer did not choose it, so they do not count."
        )
    if hunt.findings:
        say(f"`wrongpath explain --attack DIR` tells a whole story, as does {folder / FILE_NAME}.")
    else:
        say("No leak was found. That is evidence, not proof: docs/hunt.md says what is not tried.")


def _account(finding: Finding) -> str:
    steps = (step.text for step in finding.story.steps if step.title in TOLD)
    return " ".join([finding.description, *steps])


def _is_found(hunt: Hunt, covered: Coverage) -> bool:
    return any((f.case.pair, f.case.way) == (covered.pair, covered.way) for f in hunt.findings)


def _coverage_table(hunt: Hunt) -> Table:
    def cell(covered: Coverage) -> Text:
        if not covered.chosen:
            return Text(f"{covered.cases:,}")
        word = "LEAKS" if _is_found(hunt, covered) else "suspect"
        return Text(f"{word} {covered.chosen:,}/{covered.cases:,}", style="red")

    table = new_table("", [""], dict.fromkeys(each.way for each in hunt.coverage))
    for pair in dict.fromkeys(each.pair for each in hunt.coverage):
        table.add_row(pair, *(cell(each) for each in hunt.coverage if each.pair == pair))
    return table
