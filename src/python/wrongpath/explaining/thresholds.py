"""What a program makes of a load that it has timed: the value that it reads, and its threshold."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wrongpath.machine import memory
from wrongpath.machine.events import Event, Flag, committed, has
from wrongpath.machine.simulation import Simulation
from wrongpath.recording.episodes import Episode, timed_loads

MOST_FOLLOWED, MOST_COMPARISONS = 30_000, 8
RAX, RDX, RSP = 0, 2, 4
_NAMES = [
    *((f"{r}l", f"{r}x", f"e{r}x", f"r{r}x") for r in "acdb"),
    *((f"{r}l", r, f"e{r}", f"r{r}") for r in ("sp", "bp", "si", "di")),
    *((f"r{r}b", f"r{r}w", f"r{r}d", f"r{r}") for r in range(8, 16)),
]
# The number and the bytes of each integer register.
REGISTERS = {
    name: (number, 1 << size)
    for number, names in enumerate(_NAMES)
    for size, name in enumerate(names)
}
WIDTHS = {"byte": 1, "word": 2, "dword": 4, "qword": 8}
# Conditions that tell "less" from "at least", and those that tell "at most" from "more".
LESS, AT_MOST = r"(j|set|cmov)(b|ae|l|ge)|adc|sbb", r"(j|set|cmov)(be|a|le|g)"


@dataclass(frozen=True)
class Comparison:
    event: Event
    read: int
    threshold: int
    inclusive: bool  # the threshold itself is on the quick side

    def is_quick(self, ticks: float) -> bool:
        return ticks < self.threshold + self.inclusive


def in_ticks(episode: Episode, cycles: float) -> int:
    profile = episode.simulation.setup.profile
    return round(cycles * profile.number("clock.tsc_hz") / profile.number("clock.core_hz"))


def typical_miss(episode: Episode) -> int | None:
    """In ticks, of the timed loads around that missed the cache."""
    missed = has(episode.events, Flag.FILLED)
    times = [cycles for at, cycles in timed_loads(episode.events) if missed[at]]
    return in_ticks(episode, statistics.median(times)) if times else None


def rejection(episode: Episode, again: Simulation) -> Comparison | None:
    """The comparison that takes the episode's timed hit for a miss, unless another finds it.

    Failing that, one that takes a miss for a hit too.
    Events hold no values, so `again`, a new run of the same setup, is stopped to read them.
    """
    ticks, miss = in_ticks(episode, episode.timed_cycles()), typical_miss(episode)
    rejections, too_lax = [], None
    for position, operands, side, condition in _comparisons(episode):
        event = episode[position]
        if not episode.replay_to(position, again):
            return None
        read, threshold = (_value(again, event, operands[n]) for n in (side, 1 - side))
        # Other comparisons are of the TSC itself, or of digits as the time is printed.
        if not (ticks / 2 <= read <= 2 * ticks and threshold >= read / 3):
            continue
        found = Comparison(event, read, threshold, (condition == AT_MOST) == (side == 0))
        if not found.is_quick(read):
            rejections.append(found)
        elif miss is None or not found.is_quick(miss):
            return None
        elif 1.5 * miss < threshold < 100 * miss:  # and so is not the least time so far
            too_lax = too_lax or found
    return max(rejections, key=lambda each: each.threshold, default=too_lax)


def _comparisons(episode: Episode) -> Iterator[tuple[int, list[str], int, str]]:
    """Follows the second read of the TSC through registers and memory, to each CMP that it reaches.

    Yields the position, the operands, which of them is the time, and LESS or AT_MOST.
    """
    assert episode.timed is not None
    events, load = episode.events, episode[episode.timed]
    own = committed(events) & (events["address_space"] == load.address_space)
    own &= (events["cpu"] == load.cpu) & (has(events, Flag.USER) == load.has(Flag.USER))
    own[: episode.timed] = False
    own[: int(np.argmax(own & has(events, Flag.READS_TIME))) + 1] = False
    positions = np.flatnonzero(own)[:MOST_FOLLOWED].tolist()

    registers, addresses, left = {RAX, RDX}, set[int](), MOST_COMPARISONS
    for number, position in enumerate(positions):
        if not (left and (registers or addresses)):
            return
        event = episode[position]
        reads, writes = event.dataflow()
        loaded = event.has(Flag.LOADS) and event.address in addresses
        timely = loaded or not registers.isdisjoint(reads)
        if timely and event.assembly.startswith("cmp "):
            operands = event.assembly.removeprefix("cmp ").split(", ")
            sides = [
                n
                for n, operand in enumerate(operands)
                if (loaded if "[" in operand else REGISTERS.get(operand, (None,))[0] in registers)
            ]
            following = (episode[at] for at in positions[number + 1 : number + 9])
            if len(sides) == 1 and (condition := _condition(following)):
                left -= 1
                yield position, operands, sides[0], condition
        written = {value for value in writes if value < 16 and value != RSP}
        registers = registers | written if timely else registers - written
        if event.has(Flag.STORES):
            (addresses.add if timely else addresses.discard)(event.other)


def _condition(following: Iterator[Event]) -> str:
    """Of the first instruction that uses the flags. Empty if that tests for something else."""
    for event in following:
        mnemonic = event.assembly.partition(" ")[0]
        if re.fullmatch(r"(j|set|cmov).*|adc|sbb", mnemonic):
            return next((kind for kind in (LESS, AT_MOST) if re.fullmatch(kind, mnemonic)), "")
    return ""


def _value(stopped: Simulation, event: Event, operand: str) -> int:
    """Zero for AH and its like, which hold no time."""
    if operand in REGISTERS:
        number, size = REGISTERS[operand]
        return stopped.machine.register(number) % (1 << 8 * size)
    if "[" in operand:
        size = WIDTHS[operand.partition(" ")[0]]
        return int.from_bytes(memory.read_some(stopped.machine, event.address, size), "little")
    return int(operand, 0) if operand[0].isdigit() else 0
