"""How firm a verdict is: whether the attack would leak if the profile's doubts fell its way."""

import enum
from collections.abc import Callable, Collection, Mapping

from wrongpath.experiments.results import Firmness, Flip
from wrongpath.machine.meter import Reading
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Integer, Value
from wrongpath.parameters.schema import SCHEMA

WINDOW = "core.squash_cycles"
# Demonstrations that are reported to work on hardware need up to this many more.
MORE_CYCLES = 24
DOUBTFUL = ("assumed", "fitted")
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
    return [
        (setting.key, value)
        for setting in profile.settings
        if setting.mark in DOUBTFUL
        for value in (*SCHEMA[setting.key].exposing, *SCHEMA[setting.key].diverting)
        if value != setting.value
    ]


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
    pooled = {
        key: value for key, value in readings if key == WINDOW or value in SCHEMA[key].exposing
    }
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
