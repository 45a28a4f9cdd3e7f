"""Picks the events that go into a pipeline trace."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from wrongpath.errors import RequestError
from wrongpath.machine.events import Events, Flag, Kind, Mask, batches, has, joined, transient
from wrongpath.machine.simulation import Simulation
from wrongpath.recording.places import Place

TRIGGERS = "start, marker, secret, secret:SYMBOL or symbol:NAME"
BEFORE, LENGTH = 1000, 6000


@dataclass(frozen=True)
class Window:
    """Lengths count instructions, squashed ones included."""

    trigger: str = "start"
    before: int = BEFORE
    length: int = LENGTH

    def __post_init__(self) -> None:
        kind, _, name = self.trigger.partition(":")
        if not (
            self.trigger in ("start", "marker", "secret") or (kind in ("secret", "symbol") and name)
        ):
            raise RequestError(f"a trigger is {TRIGGERS}, not {self.trigger!r}")

    def events(self, simulation: Simulation, squashed: bool = True) -> Iterator[Events]:
        """Runs the program as far as needed. Without `squashed`, wrong paths are not counted."""
        fires = self._detector(simulation)
        earlier: deque[Events] = deque()
        left = None
        for events in batches(simulation):
            counted = _counted(events, squashed)
            if left is None:
                if not len(hits := np.flatnonzero(fires(events))):
                    earlier.append(events)
                    while sum(map(len, earlier)) - len(earlier[0]) > 4 * self.before:
                        earlier.popleft()
                    continue
                lead = joined(*earlier, events[: hits[0]])
                positions = np.flatnonzero(_counted(lead, squashed))
                kept = min(self.before, self.length - 1, len(positions))
                first = positions[-kept] if kept else len(lead)
                events = joined(lead[first:], events[hits[0] :])
                counted, left = _counted(events, squashed), self.length
            if (count := int(counted.sum())) >= left:
                last = int(np.flatnonzero(counted)[left - 1])
                # A wrong path is kept whole, with its squash.
                rest = np.append(events["depth"][last + 1 :] == 0, True)
                yield events[: last + 1 + int(np.argmax(rest))]
                return
            left -= count
            yield events
        if left is None:
            raise RequestError(f"the program ended, and the trigger {self.trigger!r} never fired")

    def _detector(self, simulation: Simulation) -> Callable[[Events], Mask]:
        kind, _, name = self.trigger.partition(":")
        if kind == "symbol":
            return Place(simulation, name).entered
        if kind == "secret":
            read = (
                Place(simulation, name).read if name else lambda events: has(events, Flag.WATCHED)
            )
            return lambda events: read(events) & transient(events) & (events["physical"] != 0)
        if kind == "marker":  # an m5op ends its batch
            marks = simulation.meter.marks
            return lambda events: (
                (np.arange(len(events)) == len(events) - 1) & bool(marks.work_began)
            )
        return lambda events: np.ones(len(events), bool)


def _counted(events: Events, squashed: bool) -> Mask:
    found: Mask = (events["kind"] == Kind.INSTRUCTION) & (squashed | (events["depth"] == 0))
    return found
