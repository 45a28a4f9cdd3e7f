"""Splits the extra cycles of a cell, over its baseline, by cause."""

from wrongpath.experiments.results import Cell, LossSplit

# The engine's counter of stalled cycles for each cause. Added instructions have none.
STALLS = {
    "msr_writes": "msr",
    "indirect_predictions": "indirect",
    "return_predictions": "return",
    "retraining": "flush",
    "tlb_refills": "tlb",
}
CAUSES = (*STALLS, "added_instructions")


def split_loss(cell: Cell, baseline: Cell) -> LossSplit | None:
    """In elapsed cycles: with several CPUs, a cycle lost on one counts as its share."""
    busy = baseline.user_cycles + baseline.kernel_cycles
    if not (busy and baseline.stall_cycles and cell.stall_cycles):
        return None
    share = baseline.cycles / busy
    user, kernel = (
        {cause: round(share * cycles) for cause, cycles in _extra(cell, baseline, side).items()}
        for side in ("user", "kernel")
    )
    extra = cell.cycles - baseline.cycles
    remainder = extra - sum(user.values()) - sum(kernel.values())
    return LossSplit(extra_cycles=extra, user=user, kernel=kernel, remainder=remainder)


def _extra(cell: Cell, baseline: Cell, side: str) -> dict[str, float]:
    now, before = cell.stall_cycles[side], baseline.stall_cycles[side]
    extra: dict[str, float] = {cause: now[key] - before[key] for cause, key in STALLS.items()}

    # An ordinary added instruction costs what the baseline's do, apart from their stalls.
    cycles = baseline.user_cycles if side == "user" else baseline.kernel_cycles
    plain = max(0, cycles - sum(before.values())) / max(1, _instructions(baseline, side))
    added = _instructions(cell, side) - _instructions(baseline, side)
    extra["added_instructions"] = added * plain + now["serialising"] - before["serialising"]
    return extra


def _instructions(cell: Cell, side: str) -> int:
    return cell.user_instructions if side == "user" else cell.instructions - cell.user_instructions
