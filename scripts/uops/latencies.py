"""Chooses each form's latencies.

The measurements give only the least and the most over all pairs of a source and a result. Which
pair has which is recalled.
"""

from collections.abc import Mapping

from kinds import (
    DIVIDE,
    FLOAT_DIVIDE,
    GATHER,
    MEMORY,
    SHIFT_BY_CL,
    TO_MEMORY,
    VECTOR,
    is_a,
    register_forms,
)
from published import Row
from timing import Core, Timing

# DIV r64 with a small quotient. The least that was measured is on the path from RDX to RDX.
SHORT_DIVIDE = {"haswell": 32, "skylake": 35}
# What a gather's figure includes for its loads.
VECTOR_LOAD = 8


def of(row: Row, rows: Mapping[str, Row], core: Core) -> Timing:
    """A timing that has only its latencies and its false dependency."""
    if is_a(MEMORY, row.form):
        return _with_memory(row, rows, core)
    if row.form == "xlatb":  # Its figures include the load, as those of POP do.
        return Timing(latency=2)
    if row.latency is None or is_a("pop ", row.form):
        return Timing(latency=1)
    least, most = map(round, row.latency)
    if is_a(GATHER, row.form):
        return Timing(latency=max(1, most - VECTOR_LOAD))
    if is_a(VECTOR, row.form):
        return _vector(row, least, most, rows)
    if is_a(DIVIDE, row.form):
        return _divide(row, least, most, core)
    if row.bounded[1]:
        return Timing(latency=1)
    timing = _integer(row.form, least, most, core)
    timing.reads_target = is_a("popcnt|[lt]zcnt", row.form) and least > 0
    return timing


def _with_memory(row: Row, rows: Mapping[str, Row], core: Core) -> Timing:
    form = row.form
    twin = next((rows[name] for name in register_forms(form) if name in rows), None)
    moves = r"v?(pinsr|pextr|extractps|mov(?!be))|v(insert|extract).128|vp?broadcast|xadd|push|pop "
    if twin is None or is_a(moves, form):
        return Timing(latency=2 if is_a("movbe .*64", form) and not core.amd else 1)
    if is_a("v?cvt(si|pi)2", form) and is_a(r"\S+ (x,)+m", form):
        # The value does not cross from another register file.
        return Timing(latency=of(rows["cvtdq2ps x,x"], rows, core).latency)
    timing = of(twin, rows, core)
    if (
        is_a("v?(cvt|ps[lr][la][wdq] [xy])", form)
        and not core.amd
        and len(row.ports) == len(twin.ports)
    ):
        timing.latency -= 1  # The load does the work of a shuffle.
    operands = form.split(" ")[-1].split(",")
    in_memory = {str(n) for n, operand in enumerate(operands) if is_a(r"m\d", operand)}
    timing.sources = {
        name: n
        for name, n in timing.sources.items()
        if name not in in_memory and n < timing.latency
    }
    if is_a(TO_MEMORY, form):
        timing.results = {}
    return timing


def _vector(row: Row, least: int, most: int, rows: Mapping[str, Row]) -> Timing:
    form = row.form
    merged = "1" if form.startswith("v") else "0"  # the operand whose other elements stay
    if is_a(FLOAT_DIVIDE, form):
        # The least is for operands such as 1.0, and the most includes a cycle of the test's own.
        return Timing(latency=max(least, most - 1))
    if is_a(r"v?(rsqrt|pcmp.strm|(add|sub)[ps][sd] |h(add|sub))", form):
        return Timing(latency=least)
    if is_a(r"v?maskmov", form):
        return Timing(latency=1)
    if is_a(r"v?pcmpestri", form):
        most = least
    elif not row.bounded[1]:
        merges = is_a(r"v?cvt(sd2ss|ss2sd|pi2ps)", form) and 0 < least < most
        return Timing(latency=most, sources={merged: least} if merges else {})
    # A bound is a round trip between register files, less one cycle. MOVD takes half of its own.
    movd = rows["movd r32,x"].latency
    assert movd
    latency = max(1, most + 1 - round(movd[1] + 1) // 2)
    merges = is_a(r"v?(pinsr|cvt[sp]i2[sp])", form) and not row.bounded[0] and least < latency
    return Timing(latency=latency, sources={merged: max(least, 1)} if merges else {})


def _divide(row: Row, least: int, most: int, core: Core) -> Timing:
    if row.form == "div r64":
        least = SHORT_DIVIDE.get(core.name, least)
    if core.name == "zen2":  # Its divisions do not overlap at all.
        least = min(most, round(row.throughput or least))
    return Timing(latency=least, slowest=most)


def _integer(form: str, least: int, most: int, core: Core) -> Timing:
    if least == most:
        return Timing(latency=most)
    if is_a(SHIFT_BY_CL, form):
        return Timing(latency=1, results={} if core.amd else {"flags": 2})
    if is_a(r"sh[lr]d .*,cl", form):
        if core.amd:
            return Timing(latency=2 if core.name == "zen3" else 4)
        return Timing(latency=most, sources={"0": 3, "1": 3})
    if is_a(r"(mul|imul\.wide) r(16|32|64)", form):
        low = 3 if core.amd or form.endswith("64") else 4
        return Timing(latency=low, results={"rdx": 4} if low < 4 else {})
    if is_a("mulx", form):
        return Timing(latency=least, results={"0": most})
    if is_a("cmov(a|be) ", form) or (is_a("cmov", form) and core.amd):
        return Timing(latency=most, sources={"0": most - 1, "1": most - 1})
    if "r8h" in form:
        return Timing(latency=most)
    if is_a("adc|sbb", form):
        return Timing(latency=most, sources={"flags": least})
    if is_a("xchg|xadd", form) and not core.amd:
        return Timing(latency=most, results={"1": least})
    if is_a("bt[crs]", form) and core.amd:
        return Timing(latency=most, results={"flags": least})
    if is_a("and|or|xor|bls|bt", form) and core.name == "goldencove":
        return Timing(latency=1, results={"flags": most})
    return Timing(latency=1 if form == "leave" else most)
