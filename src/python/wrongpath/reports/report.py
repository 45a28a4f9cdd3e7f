"""Writes report.html, with the figures and tables beside it."""

import base64
import functools
import gc
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wrongpath import ledger
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.provenance import read_provenance
from wrongpath.experiments.results import Record, Results, read_results
from wrongpath.explaining.story import stories_in
from wrongpath.files import write_atomically
from wrongpath.folder import locked, log, write_files
from wrongpath.ledger import FIGURES, TABLES
from wrongpath.reports import overview, tables
from wrongpath.reports.csv_table import write_csv
from wrongpath.reports.findings import cycle_text
from wrongpath.reports.sheets import FIRST_SEED_ONLY, FileNames, Sheet
from wrongpath.reports.verdicts import caveats, verdict_text
from wrongpath.reports.views import attacks_of, choices, program_of, row_label
from wrongpath.text import printable
from wrongpath.workers import Failure, available_cpus, run_all

if TYPE_CHECKING:
    from wrongpath.reports.figures import Plot

FILE_NAME = "report.html"
# Beyond these, a page is too long to read. The rest are in results.csv and results.json.
MOST_MATRICES, MOST_FIGURES, MOST_ROWS = 60, 120, 2000
MOST_SAVED = 2000  # tables of loss, as files of their own
OF_EVERY_SEED = (
    overview.normalised_times,
    overview.programs_together,
    overview.mispredictions,
    overview.crossing_costs,
    tables.all_cells,
)
OF_THE_FIRST_SEED = (tables.leak_grid, tables.ranking, tables.loss_split)


@dataclass(frozen=True)
class Picture:
    section: str
    title: str
    name: str
    data: str  # its SVG, in base 64


def write_report(folder: Path | str, redraw: bool = True) -> Path:
    """From the results.json and the stories in `folder`. Returns the page's path.

    Without `redraw`, figures that are already there are taken as they are.
    """
    folder = Path(folder)
    if not ((folder / "results.json").exists() or stories_in(folder)):
        raise RequestError(f"{folder} has no results.json, and no story from `wrongpath explain`")
    with locked(folder):
        write_atomically(folder / FILE_NAME, _page(folder, redraw).encode(errors="replace"))
    return folder / FILE_NAME


def _page(folder: Path, redraw: bool) -> str:
    import jinja2

    has_results = (folder / "results.json").exists()
    results = read_results(folder) if has_results else Results()
    first = results.first_seed()
    matrices = tables.loss_matrices(first, only_grids=True)
    sheets = {make.__name__: make(results) for make in OF_EVERY_SEED}
    sheets |= {make.__name__: make(first) for make in OF_THE_FIRST_SEED}
    for sheet in (*matrices, sheets["ranking"], sheets["loss_split"]) if results.seeds > 1 else ():
        sheet.note = f"{sheet.note} {FIRST_SEED_ONLY}".strip()
    if has_results:
        write_csv(results, folder / "results.csv")
        _save_sheets([*matrices[:MOST_SAVED], *sheets.values()], folder)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    provenance = read_provenance(folder)
    records = results.records
    rows = [each for each in choices(first) if each.leaks]
    problems = list(dict.fromkeys(_problems(records)))
    omitted: list[str] = []
    pictures = _save_figures(results, folder, redraw, omitted.append) if has_results else []
    omitted += _cut_short(len(matrices), len(rows), len(problems))
    if omitted:
        log.warning("the report is too long to show everything; it says what it leaves out")
    return environment.get_template(FILE_NAME).render(
        results=results,
        cpus=list(dict.fromkeys(record.cpu for record in records)),
        kernels=sorted({record.kernel for record in records} - {""}),
        command=shlex.join(provenance.command),
        versions=provenance.versions,
        matrices=matrices[:MOST_MATRICES],
        sheets=sheets,
        most_rows=MOST_ROWS,
        rows=rows[:MOST_ROWS],
        attacks=attacks_of(results),
        pictures=pictures,
        omitted=omitted,
        problems=problems[:MOST_ROWS],
        stories=stories_in(folder),
        cycle_text=cycle_text,
        verdict_text=verdict_text,
        caveats=caveats,
    )


def _cut_short(matrices: int, rows: int, problems: int) -> Iterable[str]:
    if matrices > MOST_MATRICES:
        saved = "them all" if matrices <= MOST_SAVED else f"the first {MOST_SAVED:,}"
        yield (
            f"It shows the first {MOST_MATRICES} of {matrices:,} tables of loss. "
            f"The folder {TABLES} has {saved}, and results.csv has every figure."
        )
    for count, what in ((rows, "rows of leaks"), (problems, "failures and warnings")):
        if count > MOST_ROWS:
            yield f"It shows the first {MOST_ROWS:,} of {count:,} {what}. results.json has all."


def _problems(records: Iterable[Record]) -> Iterable[str]:
    for record in records:
        if record.message:
            yield f"{record.cpu}, {row_label(record)}, {program_of(record)}: {record.message}"
        yield from (f"{record.cpu}: {warning}" for warning in record.warnings)


def _save_sheets(sheets: list[Sheet], folder: Path) -> None:
    name_for = FileNames()
    named = {name_for(sheet.title): sheet.files() for sheet in sheets if sheet.rows}
    _save(folder, TABLES, named)


def _save(folder: Path, below: str, named: dict[str, dict[str, bytes]]) -> None:
    write_files(
        folder,
        {
            f"{below}/{name}.{suffix}": content
            for name, forms in named.items()
            for suffix, content in forms.items()
        },
    )


def _draw(plots: dict[str, "Plot"]) -> dict[str, dict[str, bytes]]:
    """In a process of its own. A figure makes so many objects that collecting is a fifth of it."""
    gc.set_threshold(200_000)
    return {name: plot.files() for name, plot in plots.items()}


def _save_figures(
    results: Results, folder: Path, redraw: bool, omit: Callable[[str], object]
) -> list[Picture]:
    from wrongpath.reports.figures import plots

    name_for = FileNames()
    possible = list(plots(results, omit))
    if len(possible) > MOST_FIGURES:
        omit(f"It has the first {MOST_FIGURES} of {len(possible):,} figures.")
    named = {name_for(plot.title): plot for plot in possible[:MOST_FIGURES]}
    # A few processes each draw many, since a first figure has fonts to load.
    jobs = min(available_cpus(), 8)
    kept = set() if redraw else ledger.written(folder)
    wanted = [name for name in named if f"{FIGURES}/{name}.svg" not in kept]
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
    _save(folder, FIGURES, drawn)
    return [
        Picture(
            plot.section,
            plot.title,
            name,
            base64.b64encode((folder / FIGURES / f"{name}.svg").read_bytes()).decode(),
        )
        for name, plot in named.items()
    ]
