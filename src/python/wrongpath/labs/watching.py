"""What the engine sees of a student's first steps. Nothing that a program prints can forge it."""

import itertools
import statistics
from dataclasses import dataclass, field

import numpy as np

from wrongpath.machine.events import BATCH, Event, Flag, batches, committed, has, name_of
from wrongpath.machine.simulation import Simulation
from wrongpath.recording.episodes import timed_loads

# Recording is slow, so only the start of a run is watched.
MOST_INSTRUCTIONS = 10_000_000
# Lab 1's harness times three kinds of line, fifteen times each, and flushes only in this function.
TIMINGS, GIVEN_FLUSH = 45, "given_flush+"
VICTIM, CALLS = "planted_dispatch", 16


@dataclass
class Channel:
    """Lab 1."""

    hits: list[int] = field(default_factory=list)  # cycles between the two reads of the TSC
    misses: list[int] = field(default_factory=list)
    flushes: int = 0  # by the student's own code

    def watch(self, simulation: Simulation) -> None:
        readings = 0
        for events in itertools.islice(batches(simulation), MOST_INSTRUCTIONS // BATCH):
            own = events[committed(events) & has(events, Flag.USER)]
            # Without optimisation, the stack is read between the two reads of the TSC as well.
            for cycles, loads in itertools.groupby(timed_loads(own), lambda load: load[1]):
                missed = any(Event(own[at]).has(Flag.FILLED) for at, _ in loads)
                (self.misses if missed else self.hits).append(cycles)
            flushing = own[has(own, Flag.FLUSHES)]
            for first in np.unique(flushing["pc"], return_index=True)[1]:
                name = name_of(simulation, Event(flushing[first]))
                self.flushes += not name.startswith(GIVEN_FLUSH)
            readings += int(has(own, Flag.READS_TIME).sum())
            if readings > 4 * TIMINGS:
                return

    def gap(self) -> float:
        """The time from one measurement to the next is among the hits, so the quickest counts."""
        if not (self.hits and self.misses):
            return 0
        return statistics.median(self.misses) - min(self.hits)


@dataclass
class VictimCalls:
    """Lab 3."""

    waits: list[int] = field(default_factory=list)  # for the slot, in each of the first calls

    def watch(self, simulation: Simulation) -> None:
        places = [
            (start, size) for path, start, size in simulation.symbols.find(VICTIM) if not path
        ]
        for events in itertools.islice(batches(simulation), MOST_INSTRUCTIONS // BATCH):
            for start, size in places:
                inside = committed(events) & (events["pc"] - np.uint64(start) < size)
                loads = map(Event, events[inside & has(events, Flag.LOADS)])
                self.waits += [e.complete - e.issue for e in loads if e.branch_kind == "none"]
            if len(self.waits) >= CALLS:
                return

    def wait(self) -> int:
        """The first call misses the cache anyway."""
        return statistics.median_high(self.waits[1:] or [0])
