"""wrongpath report and wrongpath compare"""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument

from wrongpath.cli import options
from wrongpath.experiments.results import read_results
from wrongpath.reports import changes
from wrongpath.reports.report import write_report
from wrongpath.reports.terminal import print_sheet


def report(folder: Annotated[Path, Argument(metavar="[DIR]")] = options.OUTPUT) -> None:
    """Draw DIR's report.html, figures and tables again."""
    options.say(f"wrote {write_report(folder.parent if folder.name == 'results.json' else folder)}")


def compare(
    before: Annotated[Path, Argument(metavar="A", show_default=False)],
    after: Annotated[Path, Argument(metavar="B", show_default=False)],
) -> None:
    """Show what changed between two folders of results."""
    found = changes.compare(read_results(before), read_results(after))
    for sheet in (found.settings, found.cells, found.leaks):
        if sheet.rows:
            print_sheet(sheet, Console())
            print()
    print(f"{len(found.cells.rows) + len(found.leaks.rows)} changed, {found.unchanged} unchanged")
