"""The events around one wrong path, and the loads that a program times."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wrongpath import forward_moved_names
from wrongpath.machine.events import (
    LINE_BITS,
    Event,
    Events,
    Flag,
    Kind,
    Mask,
    batches,
    committed,
    has,
)
from wrongpath.machine.simulation import Simulation

# A timed load has at most so many other instructions between its two reads of the TSC.
LONGEST_TIMING = 40
NEARBY = 2000  # events, within which those reads then lie


@dataclass(frozen=True)
class Visit:
    """One execution of an instruction, in terms that hold for another run of the program."""

    pc: int
    earlier: int  # executions since the program began, or since its measured region did
    in_region: bool


@dataclass(frozen=True)
class Episode:
    """Positions are indices into `events`."""

    simulation: Simulation
    events: Events
    secret: Mask  # which events load the secret
    start: int  # the prediction, fault or bypass
    fill: int | None = None  # the wrong path's load of a line that is timed afterwards
    timed: int | None = None
    visit: Visit | None = None
    # For each batch in `events`: its first position, and its `executed`.
    batches: tuple[tuple[int, int], ...] = ((0, 0),)

    def __getitem__(self, position: int) -> Event:
        return Event(self.events[position])

    @property
    def end(self) -> int:
        """Just after the wrong path's squash, or after the start if nothing ran."""
        outside = self.events["depth"][self.start + 1 :] <= self.events["depth"][self.start]
        return self.start + 1 + int(np.argmax(outside) if outside.any() else len(outside))

    def executed_before(self, position: int) -> int:
        """The instructions that the program had executed by then, or a few less."""
        first, executed = max(batch for batch in self.batches if batch[0] <= position)
        return max(0, executed + int(committed(self.events[first:position]).sum()))

    def replay_to(self, position: int, again: Simulation) -> bool:
        """Stops another run of the same setup just before an instruction, if that can be done."""
        event = self[position]
        own = committed(self.events[:position]) & (self.events["cpu"][:position] == event.cpu)
        previous = self[int(np.flatnonzero(own)[-1])]
        again.run_to(self.executed_before(position) - 1)
        for events in itertools.islice(batches(again, 1), NEARBY):
            same = (events["pc"] == previous.pc) & (events["retire"] == previous.retire)
            if (same & committed(events)).any() and again.machine.rip == event.pc:
                return True
        return False

    def timed_cycles(self) -> int:
        assert self.timed is not None
        first = max(0, self.timed - NEARBY)
        return dict(timed_loads(self.events[first : self.timed + NEARBY]))[self.timed - first]

    def squash_of(self, position: int) -> Event:
        """That of the innermost wrong path around a position."""
        after = self.events[position:]
        own = (after["kind"] == Kind.SQUASH) & (after["depth"] == after["depth"][0])
        return self[position + int(np.argmax(own))]

    def last_before(self, wanted: Mask) -> int | None:
        found = np.flatnonzero(wanted[: self.start])
        return int(found[-1]) if len(found) else None

    def training(self) -> int | None:
        """What stored the entry that the prediction used, or was refused."""
        start, events = self[self.start], self.events
        if start.kind != Kind.PREDICTION or not start.other:
            return None
        if start.structure == "rsb":
            return self.last_before(
                (events["kind"] == Kind.PREDICTION) & (events["pc"] == start.other)
            )
        return self.last_before((events["kind"] == Kind.TRAINING) & (events["pc"] == start.other))


def timed_loads(events: Events) -> Iterator[tuple[int, int]]:
    """Each load that lies between two nearby reads of the TSC, and the cycles between those."""
    for cpu in np.unique(events["cpu"][has(events, Flag.READS_TIME)]):
        own = np.flatnonzero(committed(events) & (events["cpu"] == cpu))
        flags, issue = events["flags"][own], events["issue"][own]
        reads = np.flatnonzero(flags & np.uint64(Flag.READS_TIME)).tolist()
        loads = np.flatnonzero(flags & np.uint64(Flag.LOADS))
        fenced = np.searchsorted(loads, reads).tolist()
        for pair, (began, ended) in enumerate(itertools.pairwise(reads)):
            if ended - began <= LONGEST_TIMING:
                cycles = int(issue[ended]) - int(issue[began])
                yield from ((int(own[at]), cycles) for at in loads[fenced[pair] : fenced[pair + 1]])


def lines_of(events: Events) -> NDArray[np.uint64]:
    lines: NDArray[np.uint64] = events["physical"] >> np.uint64(LINE_BITS)
    return lines


forward_moved_names(__name__)
