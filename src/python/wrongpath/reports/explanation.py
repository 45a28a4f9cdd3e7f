"""Where each loss comes from, as tables in the terminal."""

from collections.abc import Sequence

from rich.table import Table

from wrongpath.experiments.losses import CAUSES, HELD
from wrongpath.experiments.results import BRANCH_KINDS, Cell, Results
from wrongpath.machine.simulation import Status
from wrongpath.reports.terminal import new_table, row_labels


def points(cell: Cell, cycles: int) -> float:
    """Cycles of a cell's split, as percentage points of its loss."""
    assert cell.loss_split
    return 100 * cycles / (cell.cycles - cell.loss_split.extra_cycles)


def causes_in(cells: Sequence[Cell]) -> list[str]:
    """Only a policy holds accesses back, so that cause is left out unless one has."""
    splits = [cell.loss_split for cell in cells if cell.loss_split]
    held = any(side.get(HELD) for split in splits for side in (split.user, split.kernel))
    return [cause for cause in CAUSES if held or cause != HELD]


def split_table(results: Results) -> Table:
    causes = causes_in(results.cells)

    def columns(cell: Cell) -> dict[str, str]:
        split = cell.loss_split
        if not split or not split.extra_cycles:
            return {}
        shown = {
            cause.replace("_", "\n"): " + ".join(
                f"{points(cell, side[cause]):z,.1f}"
                for side in (split.user, split.kernel)
                if cause in side
            )
            for cause in causes
        }
        remainder = f"{points(cell, split.remainder):z,.1f}"
        return {"loss": f"{cell.loss_percent:z,.1f}%", **shown, "remainder": remainder}

    title = "Points of loss by cause, as user + kernel"
    return _table(title, results, [columns(cell) for cell in results.cells])


def rates_table(results: Results) -> Table:
    def columns(cell: Cell) -> dict[str, str]:
        if cell.status != Status.OK or not cell.mpki:
            return {}
        shown = {kind.replace("_", "\n"): f"{cell.mpki[kind]:.2f}" for kind in BRANCH_KINDS}
        return shown | {"kernel entries\na second": f"{cell.kernel_entries_per_second:,.0f}"}

    title = "Mispredictions in 1,000 instructions, and kernel entries"
    return _table(title, results, [columns(cell) for cell in results.cells])


def _table(title: str, results: Results, figures: list[dict[str, str]]) -> Table:
    labels = row_labels(results)
    rows = [
        ({"workload": cell.workload} | labels(cell), shown)
        for cell, shown in zip(results.cells, figures, strict=True)
        if shown
    ]
    order = list(dict.fromkeys(names["workload"] for names, _ in rows))
    table = new_table(title, *(rows[0] if rows else ([], [])))
    for names, shown in sorted(rows, key=lambda row: order.index(row[0]["workload"])):
        table.add_texts(*names.values(), *shown.values())
    return table
