"""Finds the events around one wrong path: one that leaks, or the same place in another run."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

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
    joined,
    transient,
)
from wrongpath.machine.simulation import Simulation
from wrongpath.tracing.places import Place

BATCHES_BEFORE, BATCHES_AFTER = 10, 3
# A timed load has at most so many other instructions between its two reads of the TSC.
LONGEST_TIMING = 40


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

    def __getitem__(self, position: int) -> Event:
        return Event(self.events[position])

    @property
    def end(self) -> int:
        """Just after the wrong path's squash, or after the start if nothing ran."""
        outside = self.events["depth"][self.start + 1 :] <= self.events["depth"][self.start]
        return self.start + 1 + int(np.argmax(outside) if outside.any() else len(outside))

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


@dataclass(frozen=True)
class _Batch:
    events: Events
    secret: Mask
    in_region: bool


class Search:
    """Runs a program once, with a window onto its events."""

    def __init__(self, simulation: Simulation, secret_symbol: str | None) -> None:
        self._simulation = simulation
        self._place = Place(simulation, secret_symbol) if secret_symbol else None
        self._before: deque[_Batch] = deque(maxlen=BATCHES_BEFORE)
        self._ahead: deque[_Batch] = deque()  # the current batch is the first
        self._executions: Counter[int] = Counter()
        self._flushed: set[int] = set()

    def leak(self, like: Visit | None = None) -> tuple[Episode | None, Episode | None]:
        """The first wrong path that reads the secret, and fills a line that is then timed.

        If no secret is named, any that fills a flushed line will do. The second result is what
        happened at the visit `like`.
        """
        counterpart, untold = None, []
        if like and like.in_region:
            self._skip_to_region()
        for batch in self._batches():
            if leak := self._leak_in(batch):
                # A first trial often waits so long that its training is out of sight.
                untold.append(leak)
                if not leak[leak.start].other or leak.training() is not None or len(untold) == 3:
                    return leak, None
            if like and not counterpart and batch.in_region == like.in_region:
                counterpart = self._at(like, batch)
        return (untold[0], None) if untold else (None, counterpart)

    def _skip_to_region(self) -> None:
        simulation = self._simulation
        while not (simulation.finished or simulation.state.ended or self._in_region()):
            simulation.advance()

    def _in_region(self) -> bool:
        marks = self._simulation.meter.marks
        return bool(marks.work_began or marks.work)

    def _batches(self) -> Iterator[_Batch]:
        source = batches(self._simulation)
        while True:
            while len(self._ahead) <= BATCHES_AFTER:
                in_region = self._in_region()
                if (events := next(source, None)) is None:
                    break
                secret = self._place.read(events) if self._place else has(events, Flag.WATCHED)
                self._ahead.append(_Batch(events, secret & (events["physical"] != 0), in_region))
            if not self._ahead:
                return
            batch = self._ahead[0]
            if self._before and batch.in_region != self._before[-1].in_region:
                self._executions.clear()
            yield batch
            pcs, counts = np.unique(batch.events["pc"][_executed(batch.events)], return_counts=True)
            self._executions.update(dict(zip(pcs.tolist(), counts.tolist(), strict=True)))
            self._before.append(self._ahead.popleft())

    def _window(self, position: int) -> Episode:
        """Around a position in the current batch."""
        kept = [*self._before, *self._ahead]
        return Episode(
            self._simulation,
            joined(*(batch.events for batch in kept)),
            np.concatenate([batch.secret for batch in kept]),
            position + sum(len(batch.events) for batch in self._before),
        )

    def _leak_in(self, batch: _Batch) -> Episode | None:
        events, lines = batch.events, lines_of(batch.events)
        self._flushed.update(lines[has(events, Flag.FLUSHES)].tolist())
        fills = np.flatnonzero(transient(events) & has(events, Flag.FILLED) & ~batch.secret)
        outside = np.flatnonzero(events["depth"] == 0)
        starts = outside[np.searchsorted(outside, fills) - 1]
        names_secret = self._place or self._simulation.state.watched
        window = None
        for start, fill in zip(starts.tolist(), fills.tolist(), strict=True):
            if not (
                batch.secret[start + 1 : fill].any()
                if names_secret
                else lines[fill] in self._flushed
            ):
                continue
            window = window or self._window(0)
            if (timed := _timing_of(window.events, window.start + fill)) is not None:
                visit = self._visit(batch, start)
                return replace(
                    window,
                    start=window.start + start,
                    fill=window.start + fill,
                    timed=timed,
                    visit=visit,
                )
        return None

    def _visit(self, batch: _Batch, start: int) -> Visit:
        events = batch.events
        # A prediction follows its branch's own event. A load that passes a store has none yet.
        before = np.flatnonzero(_executed(events[: start + 1]))
        own = start if events[start]["kind"] == Kind.BYPASS else int(before[-1])
        pc = int(events[own]["pc"])
        earlier = self._executions[pc] + int((events["pc"][before[before < own]] == pc).sum())
        return Visit(pc, earlier, batch.in_region)

    def _at(self, visit: Visit, batch: _Batch) -> Episode | None:
        events = batch.events
        here = np.flatnonzero(_executed(events) & (events["pc"] == visit.pc))
        if not 0 <= (number := visit.earlier - self._executions[visit.pc]) < len(here):
            return None
        position = int(here[number])
        if events[position]["kind"] != Kind.FAULT and Event(events[position]).branch_kind != "none":
            position += int(np.argmax(events["kind"][position:] == Kind.PREDICTION))
        return self._window(position)


def _executed(events: Events) -> Mask:
    found: Mask = committed(events) | (events["kind"] == Kind.FAULT)
    return found


def _timing_of(events: Events, fill: int) -> int | None:
    """The program's next use of the line, if that is a timed load."""
    after = events[fill:]
    uses = (
        committed(after)
        & has(after, Flag.LOADS | Flag.FLUSHES)
        & (lines_of(after) == lines_of(after[:1]))
    )
    if not uses.any():
        return None
    use = fill + int(np.argmax(uses))
    first = max(0, use - 2000)
    return (
        use if any(first + at == use for at, _ in timed_loads(events[first : use + 2000])) else None
    )
