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


def matrix_table(results: Results) -> Table:
    records: list[Record] = [*results.cells, *results.leaks]
    workloads = list(dict.fromkeys(cell.workload for cell in results.cells))
    attacks = list(dict.fromkeys(leak.attack for leak in results.leaks))
    rows: dict[tuple[str, bool, int | None], dict[str, Record]] = {}
    for record in records:
        rows.setdefault((record.cpu, record.pti, record.mode), {})[_name(record)] = record
    cpus = list(dict.fromkeys(record.cpu for record in records))
    any_pti = any(record.pti for record in records)

    kernels = sorted({f"Linux {record.kernel}" for record in records if record.kernel})
    title = Text(printable(", ".join([*cpus, *kernels])), style="bold")
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in [*["cpu"] * (len(cpus) > 1), *["PTI"] * any_pti, "mode"]:
        table.add_column(heading)
    for workload in workloads:
        table.add_column(Text(f"{printable(workload)}\ncycles"), justify="right")
        table.add_column("loss", justify="right")
    for attack in attacks:
        table.add_column(Text(printable(attack).replace("-", "-\n", 1)))

    for (cpu, pti, mode), row in rows.items():
        labels = [*[cpu] * (len(cpus) > 1), *["on" if pti else "off"] * any_pti]
        labels.append(f"{mode} {MODES.get(mode, '')}" if mode is not None else "Linux's own")
        entries = [text for name in workloads for text in _cost(row.get(name))]
        entries += [_verdict(row.get(name)) for name in attacks]
        table.add_row(*(Text(printable(label)) for label in labels), *entries)
    return table


def print_matrix(results: Results, console: Console) -> None:
    """The table at its natural width, whatever the terminal's, then what needs explaining."""
    table = matrix_table(results)
    width = console.measure(table, options=console.options.update(width=10_000)).maximum
    table.width = width
    console.print(table, crop=False, width=None if width <= console.width else width)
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
    return [Text(f"{cell.cycles:,}"), Text(loss)]


def _verdict(leak: Record | None) -> Text:
    if not isinstance(leak, Leak):
        return Text()
    score = f" {leak.bytes_recovered}/{leak.bytes_total}" * (leak.verdict == "leaks")
    return Text(leak.verdict + score, style=VERDICT_STYLES.get(leak.verdict, ""))
