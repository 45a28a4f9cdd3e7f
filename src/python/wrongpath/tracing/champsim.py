"""ChampSim's traces: 64 bytes for each committed instruction of the first CPU."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from wrongpath._engine import BRANCH_KINDS
from wrongpath.machine.events import Events, Flag, committed, has, joined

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
# By the engine's Value: the integer and vector registers, two parts of the flags, x87, and none.
REGISTERS = np.array(
    [*range(ORDINARY, ORDINARY + 32), FLAGS, FLAGS, ORDINARY + 32, *[0] * 29], np.uint8
)
REGISTERS[4] = SP
# ChampSim tells the kind of a branch from these. ORDINARY stands for the branch's own operand.
BRANCHES = {
    "conditional": ((IP, 0), (IP, FLAGS, 0, 0)),
    "jump": ((IP, 0), (0, 0, 0, 0)),
    "call": ((SP, IP), (SP, IP, 0, 0)),
    "indirect_jump": ((IP, 0), (ORDINARY, 0, 0, 0)),
    "indirect_call": ((SP, IP), (ORDINARY, SP, IP, 0)),
    "return": ((SP, IP), (SP, 0, 0, 0)),
}


def champsim(batches: Iterable[Events]) -> Iterator[bytes]:
    held = None  # whether a branch was taken shows only at the next instruction
    for batch in batches:
        events = batch[committed(batch) & (batch["cpu"] == 0)]
        events = events if held is None else joined(held, events)
        held = events[-1:]
        yield _records(events)[:-1].tobytes()
    if held is not None:
        yield _records(held).tobytes()


def _records(events: Events) -> Events:
    records = np.zeros(len(events), RECORD)
    records["ip"] = events["pc"]
    records["loads"][:, 0] = np.where(has(events, Flag.LOADS), events["address"], 0)
    records["stores"][:, 0] = np.where(has(events, Flag.STORES), events["other"], 0)
    values = events["registers"][:, None] >> np.arange(0, 60, 6, dtype=np.uint64) & np.uint64(63)
    registers = REGISTERS[values]
    records["sources"], records["destinations"] = (
        _distinct(registers[:, :6], 4),
        _distinct(registers[:, 6:], 2),
    )

    kinds = events["detail"] & np.uint64(0xFF)
    follows = events["pc"] + (events["detail"] >> np.uint64(8))
    jumped = np.append(events["pc"][1:], follows[-1:]) != follows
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
