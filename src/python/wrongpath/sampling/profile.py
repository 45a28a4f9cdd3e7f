"""The first pass: runs a program fast, and describes each interval of its measured region."""

import gzip
import math
from dataclasses import dataclass, field
from typing import TextIO

import numpy as np

from wrongpath.errors import RequestError
from wrongpath.machine.meter import Reading
from wrongpath.machine.simulation import Outcome, Simulation
from wrongpath.sampling.clustering import Floats, Projector
from wrongpath.sampling.simpoint_files import Vector

VECTORS = "simpoint.bb.gz"
# Block 1 stands for a kernel entry. The modes act there, so it weighs as much as a long routine.
ENTRY_BLOCK, ENTRY_INSTRUCTIONS = 1, 1000
# Counting blocks is several times slower than fast timing. So after this many user instructions,
# they are counted only in a few glimpses of each interval, which make up this share of it.
COUNTED_IN_FULL = 500_000_000
GLIMPSES, GLIMPSED_SHARE = 20, 0.04


def covariates(region: Reading) -> list[int]:
    """What the first pass knows of every interval, and what much of a mode's cost follows."""
    return [region.total("kernelEntries"), region.instructions - region.total("numUserInsts")]


@dataclass
class Intervals:
    """Positions count the machine's user instructions, which no mode changes."""

    start: int
    lengths: list[int] = field(default_factory=list)
    covariates: list[list[int]] = field(default_factory=list)
    projected: list[Floats] = field(default_factory=list)


class _Recorder:
    def __init__(self, simulation: Simulation, file: TextIO) -> None:
        self._simulation, self._file = simulation, file
        self._project = Projector()
        self._numbers: dict[int, int] = {}
        self._last = simulation.meter.read()
        self.intervals = Intervals(simulation.machine.user_instructions)
        self.position = self.intervals.start
        simulation.machine.collect_blocks()

    def advance(self, length: int) -> None:
        """Runs on, at most to the end of the interval."""
        machine = self._simulation.machine
        done = machine.user_instructions - self.position
        listens, ahead = True, length - done
        if self._glimpsing:
            period = length // GLIMPSES or 1
            glimpse, phase = math.ceil(period * GLIMPSED_SHARE), done % period
            listens = phase < glimpse
            ahead = min(ahead, (glimpse if listens else period) - phase)
        machine.listen("blocks" if listens else None)
        self._simulation.advance(most_user=ahead)

    @property
    def _glimpsing(self) -> bool:
        return self.position - self.intervals.start >= COUNTED_IN_FULL

    def close_interval(self) -> None:
        machine, numbers = self._simulation.machine, self._numbers
        now = self._simulation.meter.read()
        known = covariates(now.plus(self._last, -1))
        if (length := machine.user_instructions - self.position) == 0:
            return
        blocks = machine.collect_blocks()
        scale = (length + known[1]) / sum(count for _, count in blocks) if self._glimpsing else 1
        pairs = [
            (numbers.setdefault(address, len(numbers) + ENTRY_BLOCK + 1), round(count * scale))
            for address, count in blocks
        ]
        if known[0]:
            pairs.append((ENTRY_BLOCK, known[0] * ENTRY_INSTRUCTIONS))
        vector = Vector(*np.array(sorted(pairs), dtype=np.int64).T)
        self._file.write(vector.line())
        self.intervals.lengths.append(length)
        self.intervals.covariates.append(known)
        self.intervals.projected.append(self._project(vector))
        self._last, self.position = now, machine.user_instructions


def profile(simulation: Simulation, length: int) -> tuple[Intervals, Outcome]:
    """Runs to the end, and writes the vectors into the simulation's folder."""
    machine, marks = simulation.machine, simulation.meter.marks
    simulation.run_to(0)
    # The region is the whole program, unless the program turns out to mark one of its own.
    for marked in (False, True):
        with gzip.open(simulation.folder / VECTORS, "wt", compresslevel=1) as file:
            recorder = _Recorder(simulation, file)
            while not (simulation.finished or simulation.state.ended):
                if (marks.work_began is not None) != marked:
                    break
                recorder.advance(length)
                if machine.user_instructions == recorder.position + length:
                    recorder.close_interval()
            recorder.close_interval()
        if marks.work_began is None:
            break
    machine.listen(None)
    while not simulation.finished:
        simulation.advance()
        if marks.work_began is not None:
            raise RequestError("sampling needs one measured region, and this program marks several")
    return recorder.intervals, simulation.conclude()
