"""Turns a form's measurements into its entry in a table."""

from collections.abc import Mapping

import latencies
import ports
from kinds import BRANCH, DIVIDE, FLOAT_DIVIDE, MEMORY, TO_MEMORY, WAITS, is_a
from published import Row
from timing import Core, Timing, port_bound

MOST_SLOTS = 255
FUSING = {"zen2": "cmp|test", "zen3": "cmp|test|add|sub|and|or|xor|inc|dec"}
INTEL_FUSING = "cmp|test|add|sub|and|inc|dec"
# What the engine adds to a string's start-up for one line of it.
SHORT_STRING_CYCLES = 3
# A throughput within this factor of the model's counts as explained.
TOLERANCE = 1.2
# Throughputs under a cycle are often those of the decoders, or of the test's own instructions.
LEAST_LIMIT = 0.9


def timing(row: Row, rows: Mapping[str, Row], core: Core) -> Timing:
    form, slots = row.form, min(max(row.slots, 1), MOST_SLOTS)
    uops = ports.of(row, rows, core)[:MOST_SLOTS]
    if is_a(BRANCH, form):
        slots = {"ret": 1, "ret i": 2}.get(form, slots)
        return Timing(slots, uops, latency=1)
    if is_a(WAITS, form):
        return _waiting(row, slots, uops)
    result = latencies.of(row, rows, core)
    if not uops or (core.amd and is_a(r"v?mov(?!hp|be)\S* m\d+,(x|y|mm)", form)):
        result = Timing()
    else:
        result.latency = max(result.latency, 1)
    result.slots, result.ports, result.fuses = slots, uops, _fuses(form, core)
    if is_a(DIVIDE, form) or is_a(FLOAT_DIVIDE, form):
        result.busy = _rounded(row.throughput or 0)
    else:
        _limit_throughput(result, row, core)
    return result


def _waiting(row: Row, slots: int, uops: list[str]) -> Timing:
    """Most get their time from their unit. These differ too much from the rest of theirs."""
    cycles = _rounded(row.throughput or 0)
    if is_a("rep (movs|stos)", row.form):
        return Timing(slots, uops, latency=max(1, round(cycles) - SHORT_STRING_CYCLES))
    if is_a("rdmsr|invlpg|cpuid", row.form):
        return Timing(slots, uops, latency=round(cycles))
    if is_a(r"(movs|stos|lods|cmps|scas) |sfence|mov\.from_cr", row.form):
        return Timing(slots, uops, latency=1, interval=cycles)
    return Timing(slots, uops)


def _fuses(form: str, core: Core) -> bool:
    if not is_a(f"({FUSING.get(core.name, INTEL_FUSING)}) ", form):
        return False
    if core.name == "zen3":
        return not is_a(MEMORY, form)
    return not (is_a(TO_MEMORY, form) or (is_a(MEMORY, form) and form.endswith(",i")))


def _limit_throughput(result: Timing, row: Row, core: Core) -> None:
    measured = row.throughput or 0
    changes_length = "0x1234" in row.example.operands and not core.amd and row.slots <= 4
    # MOVABS is limited by its length, and LEAVE by its chain through the stack pointer.
    if measured < LEAST_LIMIT or changes_length or is_a("movabs|leave", row.form):
        return
    stores = is_a(TO_MEMORY + "|push|pop m", row.form)
    memory = float(stores and core.name == "zen2") if core.amd else port_bound(row.ports)

    def explains(uops: list[str]) -> bool:
        return measured <= TOLERANCE * max(result.slots / core.width, port_bound(uops), memory)

    if explains(result.ports):
        return
    if core.amd and result.slots <= 2 and result.ports:
        # An operation that is not microcoded is slow because it keeps its pipe for longer.
        first = result.ports[0]
        for extra in range(1, len(first) * max(result.latency, 1) - result.ports.count(first) + 1):
            uops = [first] * extra + result.ports
            if explains(uops) and port_bound(uops) <= TOLERANCE * measured:
                result.ports = uops
                return
    result.interval = _rounded(measured)


def _rounded(cycles: float) -> float:
    return round(cycles) if cycles > 10 else round(4 * cycles) / 4
