"""Finds a symbol of the guest's among events, wherever the loader has put it."""

import numpy as np

from wrongpath.errors import RequestError
from wrongpath.machine.events import Event, Events, Flag, Kind, Mask, has, in_guests
from wrongpath.machine.memory import PAGE
from wrongpath.machine.simulation import Simulation


class Place:
    def __init__(self, simulation: Simulation, symbol: str) -> None:
        self._simulation = simulation
        own = simulation.symbols.find(symbol)
        self._linked, self._in_host = own or simulation.symbols.find_in_host(symbol), not own
        if not self._linked:
            raise RequestError(f"neither the program nor the kernel has a symbol {symbol!r}")
        self._pages: set[int] = set()
        # The address space, or None for any; then the start and the size.
        self._ranges: set[tuple[int | None, int, int]] = {
            (None, start, size) for path, start, size in self._linked if path is None
        }

    def entered(self, events: Events) -> Mask:
        """Which events are of its first instruction."""
        return self._within(events, "pc", whole=False)

    def read(self, events: Events) -> Mask:
        """Which events load from it."""
        return self._within(events, "address", whole=True) & has(events, Flag.LOADS)

    def around(self, read: Event) -> tuple[int, int]:
        """The start and end of the copy that an event has read."""
        ranges = ((start, start + max(size, 1)) for _, start, size in self._ranges)
        return next((start, end) for start, end in ranges if start <= read.address < end)

    def _within(self, events: Events, field: str, whole: bool) -> Mask:
        instructions = events["kind"] == Kind.INSTRUCTION
        if self._simulation.setup.nests:  # the host's kernel has other things at those addresses
            instructions &= in_guests(events) != self._in_host
        self._learn(events[instructions & has(events, Flag.USER)])
        found = np.zeros(len(events), bool)
        for space, start, size in self._ranges:
            inside = events[field] - np.uint64(start) < (max(size, 1) if whole else 1)
            found |= inside & (space is None or events["address_space"] == space)
        found &= instructions
        return found

    def _learn(self, events: Events) -> None:
        """Each page of code that runs tells where its file lies in its process."""
        keys = events["address_space"] << np.uint64(36) | events["pc"] // np.uint64(PAGE)
        for key, first in zip(*np.unique(keys, return_index=True), strict=True):
            if int(key) in self._pages:
                continue
            self._pages.add(int(key))
            space, pc, code = (int(events[first][name]) for name in ("address_space", "pc", "code"))
            if found := self._simulation.symbols.locate(pc, self._simulation.code_page(code)):
                self._ranges |= {
                    (space, start + found[1], size)
                    for path, start, size in self._linked
                    if path == found[0]
                }
