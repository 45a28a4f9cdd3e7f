"""The tables of rows by workloads, which a paper would print."""

import statistics

from rich.console import Console

from wrongpath.experiments.results import BRANCH_KINDS, Results
from wrongpath.machine.simulation import Status
from wrongpath.reports.curves import GEOMETRIC_MEAN, crossings
from wrongpath.reports.means import CONFIDENCE, Estimate, row_means
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.terminal import matrix_table, print_notes, print_sheet, print_table
from wrongpath.reports.views import workloads_of

MOST_SIDE_BY_SIDE = 5  # workloads, with their cycles, in a terminal
MOST_PRINTED = 40


def normalised_times(results: Results) -> Sheet:
    """With several seeds, each figure has its margin in the next column."""
    rows, names = row_means(results), workloads_of(results)
    seeds = max((len(runs) for row in rows for runs in row.cells.values()), default=1)

    def entries(time: Estimate | None) -> list[str]:
        margin = f"±{time.margin:.3f}" if time and time.margin is not None else ""
        return [f"{time.value:.3f}" if time else "", margin][: 1 + (seeds > 1)]

    headings = [
        each for name in (*names, GEOMETRIC_MEAN) for each in (name, "±")[: 1 + (seeds > 1)]
    ]
    sheet = Sheet("Time over the baseline's", ["CPU", "row", *headings], 2)
    for row in rows:
        times = [*map(row.times.get, names), row.geometric_mean]
        if row.times:
            sheet.rows.append([row.cpu, row.label, *(text for t in times for text in entries(t))])
    if seeds > 1:
        sheet.note = (
            f"Each is the mean of {seeds} seeds, with its {CONFIDENCE:.0%} confidence interval. "
        )
    if any(cell.programs for cell in results.cells):
        sheet.note += (
            "For programs that run together, it goes by the harmonic mean of their speeds."
        )
    return sheet


def mispredictions(results: Results) -> Sheet:
    names = workloads_of(results)
    sheet = Sheet("Mispredictions in 1,000 instructions", ["CPU", "row", "kind", *names, "mean"], 3)
    rows = row_means(results)
    for kind in BRANCH_KINDS:
        for row in rows:
            rates = {
                name: statistics.fmean(cell.mpki[kind] for cell in runs)
                for name, runs in row.cells.items()
                if all(cell.status == Status.OK and kind in cell.mpki for cell in runs)
            }
            mean = f"{statistics.fmean(rates.values()):.2f}" if len(rates) == len(names) else ""
            figures = [f"{rates[name]:.2f}" if name in rates else "" for name in names]
            if rates:
                sheet.rows.append([row.cpu, row.label, kind.replace("_", " "), *figures, mean])
    return sheet


def programs_together(results: Results) -> Sheet:
    sheet = Sheet("Programs that run together", ["workload", "CPU", "row", "program", "loss"], 4)
    for row in row_means(results):
        for name in filter(lambda name: row.cells[name][0].programs, row.times):
            runs = row.cells[name]
            losses = [
                (members[0].name, [each.loss_percent or 0 for each in members])
                for members in zip(*(cell.programs for cell in runs), strict=True)
            ]
            losses.append(("harmonic mean", [cell.harmonic_loss_percent or 0 for cell in runs]))
            for program, values in losses:
                loss = Estimate.of(values)
                margin = "" if loss.margin is None else f" ±{loss.margin:.1f}"
                sheet.rows.append(
                    [name, row.cpu, row.label, program, f"{loss.value:z,.1f}%{margin}"]
                )
    return sheet


def crossing_costs(results: Results) -> Sheet:
    headings = ["workload", "CPU", "key", "cheaper below", "cheaper above", "at", "loss there"]
    rows = [
        [
            c.workload,
            c.cpu,
            c.key,
            c.cheaper_below,
            c.cheaper_above,
            c.place,
            f"{c.loss_percent:z,.1f}%",
        ]
        for c in crossings(results)
    ]
    return Sheet("Where costs cross", headings, 5, rows, "Each is interpolated between two points.")


def print_results(results: Results, console: Console) -> None:
    """A few workloads under one seed get their cycles. More get the normalised table."""
    brief = results.seeds > 1 or len(workloads_of(results)) > MOST_SIDE_BY_SIDE
    times = normalised_times(results) if brief else None
    rest = results.model_copy(update={"cells": []}) if times and times.rows else results
    if rest.cells or rest.leaks:
        print_table(matrix_table(rest), console)
    crossed = crossing_costs(results)
    if len(crossed.rows) > MOST_PRINTED:
        crossed.rows[MOST_PRINTED:], crossed.note = [], "The report has more."
    for sheet in filter(None, (times, programs_together(results), crossed)):
        if sheet.rows:
            print_sheet(sheet, console)
            console.print(sheet.note, highlight=False, soft_wrap=True)
    print_notes(results, console)
