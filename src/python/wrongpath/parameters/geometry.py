"""The sizes that follow when somebody changes only one of two that must agree.

A measured table may have five ways, or be fully associative, and then hardly any other size suits
it. Its ways follow a new size instead, so that a sweep outlives a better measurement.
"""

import math
from collections.abc import Mapping

from wrongpath.parameters.kinds import Value
from wrongpath.parameters.schema import TARGET_TABLES, TLBS

MOST_WAYS = 64


def following(before: Mapping[str, Value], given: Mapping[str, Value]) -> dict[str, int]:
    """Values for keys that are not among those `given`, and that would contradict them."""
    sizes = {key: value for key, value in {**before, **given}.items() if isinstance(value, int)}
    found: dict[str, int] = {}
    for name in (*TLBS, *TARGET_TABLES):
        entries, ways = f"{name}.entries", f"{name}.ways"
        if (entries in given) == (ways in given):
            continue
        if name in TLBS:
            if entries in given and before[entries] == before[ways]:
                found[ways] = max(n for n in range(1, sizes[ways] + 1) if sizes[entries] % n == 0)
        elif not _is_power_of_two(before[ways]):
            sets = sizes[entries] / sizes[ways]
            nearest = 2 ** max(0, round(math.log2(sets)))
            if ways in given:
                found[entries] = nearest * sizes[ways]
            elif sizes[entries] % nearest == 0 and sizes[entries] <= nearest * MOST_WAYS:
                found[ways] = sizes[entries] // nearest

    # A register of directions is only as long as its tables were measured to see.
    if before["history.kind"] == "directions" and "history.bits" not in given:
        lengths = given.get("direction.history_bits", ())
        assert isinstance(lengths, tuple)
        seen = (*map(int, lengths), sizes["indirect.history_bits"])
        # The register's first 64 bits hold the path.
        found["history.bits"] = max(min(64 + max(seen), 448), sizes["history.bits"])
    return {key: value for key, value in found.items() if value != before[key]}


def _is_power_of_two(value: Value) -> bool:
    return isinstance(value, int) and value.bit_count() == 1
