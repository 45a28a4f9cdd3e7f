"""The matrix as one table in the terminal."""

import re
from collections.abc import Callable, Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wrongpath.experiments.doubts import MORE_CYCLES
from wrongpath.experiments.results import Cell, Leak, Record, Results
from wrongpath.machine.modes import MODES
from wrongpath.machine.simulation import Status
from wrongpath.policies.source import BUILT_IN
from wrongpath.reports.fitting import new_table as new_table
from wrongpath.reports.fitting import print_table as print_table
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.verdicts import caveats, qualifier, verdict_text
from wrongpath.reports.views import attacks_of, grouped, row_label
from wrongpath.reports.views import program_of as program_of
from wrongpath.text import one_line
from wrongpath.text import printable as printable

TOGETHER = 3  # attacks, where the table comes in parts
VERDICT_STYLES = {"leaks": "red", "blocked": "green", "inconclusive": "yellow"}


def margin(error: float | None) -> str:
    return "±?" if error is None else f"±{error:.1f}"


def row_name(record: Record) -> str:
    return f"linux {record.linux}" if record.linux else f"{record.mode} {MODES[record.mode or 0]}"


def row_labels(results: Results) -> Callable[[Record], dict[str, str]]:
    """Names a record's row, by whatever differs between the rows."""
    records = results.records
    several_cpus = len({record.cpu for record in records}) > 1
    any_policy = any(record.policy != BUILT_IN for record in records)
    any_pti = any(record.pti for record in records)

    def labels(record: Record) -> dict[str, str]:
        shown = {key: str(value) for key, value in record.varied.items()}
        shown |= {"cpu": record.cpu} if several_cpus else {}
        shown |= {"policy": record.policy} if any_policy else {}
        shown |= {"PTI": "on" if record.pti else "off"} if any_pti else {}
        return shown | {"mode": row_name(record)}

    return labels


def matrix_table(results: Results) -> Table:
    records = results.records
    units = {cell.workload: cell.unit for cell in results.cells}
    units |= {cell.workload: cell.unit for cell in results.cells if cell.unit}
    attacks = attacks_of(results)
    cpus = list(dict.fromkeys(record.cpu for record in records))
    labels = row_labels(results)

    rows: dict[tuple[str, ...], dict[str, Record]] = {}
    for record in records:
        rows.setdefault(tuple(labels(record).values()), {})[program_of(record)] = record

    headings = []
    for workload, unit in units.items():
        headings += [f"{workload}\ncycles", "loss"]
        headings += [f"µs a\n{unit}", "IBPBs\nin each"] if unit else []
    kernels = sorted({f"Linux {record.kernel}" for record in records if record.kernel})
    kernels += ["in a virtual machine"] * all(record.in_virtual_machine for record in records)
    table = new_table(", ".join([*cpus, *kernels]), labels(records[0]), headings)
    starts = {f"{workload}\ncycles" for workload in units}
    table.followers = frozenset(
        n for n, heading in enumerate(headings, table.labels) if heading not in starts
    ) | {len(table.columns) + n for n in range(1, len(attacks)) if n % TOGETHER}
    for attack in attacks:
        table.add_column(Text(printable(attack).replace("-", "-\n", 1)))

    for first_columns, row in rows.items():
        entries = []
        for name, unit in units.items():
            entries += _cost(row.get(name)) + (_each_iteration(row.get(name)) if unit else [])
        entries += [_verdict(row.get(name)) for name in attacks]
        table.add_row(*(Text(printable(label)) for label in first_columns), *entries)
    return table


def print_matrix(results: Results, console: Console) -> None:
    """The table, then what needs explaining."""
    print_table(matrix_table(results), console)
    print_notes(results, console)


def print_notes(results: Results, console: Console) -> None:
    if any(cell.sampled for cell in results.cells):
        console.print(Text("~ is sampled. ± spans 95% of the sampling error, in points of loss."))
    records = results.records
    notes = []
    for record in records:
        row = f"linux {record.linux}" if record.linux else f"mode {record.mode}"
        where = f"{record.cpu}, {row}{', PTI' * record.pti}"
        if re.match(r".*\.(py|cc):\d+: ", record.message):  # a policy's fault, said once
            notes.append(record.message)
        elif record.message:  # what a CPU lacks, it lacks for every program
            lacking = record.status == Status.UNSUPPORTED
            notes.append(f"{where}{'' if lacking else f', {program_of(record)}'}: {record.message}")
    notes += _rows_with_more_threads(results.cells)
    for leak in results.leaks:
        notes += [f"{leak.cpu}, {row_label(leak)}, {leak.attack}: {text}" for text in caveats(leak)]
    if any(leak.firmness and leak.firmness.grade == "firm" for leak in results.leaks):
        notes.append(
            f"A plain `blocked` is firm: it holds if wrong paths last {MORE_CYCLES} cycles longer,"
        )
        notes.append("and if the parameters that are in doubt favour the attacker.")
    notes += [f"{each.cpu}: warning: {warning}" for each in records for warning in each.warnings]
    for note in dict.fromkeys(notes):
        console.print(Text(printable(note)), soft_wrap=True)


def _rows_with_more_threads(cells: list[Cell]) -> Iterable[str]:
    for (cpu, _), group in grouped(cells, lambda cell: (cell.cpu, cell.workload)).items():
        fewest = min(cell.threads for cell in group)
        for cell in group:
            if cell.threads > fewest and cell.status == Status.OK:
                yield f"{cpu}, {row_label(cell)}: it and its baseline have {cell.threads} threads"


def _cost(cell: Record | None) -> list[Text]:
    if not isinstance(cell, Cell):
        return [Text(), Text()]
    if cell.status != Status.OK:
        return [Text(cell.status, style="yellow"), Text()]
    loss = "" if cell.loss_percent is None else f"{cell.loss_percent:z,.1f}%"
    if cell.sampled:
        return [Text(f"~{cell.cycles:,}"), Text(f"{loss} {margin(cell.sampled.loss_error_points)}")]
    return [Text(f"{cell.cycles:,}"), Text(loss)]


def _each_iteration(cell: Record | None) -> list[Text]:
    if not isinstance(cell, Cell) or cell.status != Status.OK:
        return [Text(), Text()]
    barriers = cell.msr_writes.ibpb / cell.iterations
    return [Text(f"{cell.microseconds_per_iteration:,.2f}"), Text(f"{barriers:.2f}")]


def _verdict(leak: Record | None) -> Text:
    if not isinstance(leak, Leak):
        return Text()
    if leak.status == Status.FAILED and leak.verdict == "inconclusive":
        return Text("failed", style="yellow")
    style = "yellow" if qualifier(leak) else VERDICT_STYLES.get(leak.verdict, "")
    return Text(verdict_text(leak), style=style)


def print_sheet(sheet: Sheet, console: Console) -> None:
    table = new_table(sheet.title, sheet.headings[: sheet.labels], sheet.headings[sheet.labels :])
    for row in sheet.rows:
        table.add_row(*(Text(one_line(text)) for text in row))
    print_table(table, console)
