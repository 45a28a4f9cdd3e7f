"""How firm a verdict is: whether the attack would leak if the profile's doubts fell its way."""

import enum
from collections.abc import Callable, Collection, Mapping

from wrongpath.experiments.results import Firmness, Flip
from wrongpath.machine.meter import Reading
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Choice, Flag, Integer, Value
from wrongpath.parameters.schema import SCHEMA

WINDOW = "core.squash_cycles"
# Demonstrations that are reported to work on hardware need up to this many more.
MORE_CYCLES = 24
DOUBTFUL = ("assumed", "fitted")
# Each flag or choice in these sections bears on speculation, and so does each in EXPOSING.
SECTIONS = ("isolation", "rsb", "spec_ctrl")
# The values that take nothing away from a wrong path. So they can all be tried in one run, which
# their opposites would spoil. A parameter that is not listed gets a run for each other value.
EXPOSING: dict[str, tuple[Value, ...]] = {
    "core.early_locked_results": (True,),
    "core.speculative_locks": (True,),
    "core.store_bypass": ("predicted",),
    "core.stores_fetch_early": (True,),
    "core.unpredicted_falls_through": (True,),
    "core.waits_only_from_match": (True,),
    "isolation.faulting_loads": (False,),
    "isolation.privilege_tags": (False,),
    "isolation.thread_tags": (False,),
    "rsb.btb_overrides": (True,),
    "rsb.repair": ("pointer", "full"),
    "spec_ctrl.ibpb_flushes_direct": (False,),
    "spec_ctrl.ibpb_flushes_rsb": (False,),
    "spec_ctrl.ibpb_stops_sibling": (False,),
    "spec_ctrl.ibrs": (),  # the part itself announces which kind it has
    "spec_ctrl.ibrs_erases": (False,),
    "spec_ctrl.ibrs_rests_when_halted": (True,),
    "spec_ctrl.ibrs_stops_returns": (False,),
    "spec_ctrl.ibrs_stops_sibling": (False,),
}
UNDERFLOW = "rsb.underflow"

Changes = Mapping[str, Value]


class Result(enum.Enum):
    LEAKS = enum.auto()
    HOLDS = enum.auto()
    # It holds, but the secret was read, and one change may have spoilt what another let through.
    NARROWLY_HOLDS = enum.auto()
    UNCLEAR = enum.auto()


def longer_window(profile: Profile, more: int) -> int:
    kind = SCHEMA[WINDOW].kind
    assert isinstance(kind, Integer)
    return min(profile.number(WINDOW) + more, kind.most)


def other_readings(profile: Profile) -> list[tuple[str, Value]]:
    """Those that could open a leak, of the parameters that the profile marks as doubtful."""
    readings = []
    for setting in profile.settings:
        kind, key = SCHEMA[setting.key].kind, setting.key
        values: tuple[Value, ...] = ()
        if key in EXPOSING:
            values = EXPOSING[key]
        elif key == UNDERFLOW:
            values = ("wrap", "fallback")  # to stall is to have no wrong path
        elif key.partition(".")[0] in SECTIONS and isinstance(kind, Flag | Choice):
            values = kind.words if isinstance(kind, Choice) else (False, True)
        if setting.mark in DOUBTFUL:
            readings += [(key, value) for value in values if value != setting.value]
    return readings


def least(known_false: int, known_true: int, holds: Callable[[int], bool]) -> int:
    """A number at which `holds` turns true, by bisection."""
    while known_true - known_false > 1:
        middle = (known_false + known_true) // 2
        known_false, known_true = (known_false, middle) if holds(middle) else (middle, known_true)
    return known_true


def cannot_matter(profile: Profile, region: Reading) -> set[str]:
    """The parameters that a run's counters show it never to have consulted."""
    # A return that wraps round to an old entry is not counted.
    never_empty = profile[UNDERFLOW] != "wrap" and not region.total("ras.underflows")
    return {UNDERFLOW} if never_empty else set()


def assess(
    profile: Profile, attempt: Callable[[Changes], Result], unused: Collection[str] = ()
) -> Firmness:
    """Of an attack that did not leak on `profile`. `attempt` runs it again with some changes."""
    results: dict[frozenset[tuple[str, Value]], Result] = {frozenset(): Result.HOLDS}

    def result(changes: Changes) -> Result:
        if (key := frozenset(changes.items())) not in results:
            results[key] = attempt(changes)
        return results[key]

    def leaks(changes: Changes) -> bool:
        return result(changes) == Result.LEAKS

    def tightened(changes: Changes) -> Changes:
        if WINDOW not in changes:
            return changes
        cycles = least(profile.number(WINDOW), longest, lambda n: leaks({**changes, WINDOW: n}))
        return {**changes, WINDOW: cycles}

    longest = longer_window(profile, MORE_CYCLES)
    readings = [(WINDOW, longest)] * (longest != profile[WINDOW]) + other_readings(profile)
    pooled = {key: value for key, value in readings if key in EXPOSING or key == WINDOW}
    alone = [
        {key: value}
        for key, value in readings
        if key not in unused and (key not in pooled or result(pooled) != Result.HOLDS)
    ]
    flips = [changes for changes in alone if leaks(changes)]
    if leaks(pooled) and not any(changes.keys() <= pooled.keys() for changes in flips):
        needed = pooled
        for key in pooled:
            if leaks(fewer := {k: v for k, v in needed.items() if k != key}):
                needed = fewer
        flips.append(needed)

    unclear = any(result(changes) == Result.UNCLEAR for changes in alone)
    return Firmness(
        grade="fragile" if flips else "unknown" if unclear else "firm",
        tried=[f"{key}={_typed(value)}" for key, value in readings],
        leaks_if=[_flip(profile, tightened(changes)) for changes in flips],
    )


def _typed(value: Value) -> str:
    return str(value).lower()


def _flip(profile: Profile, changes: Changes) -> Flip:
    def doubt(key: str) -> str:
        setting = profile.setting(key)
        return f"{_typed(setting.value)}, {setting.mark}{': ' * bool(setting.note)}{setting.note}"

    return Flip(
        changes=[f"{key}={_typed(value)}" for key, value in changes.items()],
        instead_of=[doubt(key) for key in changes],
    )
