"""The extra cycles of a cell over its baseline, and their causes."""

from statistics import harmonic_mean

from wrongpath.experiments.results import Cell, LossSplit

HELD = "held_accesses"
# The engine's counter of stalled cycles for each cause. Added instructions have none.
STALLS = {
    "msr_writes": "msr",
    "conditional_predictions": "direction",
    "indirect_predictions": "indirect",
    "return_predictions": "return",
    "retraining": "flush",
    "tlb_refills": "tlb",
    HELD: "held",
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
    extra: dict[str, float] = {
        cause: now[key] - before[key]
        for cause, key in STALLS.items()
        if key in now and key in before
    }

    # An ordinary added instruction costs what the baseline's do, apart from their stalls.
    cycles = baseline.user_cycles if side == "user" else baseline.kernel_cycles
    plain = max(0, cycles - sum(before.values())) / max(1, _instructions(baseline, side))
    added = _instructions(cell, side) - _instructions(baseline, side)
    extra["added_instructions"] = added * plain + now["serialising"] - before["serialising"]
    return extra


def _instructions(cell: Cell, side: str) -> int:
    return cell.user_instructions if side == "user" else cell.instructions - cell.user_instructions


def set_losses(cell: Cell, baseline: Cell) -> None:
    cell.loss_percent = _percent(cell.cycles / baseline.cycles)
    cell.loss_split = split_loss(cell, baseline)
    pairs = list(zip(cell.programs, baseline.programs, strict=False))
    times = [own.cycles / max(other.cycles, 1) for own, other in pairs]
    cell.programs = [
        own.model_copy(update={"loss_percent": _percent(time)})
        for (own, _), time in zip(pairs, times, strict=True)
    ]
    if times:
        cell.harmonic_loss_percent = _percent(1 / harmonic_mean([1 / time for time in times]))


def _percent(ratio: float) -> float:
    return round(100 * (ratio - 1), 4) + 0.0  # never -0.0
