"""Writes report.html, with the figures and tables beside it."""

import base64
import functools
import gc
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.provenance import read_provenance
from wrongpath.experiments.results import Record, Results, read_results
from wrongpath.explaining.story import stories_in
from wrongpath.files import make_folder, write_atomically
from wrongpath.reports import tables
from wrongpath.reports.csv_table import write_csv
from wrongpath.reports.findings import cycle_text
from wrongpath.reports.sheets import FileNames, Sheet
from wrongpath.reports.terminal import program_of
from wrongpath.reports.verdicts import caveats, verdict_text
from wrongpath.reports.views import choices, row_label
from wrongpath.text import printable
from wrongpath.workers import Failure, available_cpus, run_all

if TYPE_CHECKING:
    from wrongpath.reports.figures import Plot

FILE_NAME = "report.html"
# Beyond these, a page is too long to read. The rest are in results.csv and results.json.
MOST_MATRICES, MOST_FIGURES, MOST_ROWS = 60, 120, 2000


@dataclass(frozen=True)
class Picture:
    section: str
    title: str
    name: str
    data: str  # its SVG, in base 64


def write_report(folder: Path, redraw: bool = True) -> Path:
    """From the results.json and the stories in `folder`. Returns the page's path.

    Without `redraw`, figures that are already there are taken as they are.
    """
    import jinja2

    stories = stories_in(folder)
    has_results = (folder / "results.json").exists()
    if not (has_results or stories):
        raise RequestError(f"{folder} has no results.json, and no story from `wrongpath explain`")
    results = read_results(folder) if has_results else Results()
    matrices = tables.loss_matrices(results)[:MOST_MATRICES]
    sheets = {
        make.__name__: make(results)
        for make in (tables.all_cells, tables.leak_grid, tables.ranking, tables.loss_split)
    }
    if has_results:
        write_csv(results, folder / "results.csv")
        _save_sheets([*matrices, *sheets.values()], folder / "tables")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    provenance = read_provenance(folder)
    records: list[Record] = [*results.cells, *results.leaks]
    page = environment.get_template(FILE_NAME).render(
        results=results,
        cpus=list(dict.fromkeys(record.cpu for record in records)),
        kernels=sorted({record.kernel for record in records} - {""}),
        command=shlex.join(provenance.command),
        versions=provenance.versions,
        matrices=matrices,
        sheets=sheets,
        most_rows=MOST_ROWS,
        rows=[each for each in choices(results) if each.leaks][:MOST_ROWS],
        attacks=list(dict.fromkeys(leak.attack for leak in results.leaks)),
        pictures=_save_figures(results, folder / "figures", redraw) if has_results else [],
        problems=list(dict.fromkeys(_problems(records)))[:MOST_ROWS],
        stories=stories,
        cycle_text=cycle_text,
        verdict_text=verdict_text,
        caveats=caveats,
    )
    write_atomically(folder / FILE_NAME, page.encode(errors="replace"))
    return folder / FILE_NAME


def _problems(records: list[Record]) -> Iterable[str]:
    for record in records:
        if record.message:
            yield f"{record.cpu}, {row_label(record)}, {program_of(record)}: {record.message}"
        yield from (f"{record.cpu}: {warning}" for warning in record.warnings)


def _save_sheets(sheets: list[Sheet], folder: Path) -> None:
    name_for = FileNames()
    for sheet in sheets:
        if sheet.rows:
            sheet.save(folder, name_for(sheet.title))


def _draw(plots: dict[str, "Plot"]) -> dict[str, dict[str, bytes]]:
    """In a process of its own. A figure makes so many objects that collecting is a fifth of it."""
    gc.set_threshold(200_000)
    return {name: plot.files() for name, plot in plots.items()}


def _save_figures(results: Results, folder: Path, redraw: bool) -> list[Picture]:
    from wrongpath.reports.figures import plots

    name_for = FileNames()
    named = {
        name_for(plot.title): plot
        for plot, _ in zip(plots(results), range(MOST_FIGURES), strict=False)
    }
    # A few processes each draw many, since a first figure has fonts to load.
    jobs = min(available_cpus(), 8)
    wanted = [name for name in named if redraw or not (folder / f"{name}.svg").exists()]
    shares = [wanted[first::jobs] for first in range(min(jobs, len(wanted)))]
    tasks = (
        (n, functools.partial(_draw, {name: named[name] for name in names}))
        for n, names in enumerate(shares)
    )
    drawn: dict[str, dict[str, bytes]] = {}
    for _, answer in run_all(tasks, jobs):
        if isinstance(answer, Failure):
            raise WrongpathError(f"the report's figures could not be drawn: {answer.message}")
        drawn |= answer
    for name, files in drawn.items():
        make_folder(folder)
        for suffix, content in files.items():
            write_atomically(folder / f"{name}.{suffix}", content)
    return [
        Picture(
            plot.section,
            plot.title,
            name,
            base64.b64encode((folder / f"{name}.svg").read_bytes()).decode(),
        )
        for name, plot in named.items()
    ]
