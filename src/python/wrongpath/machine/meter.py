"""Measures regions of a run, as differences between readings of the engine's counters."""

import math
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from wrongpath._engine import Machine
from wrongpath.errors import RequestError
from wrongpath.machine import statistics
from wrongpath.machine.statistics import OF_A_POLICY, Counters, UnknownStatisticError, ending_in


@dataclass
class Reading:
    """Counters at one moment, or their growth over a region."""

    cycles: int = 0
    host_seconds: float = 0.0
    counters: dict[str, int] = field(default_factory=dict)
    # These have no value, since the region began before a checkpoint that did not hold them.
    blank: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.counters = Counters(self.counters)

    def plus(self, other: "Reading", sign: int = 1) -> "Reading":
        counters = Counter(self.counters)
        counters.update({name: sign * value for name, value in other.counters.items()})
        blank = {*self.blank, *other.blank}
        return Reading(
            self.cycles + sign * other.cycles,
            self.host_seconds + sign * other.host_seconds,
            {name: value for name, value in counters.items() if name not in blank},
            sorted(blank),
        )

    def values(self) -> dict[str, float]:
        """The counters, with NaN for those that are blank."""
        return {**self.counters, **dict.fromkeys(self.blank, math.nan)}

    def total(self, name: str) -> int:
        """The sum over all CPUs of the counts in stats.txt whose names end in `name`."""
        values, name = self.values(), statistics.OF_ALL_CPUS.get(name, name)
        if not (names := ending_in(name, values)):
            values |= {key: value for key, value, _ in statistics.derived_counts(values)}
            if not (names := ending_in(name, values)):
                raise UnknownStatisticError(name, values)
        if math.isnan(total := sum(values[key] for key in names)):
            raise RequestError(f"{name} is blank: the restored checkpoint does not hold it")
        return int(total)

    def vector(self, name: str) -> dict[str, int]:
        """The totals of NAME::LABEL, by label. A blank one is left out."""
        vectors = {key.partition("::")[0] for key in self.values() if "::" in key}
        if not (names := ending_in(name, vectors)):
            raise UnknownStatisticError(name, vectors)
        return self._by_label(*(f"{each}::" for each in names))

    def policy_counts(self) -> dict[str, int]:
        return self._by_label(OF_A_POLICY)

    def _by_label(self, *vectors: str) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for key, value in self.counters.items():
            if any(vector in key for vector in vectors):
                totals[key.partition("::")[2]] += value
        return dict(sorted(totals.items()))

    def carried_over(self, names: Collection[str]) -> "Reading":
        """A stored reading, for an engine that has the counters `names`."""
        counters = statistics.with_current_names(self.counters)
        lacked = [name for name in names if name not in counters and OF_A_POLICY not in name]
        return replace(self, counters=counters, blank=lacked)

    @property
    def instructions(self) -> int:
        return self.total("numInsts")


@dataclass
class Marks:
    """The part of a meter that a checkpoint keeps."""

    reset: Reading | None = None  # at the program's start, or at the last reset of statistics
    work_began: Reading | None = None
    work: Reading | None = None  # summed over the finished work regions
    end: Reading | None = None


class Meter:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._offset = Reading()
        self.marks = Marks()
        self.heeds_work = True  # the regions that the guest marks

    def read(self) -> Reading:
        now = Reading(self._machine.cycle, time.perf_counter(), self._machine.counters())
        return now.plus(self._offset)

    def continue_from(self, saved: Reading, marks: Marks) -> None:
        """Counts on from a checkpoint's reading."""
        now = self.read()
        self._offset = replace(saved.carried_over(now.counters), blank=[]).plus(now, -1)
        self.marks = Marks(
            **{key: mark and mark.carried_over(now.counters) for key, mark in vars(marks).items()}
        )

    def reset(self) -> None:
        self.marks.reset = self.read()

    def begin_work(self) -> None:
        if self.heeds_work:
            self.marks.work_began = self.marks.work_began or self.read()

    def end_work(self) -> None:
        if self.marks.work_began:
            region = self.read().plus(self.marks.work_began, -1)
            self.marks.work = region.plus(self.marks.work or Reading())
            self.marks.work_began = None

    def end(self) -> None:
        self.end_work()
        self.marks.end = self.marks.end or self.read()

    def since_reset(self) -> Reading:
        now = self.marks.end or self.read()
        return now.plus(self.marks.reset or now, -1)

    def measured(self) -> Reading:
        """The work regions if the program marked any, and otherwise all since the last reset."""
        return self.marks.work or self.since_reset()
