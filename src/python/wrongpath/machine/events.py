"""The engine's log of events, as NumPy records. src/cpu/pred/recorder.hh is the other side.

Events are in program order, with each wrong path between its prediction and its squash. All have
`cpu`, `pc`, a cycle in `fetch`, and in `depth` the number of wrong paths that they are within.

| Kind | Other fields |
|---|---|
| INSTRUCTION | `text` its bytes, `code` their physical address, `detail` its length and its kind of branch, `address` and `physical` of its load, `other` of its store (and `physical`, if it has no load), `registers`, and its cycles |
| PREDICTION | `pc` and `code` of the branch's last byte, `detail` the structure and the kind, `address` predicted, `physical` the real target, `other` the trainer, `complete` when it resolves, `text` the control that refused. A PHANTOM has no instruction of its own |
| TRAINING | `detail` as above, `address` the target |
| SQUASH | `text` why the path stopped executing |
| FETCH | A line that was fetched, though nothing in it entered the window |
| FAULT, BYPASS | `address` of the load that starts a wrong path |
| INTERRUPT | Also an exception, or an exit from a virtual machine. `pc` where it struck, `address` its vector or EXIT_VECTOR |
| The rest | `address` the new value |
"""  # noqa: E501

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wrongpath._engine import (
    BRANCH_KINDS,
    EVENT_FIELDS,
    EVENT_KIND_BITS,
    EVENT_SOURCES,
    EVENT_TARGETS,
    EVENT_TEXT_BYTES,
    EVENT_VALUE_BITS,
    MACHINE_SHIFT,
    STRUCTURES,
    EventFlag,
    EventKind,
    Value,
    disassemble,
)
from wrongpath._engine import LINE_BITS as LINE_BITS
from wrongpath._engine import NEVER as NEVER
from wrongpath.machine.simulation import Simulation

Kind = EventKind
Flag = EventFlag
RECORD = np.dtype([*((name, "<u8") for name in EVENT_FIELDS), ("text", f"V{EVENT_TEXT_BYTES}")])
Events = NDArray[np.void]
Mask = NDArray[np.bool_]
KIND_MASK, VALUE_MASK = (1 << EVENT_KIND_BITS) - 1, (1 << EVENT_VALUE_BITS) - 1
VALUE_SHIFTS = [EVENT_VALUE_BITS * n for n in range(EVENT_SOURCES + EVENT_TARGETS)]
BATCH = 20_000  # committed instructions


class Event:
    """One record, with plain integers."""

    kind: int
    cpu: int
    depth: int
    flags: int
    address_space: int
    pc: int
    code: int
    detail: int
    address: int
    physical: int
    other: int
    registers: int
    fetch: int
    dispatch: int
    issue: int
    complete: int
    retire: int
    text: bytes

    def __init__(self, record: Any) -> None:
        vars(self).update(zip((*EVENT_FIELDS, "text"), record.item(), strict=True))

    def has(self, flag: Flag) -> bool:
        return bool(self.flags & int(flag))

    @property
    def machine(self) -> int:
        """The virtual one, or 0."""
        return self.address_space >> MACHINE_SHIFT

    @property
    def words(self) -> str:
        return self.text.rstrip(b"\0").decode(errors="replace")

    @property
    def accessed(self) -> int:
        """The address that `physical` stands for."""
        return self.address if self.has(Flag.LOADS | Flag.FLUSHES) else self.other

    @property
    def renamed(self) -> bool:
        """Its load had a store's register from rename, before it went to check the address."""
        return self.has(Flag.LOADS) and self.complete < self.issue

    @property
    def length(self) -> int:
        return self.detail >> EVENT_KIND_BITS

    @property
    def branch_kind(self) -> str:
        return BRANCH_KINDS[self.detail & KIND_MASK]

    @property
    def structure(self) -> str:
        return STRUCTURES[self.detail >> EVENT_KIND_BITS]

    @property
    def assembly(self) -> str:
        return disassemble(self.text[: self.length], self.pc)

    def dataflow(self) -> tuple[list[int], list[int]]:
        """The values that it reads, and those that it writes: see Value in arch/x86/dataflow.hh."""
        values = [self.registers >> shift & VALUE_MASK for shift in VALUE_SHIFTS]
        parts = values[:EVENT_SOURCES], values[EVENT_SOURCES:]
        reads, writes = ([v for v in part if v < Value.NO_SOURCE] for part in parts)
        return list(dict.fromkeys(reads)), list(dict.fromkeys(writes))


def has(events: Events, flag: Flag) -> Mask:
    found: Mask = events["flags"] & np.uint64(flag) != 0
    return found


def in_guests(events: Events) -> Mask:
    found: Mask = events["address_space"] >> np.uint64(MACHINE_SHIFT) != 0
    return found


def branch_kinds(events: Events) -> NDArray[np.uint64]:
    """As positions in BRANCH_KINDS."""
    kinds: NDArray[np.uint64] = events["detail"] & np.uint64(KIND_MASK)
    return kinds


def lengths(events: Events) -> NDArray[np.uint64]:
    found: NDArray[np.uint64] = events["detail"] >> np.uint64(EVENT_KIND_BITS)
    return found


def dataflows(events: Events) -> list[NDArray[np.uint64]]:
    """The values read and those written, a row for each instruction, padded with no values."""
    values = events["registers"][:, None] >> np.array(VALUE_SHIFTS, np.uint64)
    return np.hsplit(values & np.uint64(VALUE_MASK), [EVENT_SOURCES])


def committed(events: Events) -> Mask:
    found: Mask = (events["kind"] == Kind.INSTRUCTION) & (events["depth"] == 0)
    return found


def transient(events: Events) -> Mask:
    found: Mask = (events["kind"] == Kind.INSTRUCTION) & (events["depth"] > 0)
    return found


def batches(simulation: Simulation, size: int = BATCH) -> Iterator[Events]:
    """Runs the program on, for as long as batches are taken. None ends inside a wrong path."""
    simulation.run_to(0)
    machine = simulation.machine
    machine.record_events(True)
    try:
        while not simulation.program_is_over:
            simulation.advance(size)
            if data := machine.take_events():
                yield np.frombuffer(data, RECORD)
    finally:
        machine.record_events(False)


def joined(*parts: Events) -> Events:
    """Much quicker than NumPy's own joining of records, which goes field by field."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(
        RECORD
    )


def name_of(simulation: Simulation, event: Event, address: int | None = None) -> str:
    """The symbol of an instruction or prediction, or of another address in its program."""
    return simulation.name_code(event.pc if address is None else address, event.pc, event.code)
