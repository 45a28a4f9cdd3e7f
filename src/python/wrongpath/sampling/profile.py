"""The first pass: runs a program fast, and describes each interval of its measured region."""

import gzip
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

import numpy as np

from wrongpath.errors import RequestError
from wrongpath.machine.meter import Marks, Reading
from wrongpath.machine.simulation import Outcome, Simulation
from wrongpath.machine.statistics import ending_in
from wrongpath.sampling.clustering import Floats, Projector
from wrongpath.sampling.simpoint_files import Vector

VECTORS = "simpoint.bb.gz"
# Block 1 stands for a kernel entry. The modes act there, so it weighs as much as a long routine.
ENTRY_BLOCK, ENTRY_INSTRUCTIONS = 1, 1000
# Counting every block is slow, so after this many instructions the engine takes only glimpses.
COUNTED_IN_FULL = 20_000_000
# A shorter interval would get too few of them.
SHORTEST_GLIMPSED = 400_000
# Vectors are written this many at a time, while the code for that is in the host's caches.
BATCH = 128


class Activity(NamedTuple):
    """What the first pass knows of every interval, and what much of its cost follows."""

    user_instructions: int
    kernel_instructions: int
    kernel_entries: int
    idle_cycles: int
    indirect_branches: int


@dataclass
class Intervals:
    """Positions count the machine's user instructions, which no mode changes."""

    start: int
    lengths: list[int] = field(default_factory=list)
    covariates: list[list[int]] = field(default_factory=list)
    projected: list[Floats] = field(default_factory=list)
    length: int = 0  # of all but the last
    activity: list[Activity] = field(default_factory=list)
    user_instructions: int = 0
    instructions: int = 0

    def __len__(self) -> int:
        return len(self.activity)

    def position(self, interval: int) -> int:
        return self.start + interval * self.length

    @property
    def user_share(self) -> float:
        return self.user_instructions / self.instructions

    def sizes(self) -> Floats:
        """A rough guess at each interval's cycles."""
        user, kernel, entries, idle, _ = np.array(self.activity, dtype=np.float64).T
        return np.asarray(user + kernel + ENTRY_INSTRUCTIONS * entries + idle)


class _Recorder:
    def __init__(self, simulation: Simulation, length: int, file: TextIO) -> None:
        self._machine, self._file = simulation.machine, file
        self._project = Projector()
        self._pending: list[tuple[bytes, float, Activity]] = []
        names = self._machine.counters()
        self._names = [ending_in(each, names)[0] for each in ("kernelEntries", "quiesceCycles")]
        self._last = self._read()
        self.intervals = Intervals(self._machine.user_instructions, length=length)
        self._machine.collect_blocks()
        self._listen()

    @property
    def left(self) -> int:
        """User instructions, until the interval is full."""
        return self.intervals.position(len(self.intervals) + 1) - self._machine.user_instructions

    def _read(self) -> list[int]:
        machine, counters = self._machine, self._machine.counters()
        user = machine.user_instructions
        return [user, machine.instructions - user, *(counters[name] for name in self._names)]

    def _listen(self) -> None:
        done, length = self.intervals.instructions, self.intervals.length
        glimpses = done >= COUNTED_IN_FULL and length >= SHORTEST_GLIMPSED
        self._machine.listen("glimpses" if glimpses else "blocks")

    def close_interval(self) -> None:
        now = self._read()
        user, kernel, entries, idle = (a - b for a, b in zip(now, self._last, strict=True))
        if user == 0:
            return
        pairs, counted, indirect = self._machine.collect_blocks()
        scale = (user + kernel) / max(1, counted)
        intervals = self.intervals
        intervals.activity.append(Activity(user, kernel, entries, idle, round(indirect * scale)))
        intervals.lengths.append(user)
        intervals.covariates.append([entries, kernel])
        intervals.user_instructions += user
        intervals.instructions += user + kernel
        self._pending.append((pairs, scale, intervals.activity[-1]))
        self._last = now
        self._listen()
        if len(self._pending) == BATCH:
            self.write_vectors()

    def write_vectors(self) -> None:
        for pairs, scale, activity in self._pending:
            blocks, counts = np.frombuffer(pairs, dtype=np.int64).reshape(-1, 2).T
            blocks, counts = blocks + ENTRY_BLOCK + 1, np.rint(counts * scale).astype(np.int64)
            # The last interval may end before its first glimpse, and a vector cannot be empty.
            if activity.kernel_entries or not pairs:
                entries = max(1, activity.kernel_entries * ENTRY_INSTRUCTIONS)
                blocks, counts = np.append(ENTRY_BLOCK, blocks), np.append(entries, counts)
            vector = Vector(blocks, counts)
            self._file.write(vector.line())
            self.intervals.projected.append(self._project(vector))
        self._pending.clear()


def region_is_over(simulation: Simulation) -> bool:
    return simulation.program_is_over or bool(simulation.meter.marks.work)


def _beginning(marks: Marks) -> Reading | None:
    return marks.work_began or marks.reset


def covariates(region: Reading) -> list[int]:
    """A region's kernel entries and kernel instructions, as `Intervals` has them for each."""
    return [region.total("kernelEntries"), region.instructions - region.total("numUserInsts")]


def profile(simulation: Simulation, length: int) -> tuple[Intervals, Outcome]:
    """Runs to the end, and writes the vectors into the simulation's folder."""
    last = deque(profiling(simulation, length), maxlen=1)
    return last[0] if last else Intervals(0, length=length), simulation.conclude()


def profiling(simulation: Simulation, length: int) -> Iterator[Intervals]:
    """As profile(), but it pauses, and leaves the simulation to be concluded.

    It yields all so far at the start of the region and after each interval. The region is
    the whole program until that marks one or resets the statistics, which starts new `Intervals`.
    """
    marks = simulation.meter.marks
    simulation.run_to(0)
    while not region_is_over(simulation):
        began = _beginning(marks)
        with gzip.open(simulation.folder / VECTORS, "wt", compresslevel=1) as file:
            recorder = _Recorder(simulation, length, file)
            yield recorder.intervals
            while _beginning(marks) is began and not region_is_over(simulation):
                simulation.machine.begin_epoch()
                simulation.advance(most_user=recorder.left)
                if recorder.left == 0:
                    recorder.close_interval()
                    yield recorder.intervals
            recorder.close_interval()
            recorder.write_vectors()
    simulation.machine.listen(None)
    while not simulation.finished:
        simulation.advance()
        if marks.work_began is not None:
            raise RequestError("sampling needs one measured region, and this program marks several")
