"""The report's tables."""

import math

from wrongpath.experiments.losses import CAUSES
from wrongpath.experiments.results import BRANCH_KINDS, Cell, Results
from wrongpath.machine.simulation import Status
from wrongpath.reports.explanation import points
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.verdicts import qualifier, verdict_text
from wrongpath.reports.views import (
    attacks_of,
    choices,
    conditions,
    grouped,
    measured,
    published_loss,
    published_text,
    row_label,
    workloads_of,
)

IBRS = ("IBRS off", "IBRS in the kernel", "IBRS always")
IBPB = {0: "no IBPB", 4: "IBPB at entry"}


def loss_text(cell: Cell | None) -> str:
    if cell is None or cell.status != Status.OK:
        return cell.status if cell else ""
    return (
        "" if cell.loss_percent is None else f"{'~' * bool(cell.sampled)}{cell.loss_percent:z,.1f}%"
    )


def loss_matrices(results: Results, only_grids: bool = False) -> list[Sheet]:
    """In DragonFly's layout: IBRS by IBPB, for each CPU and workload.

    A grid has at least two levels of IBRS, and modes both with IBPB and without.
    """
    sheets = []
    in_modes = (cell for cell in results.cells if not cell.linux and cell.mode is not None)
    for words, cells in grouped(in_modes, lambda c: (c.workload, c.cpu, *conditions(c))).items():
        by_mode = {cell.mode: cell for cell in cells}
        modes = [mode for mode in by_mode if mode is not None]
        if only_grids and min(len({m & 3 for m in modes}), len({m & 4 for m in modes})) < 2:
            continue
        figures = [figure for cell in cells if (figure := published_loss(cell))]
        headings = [
            text for name in IBPB.values() for text in (name, "published")[: 1 + bool(figures)]
        ]
        sheet = Sheet(f"Loss: {', '.join(words)}", ["", *headings], 1)
        for ibrs, name in enumerate(IBRS):
            row = [name]
            for cell in (by_mode.get(ibrs + ibpb) for ibpb in IBPB):
                row += [loss_text(cell), published_text(cell) if cell else ""][: 1 + bool(figures)]
            sheet.rows.append(row)
        if figures:
            sheet.note = (
                f"Published: {figures[0].source}, on all of the CPU's threads (--native-topology). "
                f"This run had {cells[0].cores * cells[0].threads}."
            )
        sheets.append(sheet)
    return sheets


def all_cells(results: Results) -> Sheet:
    headings = [
        "workload",
        "CPU",
        "row",
        "cycles",
        "loss",
        "µs each",
        "published",
        "IBPBs",
        "kernel entries a second",
    ]
    sheet = Sheet(
        "Every cell", [*headings, *(f"MPKI {kind.replace('_', ' ')}" for kind in BRANCH_KINDS)], 3
    )
    for cell in _by_workload(results):
        figures = [
            f"{cell.cycles:,}",
            loss_text(cell),
            f"{1e6 * cell.seconds / max(cell.iterations, 1):,.2f}",
            published_text(cell),
            f"{cell.msr_writes.ibpb:,}",
            f"{cell.kernel_entries_per_second:,.0f}",
            *(f"{cell.mpki[kind]:.2f}" if kind in cell.mpki else "" for kind in BRANCH_KINDS),
        ]
        if cell.status != Status.OK:
            figures = [cell.status, *[""] * (len(figures) - 1)]
        sheet.rows.append([cell.workload, cell.cpu, row_label(cell), *figures])
    return sheet


def leak_grid(results: Results) -> Sheet:
    attacks = attacks_of(results)
    rows = [
        [each.cpu, each.label, *(verdict_text(each.leaks.get(name)) for name in attacks)]
        for each in choices(results)
        if each.leaks
    ]
    return Sheet("Leaks", ["CPU", "row", *attacks], 2 + len(attacks), rows)


def ranking(results: Results) -> Sheet:
    """By attacks blocked, then by mean loss, then by storage."""
    workloads = workloads_of(results)
    both = [each for each in choices(results) if each.cells and each.leaks]
    cpus = list(dict.fromkeys(each.cpu for each in both))
    cost = {
        (each.cpu, each.label): sum(
            math.log1p(max(c.loss_percent or 0, 0) / 100) if measured(c) else math.inf
            for c in each.cells.values()
        )
        for each in both
    }
    both.sort(
        key=lambda each: (
            cpus.index(each.cpu),
            -each.blocked,
            cost[each.cpu, each.label],
            each.storage_bits,
        )
    )
    rows = [
        [
            each.cpu,
            each.label,
            ", ".join(
                name + qualifier(leak)
                for name, leak in each.leaks.items()
                if leak.verdict == "blocked"
            )
            or "nothing",
            f"{each.blocked} of {len(each.leaks)}",
            *(loss_text(each.cells.get(name)) for name in workloads),
            f"{each.storage_bits:,}",
        ]
        for each in both
    ]
    return Sheet(
        "Cost against protection",
        ["CPU", "row", "blocks", "attacks", *workloads, "storage bits"],
        3,
        rows,
    )


def loss_split(results: Results) -> Sheet:
    sides = ("user", "kernel")
    causes = [f"{cause.replace('_', ' ')}, {side}" for cause in CAUSES for side in sides]
    sheet = Sheet(
        "Points of loss by cause", ["workload", "CPU", "row", "loss", *causes, "remainder"], 3
    )
    for cell in _by_workload(results):
        if (split := cell.loss_split) and split.extra_cycles:
            cycles = [getattr(split, side).get(cause) for cause in CAUSES for side in sides]
            shares = (
                "" if n is None else f"{points(cell, n):z.1f}" for n in (*cycles, split.remainder)
            )
            sheet.rows.append([cell.workload, cell.cpu, row_label(cell), loss_text(cell), *shares])
    return sheet


def _by_workload(results: Results) -> list[Cell]:
    return [
        cell for cells in grouped(results.cells, lambda c: c.workload).values() for cell in cells
    ]
