"""Runs a victim with two secrets, and finds where its traces in caches and TLBs first differ."""

import itertools
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from wrongpath.errors import RequestError
from wrongpath.explaining.narration import Narrator
from wrongpath.explaining.story import Step
from wrongpath.machine.events import (
    BATCH,
    LINE_BITS,
    NEVER,
    RECORD,
    Event,
    Events,
    Flag,
    Kind,
    batches,
    committed,
    has,
    joined,
    name_of,
)
from wrongpath.machine.memory import PAGE
from wrongpath.machine.simulation import Simulation
from wrongpath.recording.episodes import Episode
from wrongpath.recording.places import Place
from wrongpath.recording.subject import Subject


class Difference(BaseModel):
    """`committed` means that the program itself shows its secret, and hides whatever follows."""

    path: Literal["wrong", "committed", "none"]
    summary: str
    instructions: int  # committed before it
    cycle: int | None = None
    pc: int | None = None
    symbol: str = ""
    assembly: str = ""
    addresses: list[int] = []  # with each secret
    state: list[str] = []  # which of "cache" and "TLB" differ
    steps: list[Step] = []  # how the wrong path came about


def first_difference(subject: Subject, secret_symbol: str | None = None) -> Difference:
    """Every bit of the second secret is the opposite of the first's.

    The secret is the guest's /wrongpath/secret. A program that has its own gives it to wp_watch()
    once it is in place, or has it named by `secret_symbol`; the second run then has that inverted.
    """
    first = subject.planted()
    second = replace(first, secret=bytes(byte ^ 0xFF for byte in first.secret))
    with TemporaryDirectory() as scratch:
        runs = [subject.boot(each, Path(scratch, str(n))) for n, each in enumerate((first, second))]
        if secret_symbol:
            position, secret = _first_read(subject, secret_symbol, Path(scratch))
            for run in runs:
                run.run_to(position)
            _make_differ(runs, secret)
        before, watched = np.zeros(0, RECORD), None
        for one, other in itertools.zip_longest(*map(batches, runs), fillvalue=before):
            if found := _compare(runs[0], before, one, other):
                return found
            if runs[0].state.watched not in (None, watched):
                watched = runs[0].state.watched
                assert watched
                _make_differ(runs, watched)
            before = one
        subject.check_ending(runs[0])
    summary = "Every access to a cache or TLB is the same with both secrets."
    if not (watched or secret_symbol):
        summary += " That holds only if the secret is /wrongpath/secret: no other was named."
    return Difference(path="none", summary=summary, instructions=runs[0].state.executed)


def _make_differ(runs: list[Simulation], secret: tuple[int, int]) -> None:
    one, other = (run.machine.read(*secret) for run in runs)
    if one == other:
        runs[1].machine.write(secret[0], bytes(byte ^ 0xFF for byte in one))


def _first_read(subject: Subject, symbol: str, folder: Path) -> tuple[int, tuple[int, int]]:
    """The instructions before a variable is first read, and its physical range in that page.

    One run finds the batch, and a second goes through that an instruction at a time.
    """
    position, place = 0, None
    for size in (BATCH, 1):
        run = subject.boot(subject.planted(), folder / "scout")
        place = place or Place(run, symbol)
        run.run_to(position)
        for events in batches(run, size):
            if len(reads := events[place.read(events) & (events["physical"] != 0)]):
                break
            position = run.state.executed
        else:
            raise RequestError(f"nothing ever reads {symbol}, not even on a wrong path")
    assert place
    read = Event(reads[0])
    start, end = place.around(read)
    start, end = max(start, read.address & -PAGE), min(end, (read.address & -PAGE) + PAGE)
    return position, (read.physical - (read.address - start), end - start)


def _accesses(events: Events) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    """For each line that is fetched, loaded or stored in turn: its event, and its address."""
    positions = np.flatnonzero(np.isin(events["kind"], (Kind.INSTRUCTION, Kind.FETCH)))
    events = events[positions]
    addresses = np.stack([events["pc"], events["address"], events["other"]], axis=1)
    lines = addresses[:, 0] >> np.uint64(LINE_BITS)
    # A policy may hold an access back, or let it read the L1D without a trace.
    traceless = has(events, Flag.QUIET) & (events["depth"] > 0)
    reaches = (events["issue"] < NEVER) & ~traceless
    happens = [
        lines != np.concatenate([~lines[:1], lines[:-1]]),
        has(events, Flag.LOADS | Flag.FLUSHES) & reaches,
        # On a wrong path a store reaches the TLB, and on some cores the cache.
        has(events, Flag.STORES) & (reaches | has(events, Flag.FILLED)),
    ]
    chosen = np.stack(happens, axis=1)
    return positions[np.nonzero(chosen)[0]], addresses[chosen]


def _compare(run: Simulation, before: Events, one: Events, other: Events) -> Difference | None:
    (at, ours), (other_at, theirs) = _accesses(one), _accesses(other)
    common = min(len(ours), len(theirs))
    differs = (ours[:common] ^ theirs[:common]) >> np.uint64(LINE_BITS) != 0
    if not differs.any() and len(ours) == len(theirs):
        return None
    if not common:
        return Difference(
            path="committed",
            summary="One run ends before the other.",
            instructions=run.state.executed,
        )
    first = int(np.argmax(differs)) if differs.any() else common - 1
    position = int(at[first])
    if not one[position]["depth"] and other[other_at[first]]["depth"]:
        position = int(other_at[first])
        one = other  # only its wrong path goes on
    event = Event(one[position])
    addresses = [int(ours[first]), int(theirs[first])]
    found = Difference(
        path="wrong" if event.depth else "committed",
        summary="",
        instructions=run.state.executed - int(committed(one[position:]).sum()),
        cycle=event.fetch,
        pc=event.pc,
        symbol=name_of(run, event),
        assembly=event.assembly if event.kind == Kind.INSTRUCTION else "",
        addresses=addresses,
        state=["cache", "TLB"][: 1 + (addresses[0] // PAGE != addresses[1] // PAGE)],
    )
    what = (
        "fetch is at"
        if addresses[0] == event.pc or not found.assembly
        else f"`{found.assembly}` touches"
    )
    found.summary = (
        f"The {' and the '.join(found.state)} first differ{'s' * (len(found.state) == 1)} on "
        f"{'a wrong' if event.depth else 'the committed'} path, at "
        f"{found.symbol or hex(event.pc)}: "
        f"{what} {addresses[0]:#x} with one secret and {addresses[1]:#x} with the other."
    )
    if event.depth:
        events = joined(before, one)
        start = int(np.flatnonzero(events["depth"][: len(before) + position] == 0)[-1])
        episode = Episode(run, events, has(events, Flag.WATCHED), start, len(before) + position)
        narrator = Narrator(episode)
        steps = (narrator.training(), narrator.opening(), narrator.wrong_path())
        found.steps = [step for step in steps if step]
    else:
        found.summary += (
            " The program shows its secret without speculation, and that hides the rest."
        )
    return found
