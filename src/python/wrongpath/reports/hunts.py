"""A hunt in the terminal."""

from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wrongpath.experiments.results import SECRET_BYTES
from wrongpath.hunting.findings import FILE_NAME, Coverage, Hunt
from wrongpath.reports.terminal import new_table, print_table
from wrongpath.text import printable


def print_hunt(hunt: Hunt, folder: Path, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style=style))

    for finding in hunt.findings:
        leaks = f"leaks {finding.bytes_recovered} of {SECRET_BYTES} bytes"
        say(f"{folder / finding.folder}: {leaks}", "bold red")
        console.print(Padding(Text(printable(finding.description)), (0, 0, 1, 3), expand=False))
    say(
        f"{hunt.title}: {hunt.cases:,} cases in {hunt.seconds:.0f} s, with seed {hunt.seed}", "bold"
    )
    print_table(_coverage_table(hunt), console)
    say(
        "Each cell has the cases that were tried, and in brackets those among them that leak "
        "with all protection off or are variations of one that does."
    )
    if hunt.findings:
        say("LEAKS says in how many the trainer steered a leak.")
    suspected = any(each.chosen and not _is_found(hunt, each) for each in hunt.coverage)
    if suspected:
        say(
            "A suspect case leaked in its batch, but gave no whole secret alone, or was not "
            "followed up in time. Hunt on with that pair and way."
        )
    if merely_wrong := sum(each.merely_wrong for each in hunt.coverage):
        say(
            f"Cases in which a victim leaked through a target that was merely wrong: "
            f"{merely_wrong:,}. The trainer did not choose it, so they do not count."
        )
    if hunt.findings:
        say(f"`wrongpath explain --attack DIR` tells a whole story, as does {folder / FILE_NAME}.")
    elif suspected:
        say("No leak was confirmed.")
    else:
        say("No leak was found. That is evidence, not proof: docs/hunt.md says what is not tried.")


def _is_found(hunt: Hunt, covered: Coverage) -> bool:
    return any((f.case.pair, f.case.way) == (covered.pair, covered.way) for f in hunt.findings)


def _coverage_table(hunt: Hunt) -> Table:
    def cell(covered: Coverage) -> Text:
        tried = f"{covered.cases:,} ({covered.armed:,})"
        if not covered.chosen:
            return Text(tried)
        word = "LEAKS" if _is_found(hunt, covered) else "suspect"
        return Text(f"{word} {covered.chosen:,} of\n{tried}", style="red")

    table = new_table("", [""], dict.fromkeys(each.way for each in hunt.coverage))
    for pair in dict.fromkeys(each.pair for each in hunt.coverage):
        table.add_row(pair, *(cell(each) for each in hunt.coverage if each.pair == pair))
    return table
