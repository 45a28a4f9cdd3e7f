"""The matrix as one table in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wrongpath.experiments.modes import MODES
from wrongpath.experiments.results import Cell, Leak, Record, Results
from wrongpath.machine.simulation import Status

VERDICT_STYLES = {"leaks": "red", "blocked": "green", "inconclusive": "yellow"}


def printable(text: str) -> str:
    """Text from a guest or a user, with nothing left in it that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def margin(error: float | None) -> str:
    return "±?" if error is None else f"±{error:.1f}"


def matrix_table(results: Results) -> Table:
    records: list[Record] = [*results.cells, *results.leaks]
    workloads = list(dict.fromkeys(cell.workload for cell in results.cells))
    attacks = list(dict.fromkeys(leak.attack for leak in results.leaks))
    cpus = list(dict.fromkeys(record.cpu for record in records))
    any_pti = any(record.pti for record in records)

    def labels(record: Record) -> dict[str, str]:
        shown = {key: str(value) for key, value in record.varied.items()}
        shown |= {"cpu": record.cpu} if len(cpus) > 1 else {}
        shown |= {"PTI": "on" if record.pti else "off"} if any_pti else {}
        return shown | {"mode": f"{record.mode} {MODES.get(record.mode or 0)}"}

    rows: dict[tuple[str, ...], dict[str, Record]] = {}
    for record in records:
        rows.setdefault(tuple(labels(record).values()), {})[_name(record)] = record

    kernels = sorted({f"Linux {record.kernel}" for record in records if record.kernel})
    title = Text(printable(", ".join([*cpus, *kernels])), style="bold")
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in labels(records[0]):
        table.add_column(heading)
    for workload in workloads:
        table.add_column(Text(f"{printable(workload)}\ncycles"), justify="right")
        table.add_column("loss", justify="right")
    for attack in attacks:
        table.add_column(Text(printable(attack).replace("-", "-\n", 1)))

    for first_columns, row in rows.items():
        entries = [text for name in workloads for text in _cost(row.get(name))]
        entries += [_verdict(row.get(name)) for name in attacks]
        table.add_row(*(Text(printable(label)) for label in first_columns), *entries)
    return table


def print_matrix(results: Results, console: Console) -> None:
    """The table at its natural width, whatever the terminal's, then what needs explaining."""
    table = matrix_table(results)
    width = console.measure(table, options=console.options.update(width=10_000)).maximum
    table.width = width
    console.print(table, crop=False, width=None if width <= console.width else width)
    if any(cell.sampled for cell in results.cells):
        console.print(Text("~ is sampled. ± spans 95% of the sampling error, in points of loss."))
    for record in (*results.cells, *results.leaks):
        if record.message:
            where = f"{record.cpu}, mode {record.mode}{', PTI' * record.pti}, {_name(record)}"
            console.print(Text(printable(f"{where}: {record.message}")), soft_wrap=True)


def _name(record: Record) -> str:
    assert isinstance(record, Cell | Leak)
    return record.workload if isinstance(record, Cell) else record.attack


def _cost(cell: Record | None) -> list[Text]:
    if not isinstance(cell, Cell):
        return [Text(), Text()]
    if cell.status != Status.OK:
        return [Text(cell.status, style="yellow"), Text()]
    loss = "" if cell.loss_percent is None else f"{cell.loss_percent:,.1f}%"
    if cell.sampled:
        return [Text(f"~{cell.cycles:,}"), Text(f"{loss} {margin(cell.sampled.loss_error_points)}")]
    return [Text(f"{cell.cycles:,}"), Text(loss)]


def _verdict(leak: Record | None) -> Text:
    if not isinstance(leak, Leak):
        return Text()
    score = f" {leak.bytes_recovered}/{leak.bytes_total}" * (leak.verdict == "leaks")
    return Text(leak.verdict + score, style=VERDICT_STYLES.get(leak.verdict, ""))
