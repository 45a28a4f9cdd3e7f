"""Stories and audits in the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wrongpath.explaining.story import Line, Step, Story
from wrongpath.reports.terminal import new_table, print_table
from wrongpath.text import printable

if TYPE_CHECKING:
    from wrongpath.auditing.audit import Audit
    from wrongpath.auditing.crossings import Crossings
    from wrongpath.auditing.steering import Steering

MOST_BRANCHES = 12


def cycle_text(cycle: int | None) -> str:
    return "never" if cycle is None else f"{cycle:+,}" if cycle else "0"


def print_story(story: Story, console: Console) -> None:
    console.print(Text(printable(f"{story.title}: {story.outcome}"), style="bold"))
    console.print(Text(printable(story.summary)))
    _print_steps(story.steps, console)


def _print_steps(steps: list[Step], console: Console) -> None:
    for number, step in enumerate(steps, start=1):
        when = "" if step.cycle is None else f", cycle {cycle_text(step.cycle)}"
        heading = f"\n{number}. {step.title}{when}{': THIS STEP FAILS' * step.failed}"
        console.print(Text(printable(heading), style="bold red" if step.failed else "bold"))
        console.print(Padding(Text(printable(step.text)), (0, 0, 0, 3), expand=False))
        if step.lines:
            table = new_table("", ["", "where", "instruction"], ["fetch", "issue", "done"])
            table.add_column("")
            table.followers = frozenset(range(len(table.columns)))
            for line in step.lines:
                cycles = map(cycle_text, (line.fetch, line.issue, line.complete))
                where, assembly = _briefly(line)
                table.add_texts("wrong" * line.wrong_path, where, assembly, *cycles, line.note)
            print_table(table, console)


def _briefly(line: Line) -> tuple[str, str]:
    """A branch within a function names only its offset."""
    function = line.symbol.partition("+")[0]
    assembly = line.assembly.replace(" ptr ", " ").replace(f" {function}+", " +")
    return line.symbol.removeprefix("__x86_") or hex(line.address), assembly.replace("__x86_", "")


def print_audit(audit: "Audit", console: Console) -> None:
    for finding in audit.programs:
        console.print(Text(printable(finding.title), style="bold"))
        if finding.difference:
            console.print(Text(printable(finding.difference.summary)))
            _print_steps(finding.difference.steps, console)
        _print_crossings(finding.crossings, console)
    if audit.steering:
        print_table(steering_table(audit.steering), console)


def _print_crossings(crossings: "Crossings", console: Console) -> None:
    totals = ", ".join(f"{count:,} another {name}" for name, count in crossings.totals.items())
    console.print(Text(f"\nOf {crossings.predictions:,} predicted targets, trained in: {totals}."))
    table = new_table("", ["branch", "trained by", "in", "across"], ["uses", "misled", "chosen"])
    for each in crossings.branches[:MOST_BRANCHES]:
        table.add_texts(
            each.symbol or hex(each.branch),
            each.trainer_symbol or hex(each.trainer),
            each.structure,
            ", ".join(each.boundaries),
            *(f"{n:,}" for n in (each.uses, each.misled, each.chosen)),
        )
    if table.rows:
        print_table(table, console)
        console.print(
            "A misled branch is `chosen` if it went where its trainer had gone. "
            "Otherwise its target was merely wrong."
        )
    if (more := len(crossings.branches) - MOST_BRANCHES) > 0:
        console.print(f"audit.json lists {more:,} more.", highlight=False)
    console.print()


def steering_table(results: list["Steering"]) -> Table:
    ways = dict.fromkeys(each.way.replace(" ", "\n", 1) for each in results)
    table = new_table(
        "Random sequences in which the attacker chose the victim's prediction", [""], ways
    )
    for pair in dict.fromkeys(each.pair for each in results):
        cells = (
            Text(f"STEERS {each.steered}/{each.sequences}", style="red")
            if each.steered
            else Text("no")
            for each in results
            if each.pair == pair
        )
        table.add_row(pair, *cells)
    return table
