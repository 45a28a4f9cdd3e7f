"""What changed between two sets of results."""

from dataclasses import dataclass

from wrongpath.experiments.results import Cell, Leak, Results
from wrongpath.machine.simulation import Status
from wrongpath.policies.source import BUILT_IN
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.tables import loss_text
from wrongpath.reports.verdicts import qualifier, verdict_text
from wrongpath.reports.views import program_of, row_label


@dataclass(frozen=True)
class Changes:
    settings: Sheet
    cells: Sheet
    leaks: Sheet
    unchanged: int


def compare(before: Results, after: Results) -> Changes:
    """Records are paired by CPU, row and program.

    If each side has a single CPU or policy, or is all in a virtual machine or all outside one, that
    may differ, and is listed as a setting.
    """
    sides = before.records, after.records
    loose = [
        name
        for name in ("cpu", "policy", "in_virtual_machine")
        if all(len({getattr(r, name) for r in side}) <= 1 for side in sides)
    ]
    old, new = ({_key(record, loose): record for record in side} for side in sides)
    losses, cycles = ["loss in A", "loss in B", "points"], ["cycles in A", "cycles in B", "change"]
    cells = Sheet("Costs", ["workload", "row", *losses, *cycles], 2)
    leaks = Sheet("Verdicts", ["attack", "row", "A", "B"], 4)
    unchanged = 0
    for key in {**old, **new}:
        one, other = old.get(key), new.get(key)
        if one and other and _outcome(one) == _outcome(other):
            unchanged += 1
        elif not isinstance(one, Leak) and not isinstance(other, Leak):
            cells.rows.append([*key[1:], *_costs(one, other)])
        elif not isinstance(one, Cell) and not isinstance(other, Cell):
            leaks.rows.append(
                [*key[1:], *(verdict_text(each) or "absent" for each in (one, other))]
            )
    ours, theirs = _settings(before), _settings(after)
    # An older file does not say, which is no difference.
    newer, other_newer = _newer_settings(before), _newer_settings(after)
    for name in (name for name in newer if name in other_newer):
        ours[name], theirs[name] = newer[name], other_newer[name]
    differing = [
        [name, ours.get(name, "not set"), theirs.get(name, "not set")]
        for name in {**ours, **theirs}
    ]
    return Changes(
        Sheet("Settings", ["", "A", "B"], 3, [row for row in differing if row[1] != row[2]]),
        cells,
        leaks,
        unchanged,
    )


def _key(record: Cell | Leak, loose: list[str]) -> tuple[bool, str, str]:
    alike: dict[str, object] = {"policy": BUILT_IN} if "policy" in loose else {}
    alike |= {"virtual": False} if "in_virtual_machine" in loose else {}
    row = row_label(record.model_copy(update=alike))
    return (
        isinstance(record, Leak),
        program_of(record),
        row if "cpu" in loose else f"{record.cpu}, {row}",
    )


def _outcome(record: Cell | Leak) -> object:
    if isinstance(record, Leak):
        return record.status, record.verdict, record.bytes_recovered, qualifier(record)
    return record.status, record.cycles, record.loss_percent


def _costs(one: Cell | None, other: Cell | None) -> list[str]:
    losses = [loss_text(cell) if cell else "absent" for cell in (one, other)]
    cycles = [
        f"{cell.cycles:,}" if cell and cell.status == Status.OK else "" for cell in (one, other)
    ]
    if not (one and other and all(cycles) and one.cycles):
        return [*losses, "", *cycles, ""]
    known = one.loss_percent is not None and other.loss_percent is not None
    points = f"{(other.loss_percent or 0) - (one.loss_percent or 0):+z,.1f}" * known
    return [*losses, points, *cycles, f"{100 * (other.cycles / one.cycles - 1):+z,.2f}%"]


def _settings(results: Results) -> dict[str, str]:
    records = results.records
    settings = {"version": results.version} | {
        key: str(value) for key, value in results.overrides.items()
    }
    for name in ("cpu", "policy", "cmdline", "seed", "kernel", "cores", "threads", "timing"):
        if values := sorted({str(getattr(record, name)) for record in records} - {""}):
            settings[name] = ", ".join(values)
    return settings | {
        f"iterations of {cell.workload}": str(cell.iterations) for cell in results.cells
    }


def _newer_settings(results: Results) -> dict[str, str]:
    """The hashes of the inputs, and whatever else the setup has had recorded."""
    values: dict[str, set[str]] = {}
    for record in results.records:
        program = program_of(record)
        found = dict(record.model_extra or {})
        job, hashes = found.pop("job", {}), dict(record.inputs or {})
        found |= {f"{key} of {program}": value for key, value in job.items()}
        if "files" in hashes:
            found[f"hash of the files of {program}"] = hashes.pop("files")
        for name, value in (found | {f"hash of the {k}": v for k, v in hashes.items()}).items():
            values.setdefault(name, set()).add(str(value))
    return {name: ", ".join(sorted(each)) for name, each in values.items()}
