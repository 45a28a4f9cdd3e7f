"""Results, grouped as the report's tables and figures need them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from wrongpath.experiments.published import Figure, published
from wrongpath.experiments.results import Cell, Leak, Record, Results
from wrongpath.machine.simulation import Status
from wrongpath.policies.source import BUILT_IN

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def conditions(record: Record, but: str = "") -> list[str]:
    """All that tells a record from others of its CPU, mode and program, `but` one varied key."""
    words = [f"{key}={value}" for key, value in record.varied.items() if key != but]
    words += [record.policy] * (record.policy != BUILT_IN)
    return words + ["PTI"] * (record.pti and not record.linux)


def row_label(record: Record, but: str = "") -> str:
    row = f"Linux {record.linux}" if record.linux else f"mode {record.mode}"
    if record.pti and record.linux and "pti" not in row:
        row += " with PTI"
    return ", ".join([row, *conditions(record, but)])


def measured(cell: Cell) -> bool:
    return cell.status == Status.OK and cell.loss_percent is not None


def published_loss(cell: Cell) -> Figure | None:
    """Of the hardware that the cell's profile stands for, if nothing else has been changed."""
    if cell.cmdline or cell.varied or cell.policy != BUILT_IN:
        return None
    name = cell.linux or (f"mode_{cell.mode}" if not cell.pti else "pti" if cell.mode == 0 else "")
    return published(cell.workload, cell.cpu).get(name)


def published_text(cell: Cell) -> str:
    if figure := published_loss(cell):
        values = " to ".join(
            f"{value:g}" for value in (figure.value, figure.also) if value is not None
        )
        return f"{values}% ({'fitted' if figure.fitted else 'predicted'})"
    if cell.linux == "default" and (
        figure := published("rfc", cell.cpu).get(f"{cell.workload}_us")
    ):
        return f"{figure.value:g} µs"
    if cell.workload == "syscall" and (
        figure := published("unixbench", cell.cpu).get(f"{cell.linux}_loops")
    ):
        return f"{1e6 / figure.value:.2f} µs"
    return ""


@dataclass(frozen=True)
class Choice:
    """One way to configure a CPU, with what it costs and what it stops."""

    cpu: str
    label: str
    cells: dict[str, Cell]  # by workload
    leaks: dict[str, Leak]  # by attack

    @property
    def blocked(self) -> int:
        return sum(leak.verdict == "blocked" for leak in self.leaks.values())

    @property
    def storage_bits(self) -> int:
        return max(
            record.policy_storage_bits for record in (*self.cells.values(), *self.leaks.values())
        )


def choices(results: Results) -> list[Choice]:
    records: list[Record] = [*results.cells, *results.leaks]
    return [
        Choice(
            cpu,
            label,
            {each.workload: each for each in group if isinstance(each, Cell)},
            {each.attack: each for each in group if isinstance(each, Leak)},
        )
        for (cpu, label), group in grouped(
            records, lambda each: (each.cpu, row_label(each))
        ).items()
    ]
