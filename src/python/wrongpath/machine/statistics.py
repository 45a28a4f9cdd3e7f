"""The names of statistics, and the statistics that are worked out from the engine's counters.

A name that gem5 has too has gem5's meaning. A value that is not known is NaN here, so that all
that is worked out from it is NaN too.
"""

import difflib
import math
from collections.abc import Collection, Iterator, Mapping

from wrongpath.errors import RequestError

# A policy's own statistics exist from their first use, so one that is absent has counted nothing.
OF_A_POLICY = ".policy.counts::"
# Each name of 0.2.0 that means something else in gem5, with its new name.
RENAMED = {"idleCycles": "quiesceCycles"}
# Up to 0.2.0 these covered fewer branches, so their stored values cannot be carried on.
REDEFINED = ("BTBLookups", "BTBHits")
OF_ALL_CPUS = {"simInsts": "numInsts", "simOps": "numOps"}
INDIRECT_KINDS = ("IndirectUncond", "CallIndirect")

Row = tuple[str, float, str]  # a name, a value, and a description with its unit


class UnknownStatisticError(RequestError, KeyError):
    def __init__(self, name: str, names: Collection[str] = ()) -> None:
        super().__init__(name)
        depth = name.count(".") + 1
        endings = {".".join(each.split(".")[-depth:]) for each in names}
        self.close = difflib.get_close_matches(name, endings, n=1)

    def __str__(self) -> str:
        hint = f" (did you mean {self.close[0]}?)" if self.close else ""
        return f"unknown statistic {self.args[0]!r}{hint}; stats.txt lists the counts"


class Counters(dict[str, int]):
    """By their full names."""

    def __missing__(self, name: str) -> int:
        if (current := current_name(name)) not in self:
            raise UnknownStatisticError(name, self)
        return self[current]


def current_name(name: str) -> str:
    owner, dot, last = name.rpartition(".")
    return owner + dot + RENAMED.get(last, last)


def ending_in(ending: str, names: Collection[str]) -> list[str]:
    """The full names that end in these words: one for each CPU, or each cache."""
    ending = current_name(ending)
    return [name for name in names if name == ending or name.endswith(f".{ending}")]


def with_current_names(stored: Mapping[str, int]) -> dict[str, int]:
    """Counters that any version stored, without those that it gave another meaning."""
    renamed = {current_name(name): value for name, value in stored.items()}
    if renamed.keys() == stored.keys():
        return renamed
    return {name: value for name, value in renamed.items() if not name.endswith(REDEFINED)}


def ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


def derived_counts(values: Mapping[str, float]) -> list[Row]:
    """Those that can be added up over CPUs."""
    rows = list(_totals(values))
    values = {**values, **{name: value for name, value, _ in rows}}
    for marker, derive in (("BTBHits", _of_predictor), ("overallMisses::total", _of_cache)):
        for owner, own in _owners(marker, values):
            rows += [(owner + name, value, f"{text} (Count)") for name, value, text in derive(own)]
    return rows


def derived_ratios(values: Mapping[str, float]) -> Iterator[Row]:
    """`values` has the derived counts too."""
    for name, top, bottom, text in (
        ("cpi", "numCycles", "commitStats0.numInsts", "cycles per instruction"),
        ("ipc", "commitStats0.numInsts", "numCycles", "instructions per cycle"),
        ("BTBHitRatio", "BTBHits", "BTBLookups", "hits per lookup"),
        (
            "overallMissRate::total",
            "overallMisses::total",
            "overallAccesses::total",
            "misses per access",
        ),
        (
            "demandMissRate::total",
            "demandMisses::total",
            "demandAccesses::total",
            "misses per access",
        ),
    ):
        for owner, own in _owners(top, values):
            yield owner + name, ratio(own[top], own[bottom]), f"{text} (Ratio)"


def unit_of(name: str) -> str:
    return "Cycle" if "cycles" in name.lower() and OF_A_POLICY not in name else "Count"


def _owners(marker: str, values: Mapping[str, float]) -> Iterator[tuple[str, dict[str, float]]]:
    """The prefix of each object that has this statistic, and its values without the prefix."""
    for name in ending_in(marker, values):
        owner = name.removesuffix(marker)
        yield owner, {k.removeprefix(owner): v for k, v in values.items() if k.startswith(owner)}


def _totals(values: Mapping[str, float]) -> Iterator[Row]:
    sums: dict[str, float] = {}
    for name, value in values.items():
        vector, _, label = name.partition("::")
        if label not in ("", "total") and OF_A_POLICY not in name:
            sums[vector] = sums.get(vector, 0) + value
    for vector, value in sums.items():
        yield f"{vector}::total", value, f"the sum of the rows above ({unit_of(vector)})"


def _of_predictor(own: Mapping[str, float]) -> list[Row]:
    returns, wrong_returns = own["committed_0::Return"], own["mispredicted_0::Return"]
    wrong_indirect = sum(own[f"mispredicted_0::{kind}"] for kind in INDIRECT_KINDS)
    return [
        *(
            (name.replace("Uncond", "Cond"), 0, "x86 has no conditional indirect branch")
            for name in own
            if name.endswith("::IndirectUncond")
        ),
        ("condPredicted", own["lookups_0::DirectCond"], "conditional branches predicted"),
        ("condIncorrect", own["mispredicted_0::total"], "mispredicted branches of every kind"),
        (
            "indirectMisses",
            own["indirectLookups"] - own["indirectHits"],
            "misses in the history-indexed predictor",
        ),
        ("indirectMispredicted", wrong_indirect, "indirect jumps and calls mispredicted"),
        ("ras.used", returns, "returns committed"),
        ("ras.correct", returns - wrong_returns, "returns predicted"),
        ("ras.incorrect", wrong_returns, "returns mispredicted"),
    ]


def _of_cache(own: Mapping[str, float]) -> list[Row]:
    accesses, misses = own["overallAccesses::total"], own["overallMisses::total"]
    rows: list[Row] = [("overallHits::total", accesses - misses, "hits, wrong paths included")]
    if "SoftPFReq.accesses::total" in own:  # only the L1D can tell them from other accesses
        accesses -= own["SoftPFReq.accesses::total"]
        misses -= own["SoftPFReq.misses::total"]
    return [
        *rows,
        ("demandAccesses::total", accesses, "accesses, without those of prefetch instructions"),
        ("demandMisses::total", misses, "misses, without those of prefetch instructions"),
        ("demandHits::total", accesses - misses, "hits, without those of prefetch instructions"),
    ]
