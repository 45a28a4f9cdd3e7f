"""Results, grouped as the report's tables and figures need them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from wrongpath.experiments.published import Figure, Row, published_for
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


def workloads_of(results: Results) -> list[str]:
    return list(dict.fromkeys(cell.workload for cell in results.cells))


def attacks_of(results: Results) -> list[str]:
    return list(dict.fromkeys(leak.attack for leak in results.leaks))


def program_of(record: Record) -> str:
    assert isinstance(record, Cell | Leak)
    return record.workload if isinstance(record, Cell) else record.attack


def conditions(record: Record, but: str = "", nor: str = "") -> list[str]:
    """All that tells a record from others of its CPU, mode and program, `but` some varied keys."""
    words = [f"{key}={value}" for key, value in record.varied.items() if key not in (but, nor)]
    words += [record.policy] * (record.policy != BUILT_IN)
    words += ["virtual"] * record.in_virtual_machine
    return words + ["PTI"] * (record.pti and not record.linux)


def row_label(record: Record, but: str = "", nor: str = "") -> str:
    row = f"Linux {record.linux}" if record.linux else f"mode {record.mode}"
    if record.pti and record.linux and "pti" not in row:
        row += " with PTI"
    return ", ".join([row, *conditions(record, but, nor)])


def measured(cell: Cell) -> bool:
    return cell.status == Status.OK and cell.loss_percent is not None


def _published(cell: Cell) -> Figure | None:
    """Of the hardware that the cell's profile stands for, if nothing has been changed."""
    row = Row(cell.mode or 0, cell.pti and not cell.linux, cell.linux)
    return published_for(cell.cpu, cell.workload, row) if cell.shipped else None


def published_loss(cell: Cell) -> Figure | None:
    figure = _published(cell)
    return figure if figure and figure.measures == "loss" else None


def published_text(cell: Cell) -> str:
    if not (figure := _published(cell)):
        return ""
    if figure.measures == "microseconds":
        return f"{figure.value:g} µs"
    if figure.measures == "iterations_a_second":
        return f"{1e6 / figure.value:.2f} µs"
    values = " to ".join(f"{value:g}" for value in (figure.value, figure.also) if value is not None)
    return f"{values}% ({'fitted' if figure.fitted else 'predicted'})"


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
    return [
        Choice(
            cpu,
            label,
            {each.workload: each for each in group if isinstance(each, Cell)},
            {each.attack: each for each in group if isinstance(each, Leak)},
        )
        for (cpu, label), group in grouped(
            results.records, lambda each: (each.cpu, row_label(each))
        ).items()
    ]
