"""Measures regions of a run, as differences between readings of the engine's counters."""

import time
from collections import Counter
from dataclasses import dataclass, field

from wrongpath._engine import Machine


@dataclass
class Reading:
    """Counters at one moment, or their growth over a region."""

    cycles: int = 0
    host_seconds: float = 0.0
    counters: dict[str, int] = field(default_factory=dict)

    def plus(self, other: "Reading", sign: int = 1) -> "Reading":
        counters = Counter(self.counters)
        counters.update({name: sign * value for name, value in other.counters.items()})
        return Reading(
            self.cycles + sign * other.cycles,
            self.host_seconds + sign * other.host_seconds,
            dict(counters),
        )

    def total(self, name: str) -> int:
        """The sum over all CPUs of the counters that end in `name`."""
        return sum(value for key, value in self.counters.items() if key.endswith(f".{name}"))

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

    def read(self) -> Reading:
        now = Reading(self._machine.cycle, time.perf_counter(), self._machine.counters())
        return now.plus(self._offset)

    def continue_from(self, saved: Reading, marks: Marks) -> None:
        """Counts on from a checkpoint's reading."""
        self._offset = saved.plus(self.read(), -1)
        self.marks = marks

    def reset(self) -> None:
        self.marks.reset = self.read()

    def begin_work(self) -> None:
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
