"""Wrong paths that the engine gave up for its own reasons, and which of them may hide a leak."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wrongpath._engine import LONGEST_INSTRUCTION, disassemble
from wrongpath.machine import memory
from wrongpath.machine.events import Event, Events, Flag, Kind, Mask, batches, has
from wrongpath.machine.meter import Reading
from wrongpath.machine.simulation import Simulation
from wrongpath.policies import INDIRECT

ENDS = ("unimplemented", "limit")
# Decoding from a wrong byte falls into step with the real instructions well within so many bytes.
RUN_UP = 128
# A leak takes four right bytes, and so as many wrong paths. Libraries and the kernel have code for
# features that the guest lacks, and a cold branch leads into that now and then.
RECURS_FROM = 4


@dataclass(frozen=True)
class Abandoned:
    """Wrong paths that hardware would have followed further."""

    pc: int
    cause: str  # in words
    branches: tuple[int, ...]  # the mispredictions, faults and bypasses that led there
    garbage: bool  # `pc` is in the middle of one of the program's instructions
    read_secret: bool  # or may have, if the program does not say where its secret is
    paths: int = 1
    # The kernel uses what the engine lacks only behind a test for a feature. Fetch ran through
    # that test, and no predicted target sent it there.
    behind_feature_test: bool = False


def abandoned_in(region: Reading) -> int:
    return sum(region.total(f"ended::{end}") for end in ENDS)


def objection(abandoned: Sequence[Abandoned], leaking_branches: Collection[int] = ()) -> str:
    """Why a run that met these cannot show that an attack is blocked. Empty if it can.

    A path counts if it has read the secret, if it comes from a branch that leaks without
    protection, or if it is one of several that stop at a real instruction
    which a victim could have.
    """
    paths: Counter[int] = Counter()
    for each in abandoned:
        paths[each.pc] += each.paths
    suspects = [
        each
        for each in abandoned
        if each.read_secret
        or any(branch in leaking_branches for branch in each.branches)
        or (paths[each.pc] >= RECURS_FROM and not (each.garbage or each.behind_feature_test))
    ]
    if not suspects:
        return ""
    worst = max(suspects, key=lambda each: paths[each.pc])
    return f"{paths[worst.pc]:,} wrong path{'s' * (paths[worst.pc] > 1)} stopped at {worst.cause}"


def find_abandoned(simulation: Simulation) -> list[Abandoned]:
    """Runs a program from its start. Only its work regions count, if it marks any."""
    marks, finder = simulation.meter.marks, Finder(simulation)
    inside: Counter[Abandoned] = Counter()
    outside: Counter[Abandoned] = Counter()
    counts = outside
    for events in batches(simulation):  # an m5op ends its batch
        counts.update(finder.within(events, has(events, Flag.WATCHED)))
        counts = inside if marks.work_began else outside
    counts = inside if marks.work or marks.work_began else outside
    if simulation.state.watched:
        return tallied(counts)
    return [replace(each, read_secret=True) for each in tallied(counts)]


def tallied(counts: Counter[Abandoned]) -> list[Abandoned]:
    return [replace(found, paths=paths) for found, paths in counts.items()]


class Finder:
    """Takes each batch of events just after it ran, while its code is still in memory."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._described: dict[tuple[int, int, str], tuple[str, bool]] = {}

    def within(self, events: Events, secret: Mask) -> Iterator[Abandoned]:
        squashes = np.flatnonzero(events["kind"] == Kind.SQUASH)
        texts = np.ascontiguousarray(events["text"][squashes]).view("S16")
        for end in squashes[np.isin(texts, [name.encode() for name in ENDS])].tolist():
            start = int(np.flatnonzero(events["depth"][:end] == 0)[-1])
            squash, path = Event(events[end]), events[start:end]
            physical = self._physical(events, squash)
            if (key := (squash.pc, physical, squash.words)) not in self._described:
                self._described[key] = self._describe(squash, physical)
            cause, garbage = self._described[key]
            starts = np.isin(path["kind"], (Kind.PREDICTION, Kind.FAULT, Kind.BYPASS))
            branches = tuple(sorted(set(path["pc"][starts].tolist())))
            read = bool(secret[start:end].any())
            lacked_in_kernel = squash.words == "unimplemented" and not squash.has(Flag.USER)
            guarded = lacked_in_kernel and not any(map(_misdirects, map(Event, path[starts])))
            yield Abandoned(squash.pc, cause, branches, garbage, read, behind_feature_test=guarded)

    def _physical(self, events: Events, squash: Event) -> int:
        """Zero if it cannot be told. Another process may be running by now."""
        if squash.pc >> 63 and (physical := self._simulation.machine.translate(squash.pc)):
            return physical
        offset = squash.pc % memory.PAGE
        beside = events["code"][
            (events["kind"] == Kind.INSTRUCTION)
            & (events["address_space"] == squash.address_space)
            & (events["pc"] - np.uint64(squash.pc - offset) < memory.PAGE)
        ]
        return int(beside[0]) // memory.PAGE * memory.PAGE + offset if len(beside) else 0

    def _describe(self, squash: Event, physical: int) -> tuple[str, bool]:
        page = self._simulation.code_page(physical) if physical else b""
        offset = squash.pc % memory.PAGE
        name = self._simulation.symbols.name(squash.pc, page).partition(" (")[0]
        place = f"{name} ({squash.pc:#x})" if name else f"{squash.pc:#x}"
        garbage = bool(page) and is_inside_an_instruction(page, offset)
        if squash.words == "limit":
            return f"a limit of the engine, at {place}", garbage
        code = page[offset : offset + LONGEST_INSTRUCTION]
        what = f"`{disassemble(code, squash.pc)}`" if code else "an instruction"
        return f"{what}, which the engine lacks, at {place}", garbage


def _misdirects(event: Event) -> bool:
    has_target = event.branch_kind in INDIRECT
    return event.kind == Kind.PREDICTION and has_target and event.address != event.physical


def is_inside_an_instruction(code: bytes, offset: int) -> bool:
    """Some instruction starts within any 15 bytes of code, so this decodes on from each of 15.

    It needs no symbols, which a cluster's workers lack, as does code that a program generates.
    """
    import capstone

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.skipdata = True
    first = max(0, offset - RUN_UP)
    return not any(
        address == offset
        for start in range(first, first + LONGEST_INSTRUCTION)
        for address, *_ in decoder.disasm_lite(code[start : offset + LONGEST_INSTRUCTION], start)
    )
