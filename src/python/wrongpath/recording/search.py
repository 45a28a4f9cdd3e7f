"""Finds a wrong path that leaks, or the same place in another run."""

import itertools
import math
import statistics
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from wrongpath.experiments.limits import Abandoned, Finder
from wrongpath.machine.events import (
    BATCH,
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
from wrongpath.recording.episodes import (
    LONGEST_TIMING,
    NEARBY,
    Episode,
    Visit,
    lines_of,
    timed_loads,
)
from wrongpath.recording.places import Place

BATCHES_BEFORE, BATCHES_AFTER = 10, 3
LONGEST_HELD = 10_000  # events, for which a secret is followed through registers


@dataclass(frozen=True)
class _Batch:
    events: Events
    secret: Mask
    in_region: bool
    # Instructions before it. It can be too low, since a string instruction is several events.
    executed: int


class Search:
    """Runs a program once, with a window onto its events, for at most `most` instructions."""

    def __init__(
        self,
        simulation: Simulation,
        secret_symbol: str | None,
        most: float = math.inf,
        batches_before: int = BATCHES_BEFORE,
    ) -> None:
        self.abandoned: Counter[Abandoned] = Counter()
        # In instructions executed: before the first flush, and after the last timed load.
        self.first_flush: int | None = None
        self.last_timing: int | None = None
        # Among the timed loads of lines that had been flushed, and yet were in the cache.
        self.quickest_hit: Episode | None = None
        self.slowest_hit: Episode | None = None
        self._quickest_cycles, self._slowest_cycles = math.inf, 0
        self._finder = Finder(simulation)
        self._most = most
        self._simulation = simulation
        self._place = Place(simulation, secret_symbol) if secret_symbol else None
        self._before: deque[_Batch] = deque(maxlen=batches_before)
        self._ahead: deque[_Batch] = deque()  # the current batch is the first
        self._executions: Counter[int] = Counter()
        self._flushed: set[int] = set()

    def leak(self, like: Visit | None = None) -> tuple[Episode | None, Episode | None]:
        """The first wrong path that has the secret, and fills a line that is then timed.

        If no secret is named, any that fills a flushed line will do. The second result is what
        happened at the visit `like`.
        """
        counterpart, untold = None, []
        if like and like.in_region:
            self._skip_to_region()
        for batch in self._batches():
            self._note_timings(batch)
            if leak := next(self._leaks_in(batch), None):
                # A first trial often waits so long that its training is out of sight.
                untold.append(leak)
                if not leak[leak.start].other or leak.training() is not None or len(untold) == 3:
                    return leak, None
            if like and not counterpart and batch.in_region == like.in_region:
                counterpart = self._at(like, batch)
        return (untold[0], None) if untold else (None, counterpart)

    def leaks(self) -> Iterator[Episode]:
        """Every such wrong path in turn."""
        for batch in self._batches():
            yield from self._leaks_in(batch)

    def _note_timings(self, batch: _Batch) -> None:
        events = batch.events
        missed, lines = has(events, Flag.FILLED), lines_of(events)
        flushed = self._flushed | set(lines[has(events, Flag.FLUSHES)].tolist())
        if flushed and self.first_flush is None:
            self.first_flush = batch.executed
        timed = list(timed_loads(events))
        if timed:
            self.last_timing = batch.executed + BATCH
        # Time decides: a hit in the L2 fills the L1D, and a line still on its way does not.
        misses = [cycles for at, cycles in timed if missed[at]]
        bound = statistics.median(misses) * 2 / 3 if misses else math.inf
        hits = [
            (cycles, at) for at, cycles in timed if cycles < bound and int(lines[at]) in flushed
        ]
        if hits and min(hits)[0] < self._quickest_cycles:
            self._quickest_cycles, self.quickest_hit = self._hit(*min(hits))
        if hits and misses and max(hits)[0] > self._slowest_cycles:
            self._slowest_cycles, self.slowest_hit = self._hit(*max(hits))

    def _hit(self, cycles: int, position: int) -> tuple[int, Episode]:
        window = self._window(position, before=1)
        return cycles, replace(window, timed=window.start)

    def _skip_to_region(self) -> None:
        simulation = self._simulation
        while not (simulation.program_is_over or self._in_region()):
            simulation.advance()

    def _in_region(self) -> bool:
        marks = self._simulation.meter.marks
        return bool(marks.work_began or marks.work)

    def _batches(self) -> Iterator[_Batch]:
        source = batches(self._simulation)
        while True:
            while len(self._ahead) <= BATCHES_AFTER:
                in_region, state = self._in_region(), self._simulation.state
                if state.executed >= self._most or (events := next(source, None)) is None:
                    break
                secret = self._place.read(events) if self._place else has(events, Flag.WATCHED)
                secret &= events["physical"] != 0
                self.abandoned.update(self._finder.within(events, secret))
                executed = state.executed - int(committed(events).sum())
                self._ahead.append(_Batch(events, secret, in_region, executed))
            if not self._ahead:
                return
            batch = self._ahead[0]
            if self._before and batch.in_region != self._before[-1].in_region:
                self._executions.clear()
            yield batch
            pcs, counts = np.unique(batch.events["pc"][_executed(batch.events)], return_counts=True)
            self._executions.update(dict(zip(pcs.tolist(), counts.tolist(), strict=True)))
            self._before.append(self._ahead.popleft())

    def _window(self, position: int, before: int = BATCHES_BEFORE) -> Episode:
        """Around a position in the current batch."""
        earlier = list(self._before)[max(0, len(self._before) - before) :]
        kept = [*earlier, *self._ahead]
        firsts = itertools.accumulate((len(batch.events) for batch in kept), initial=0)
        return Episode(
            self._simulation,
            joined(*(batch.events for batch in kept)),
            np.concatenate([batch.secret for batch in kept]),
            position + sum(len(batch.events) for batch in earlier),
            batches=tuple(zip(firsts, (batch.executed for batch in kept), strict=False)),
        )

    def _leaks_in(self, batch: _Batch) -> Iterator[Episode]:
        events, lines = batch.events, lines_of(batch.events)
        self._flushed.update(lines[has(events, Flag.FLUSHES)].tolist())
        fills = np.flatnonzero(transient(events) & has(events, Flag.FILLED) & ~batch.secret)
        outside = np.flatnonzero(events["depth"] == 0)
        starts = outside[np.searchsorted(outside, fills) - 1]
        names_secret = self._place or self._simulation.state.watched
        window = ahead = None
        for start, fill in zip(starts.tolist(), fills.tolist(), strict=True):
            reads_secret = names_secret and batch.secret[start + 1 : fill].any()
            if not (reads_secret or lines[fill] in self._flushed):
                continue
            # A wrong path that runs ahead in the attacker's own scan carries no secret.
            if has(events[max(start, fill - LONGEST_TIMING) : fill], Flag.READS_TIME).any():
                continue
            if names_secret and not (reads_secret or _was_held(events, batch.secret, start, fill)):
                continue
            if ahead is None:
                ahead = joined(*(each.events for each in self._ahead))
            if (timed := _timing_of(ahead, fill)) is not None:
                window = window or self._window(0)
                visit = self._visit(batch, start)
                yield replace(
                    window,
                    start=window.start + _phantom_around(events, start, fill),
                    fill=window.start + fill,
                    timed=window.start + timed,
                    visit=visit,
                )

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
            after = events[position:]
            own = (after["kind"] == Kind.PREDICTION) & (after["depth"] == 0)
            position += int(np.argmax(own & ~has(after, Flag.PHANTOM)))
        return self._window(position)


def _executed(events: Events) -> Mask:
    found: Mask = committed(events) | (events["kind"] == Kind.FAULT)
    return found


def _phantom_around(events: Events, start: int, fill: int) -> int:
    """A fill within a phantom's path is its doing, however fetch came there. Otherwise `start`."""
    depths = events["depth"][start : fill + 1]
    for at in np.flatnonzero(has(events[start:fill], Flag.PHANTOM))[::-1].tolist():
        if depths[at + 1 :].min() > depths[at]:
            return start + int(at)
    return start


def _was_held(events: Events, secret: Mask, start: int, fill: int) -> bool:
    """Whether the fill follows, by way of registers, from the victim's last read of the secret."""
    first = max(0, start - LONGEST_HELD)
    own = events["cpu"][first:fill] == events[fill]["cpu"]
    ran = own & (events["kind"][first:fill] == Kind.INSTRUCTION)
    ran[: start - first] &= events["depth"][first:start] == 0
    if not len(reads := np.flatnonzero(ran & secret[first:fill])):
        return False
    read, *later = (Event(events[first + at]) for at in np.flatnonzero(ran) if at >= reads[-1])
    held = set(read.dataflow()[1])
    for event in later:
        sources, targets = event.dataflow()
        held = held.union(targets) if held.intersection(sources) else held.difference(targets)
    return bool(held.intersection(Event(events[fill]).dataflow()[0]))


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
    first = max(0, use - NEARBY)
    timed = timed_loads(events[first : use + NEARBY])
    return use if any(first + at == use for at, _ in timed) else None
