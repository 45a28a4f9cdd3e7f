"""ChampSim's traces: 64 bytes for each instruction that one CPU commits.

ChampSim knows no privilege, and follows only branches. So whatever else moves the instruction
pointer is written as an indirect jump, which leaves its return stack alone as the hardware does.
An interrupt or an exception is a record of its own, at the address where it struck.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from wrongpath._engine import BRANCH_KINDS, Value
from wrongpath.machine.events import (
    VALUE_MASK,
    Events,
    Flag,
    Kind,
    branch_kinds,
    committed,
    dataflows,
    has,
    joined,
    lengths,
)

RECORD = np.dtype(
    [
        ("ip", "<u8"),
        ("is_branch", "u1"),
        ("taken", "u1"),
        ("destinations", "u1", 2),
        ("sources", "u1", 4),
        ("stores", "<u8", 2),
        ("loads", "<u8", 4),
    ]
)
SP, FLAGS, IP, ORDINARY = 6, 25, 26, 64
# By the engine's Value. The integer and vector registers come before the flags.
REGISTERS = np.zeros(VALUE_MASK + 1, np.uint8)
REGISTERS[: Value.CARRY] = ORDINARY + np.arange(Value.CARRY)
REGISTERS[[Value.CARRY, Value.OTHER_FLAGS]] = FLAGS
REGISTERS[Value.FLOAT_STATUS] = ORDINARY + Value.CARRY
REGISTERS[Value.RSP] = SP
# ChampSim tells the kind of a branch from these. ORDINARY stands for the branch's own operand.
BRANCHES = {
    "conditional": ((IP, 0), (IP, FLAGS, 0, 0)),
    "jump": ((IP, 0), (0, 0, 0, 0)),
    "call": ((SP, IP), (SP, IP, 0, 0)),
    "indirect_jump": ((IP, 0), (ORDINARY, 0, 0, 0)),
    "indirect_call": ((SP, IP), (ORDINARY, SP, IP, 0)),
    "return": ((SP, IP), (SP, 0, 0, 0)),
}


class Encoder:
    """Turns one CPU's events into records, a batch at a time."""

    def __init__(self, cpu: int) -> None:
        self._cpu = cpu
        self._held: list[Events] = []  # whether a branch was taken shows only at the next record

    def encode(self, batch: Events) -> Events:
        wanted = committed(batch) | (batch["kind"] == Kind.INTERRUPT)
        events = joined(*self._held, batch[wanted & (batch["cpu"] == self._cpu)])
        self._held = [events[-1:]]
        return _records(events)[:-1]

    def finish(self) -> Events:
        return _records(self._held[0]) if self._held else np.zeros(0, RECORD)


def champsim(batches: Iterable[Events], cpu: int = 0) -> Iterator[bytes]:
    encoder = Encoder(cpu)
    yield from (encoder.encode(batch).tobytes() for batch in batches)
    yield encoder.finish().tobytes()


def _records(events: Events) -> Events:
    records = np.zeros(len(events), RECORD)
    records["ip"] = events["pc"]
    records["loads"][:, 0] = np.where(has(events, Flag.LOADS), events["address"], 0)
    records["stores"][:, 0] = np.where(has(events, Flag.STORES), events["other"], 0)
    reads, writes = dataflows(events)
    records["sources"] = _distinct(REGISTERS[reads], 4)
    records["destinations"] = _distinct(REGISTERS[writes], 2)

    kinds, follows = branch_kinds(events), events["pc"] + lengths(events)
    then = np.append(events["pc"][1:], follows[-1:])
    jumped = then != follows
    repeats = then == events["pc"]  # a string instruction has a record for each page
    transfers = (kinds == 0) & jumped & ~repeats | (events["kind"] == Kind.INTERRUPT)
    kinds[transfers] = BRANCH_KINDS.index("indirect_jump")
    records["is_branch"] = kinds != 0
    records["taken"] = np.where(kinds == BRANCH_KINDS.index("conditional"), jumped, kinds != 0)
    operands = np.maximum(records["sources"][:, 0], ORDINARY)
    for name, (destinations, sources) in BRANCHES.items():
        chosen = kinds == BRANCH_KINDS.index(name)
        records["destinations"][chosen], records["sources"][chosen] = destinations, sources
        if sources[0] == ORDINARY:
            records["sources"][chosen, 0] = operands[chosen]
    return records


def _distinct(registers: NDArray[np.uint8], most: int) -> NDArray[np.uint8]:
    """Each row's highest few, once each, with zeros last."""
    ordered = np.sort(registers, axis=1)
    ordered[:, :-1][ordered[:, :-1] == ordered[:, 1:]] = 0
    return np.sort(ordered, axis=1)[:, ::-1][:, :most]
