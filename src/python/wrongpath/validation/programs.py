"""Times the real libraries of guest/programs, in slices, on the host and in the guest.

A busy neighbour only ever adds time, and no whole run escapes it, but a slice of 50 µs often does.
So a program's time is the sum of each slice's least time over many rounds. The programs take turns
within a round, and push each other out of the predictors.
"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from wrongpath.errors import WrongpathError
from wrongpath.experiments import trials
from wrongpath.experiments.runner import Progress
from wrongpath.guest.cache import run_tool
from wrongpath.guest.image import TOOLS, Job
from wrongpath.machine.meter import Reading
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile
from wrongpath.validation import libraries

# The guest's first round warms the caches, and a third changes nothing.
GUEST_ROUNDS = 2
# A repeat is several processes, since each has its own luck with the addresses that it gets.
HOST_REPEATS, HOST_PROCESSES, HOST_ROUNDS = 5, 8, 16
# A neighbour on the core's other thread can stay for minutes, and adds up to half, unevenly. So a
# repeat goes on until its quickest processes agree, or until it has run this many times as many.
AGREEMENT, PATIENCE = 1.03, 10

# The C library picks its routines, and the sizes at which they change method, by CPUID. These
# settings leave it the same choice on every x86-64-v2 CPU.
_HIDDEN = (
    *("AVX", "AVX2", "AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ", "FMA", "FMA4", "RTM"),
    *("BMI1", "BMI2", "LZCNT", "MOVBE", "ERMS", "AVX_Fast_Unaligned_Load", "Slow_BSF"),
    *("Slow_SSE4_2", "Prefer_ERMS", "Prefer_FSRM"),
)
_PREFERRED = ("Fast_Unaligned_Load", "Fast_Unaligned_Copy")
_TUNABLES = {
    "hwcaps": ",".join([*(f"-{name}" for name in _HIDDEN), *_PREFERRED]),
    "x86_data_cache_size": 2**15,
    "x86_shared_cache_size": 2**25,
    "x86_non_temporal_threshold": 2**24,
}
GLIBC_TUNABLES = ":".join(f"glibc.cpu.{key}={value}" for key, value in _TUNABLES.items())


class Timing(BaseModel):
    """One turn of one program."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cycles: int = Field(gt=0)
    slices: int = Field(gt=0)
    checksum: str  # of what it computed
    # From the quickest to the slowest of the host's repeats, in percent of their median.
    spread_percent: float = Field(default=0, ge=0, allow_inf_nan=False)


@dataclass
class Run:
    routines: str  # a checksum of the C library's choices
    timings: dict[str, Timing]
    counters: dict[str, Reading] = field(default_factory=dict)  # of the guest's last round


def on_host(
    names: Sequence[str] = (),
    repeats: int = HOST_REPEATS,
    processes: int = HOST_PROCESSES,
    progress: Progress = lambda done, total: None,
) -> Run:
    """No names means all programs. The repeats take turns, but share no measurement."""
    command = [str(libraries.executable()), "host", str(HOST_ROUNDS), *names]
    quickest: list[list[str]] = [[] for _ in range(repeats)]
    for _ in range(PATIENCE * processes):
        progress(sum(map(_agreeing, quickest)), repeats * processes)
        if not (unsettled := [outputs for outputs in quickest if _agreeing(outputs) < processes]):
            break
        for outputs in unsettled:
            outputs.append(run_tool(command, env={"GLIBC_TUNABLES": GLIBC_TUNABLES}))
            outputs[:] = sorted(outputs, key=_total_cycles)[:processes]
    runs = [from_outputs(outputs) for outputs in quickest]
    timings = {name: combined([run.timings[name] for run in runs]) for name in runs[0].timings}
    return Run(runs[0].routines, timings)


def combined(repeats: Sequence[Timing]) -> Timing:
    _require_same_work(each.checksum for each in repeats)
    cycles = [each.cycles for each in repeats]
    median = statistics.median_low(cycles)
    spread = round(100 * (max(cycles) - min(cycles)) / median, 1)
    return repeats[0].model_copy(update={"cycles": median, "spread_percent": spread})


def in_guest(
    profile: Profile, folder: Path, names: Sequence[str] = (), rounds: int = GUEST_ROUNDS
) -> Run:
    job = Job(
        f"{TOOLS}/programs",
        ("programs", "guest", str(rounds), *names),
        tools=(("programs", libraries.executable()),),
        environment=(f"GLIBC_TUNABLES={GLIBC_TUNABLES}",),
    )
    streams, output = trials.captured()
    simulation = booted(Setup(profile, job), folder, streams)
    totals = [Reading()]  # each turn of the last round is a work region
    while not simulation.finished:
        simulation.advance()
        if (work := simulation.meter.marks.work) and work is not totals[-1]:
            totals.append(work)
    outcome = trials.checked(simulation.conclude(), output.getvalue(), folder)
    if outcome.status != Status.OK:
        raise WrongpathError(f"the programs failed on {profile.name}: {outcome.message}")
    run = from_outputs([output.getvalue().decode()])
    for name, before, after in zip(run.timings, totals, totals[1:], strict=False):
        run.counters[name] = after.plus(before, -1)
    return run


def from_outputs(outputs: Sequence[str]) -> Run:
    """From the least times that several processes printed. The yardstick is treated as a slice is.

    Each slice counts with its lower quartile, which leaves out the rare process that runs a program
    a tenth faster than the others do.
    """
    headers, *programs = zip(*(output.splitlines() for output in outputs), strict=True)
    routines, yardstick_cycles = headers[0].split()
    least = {}
    for lines in programs:
        names, checksums, *columns = zip(*map(str.split, lines), strict=False)
        _require_same_work(checksums)
        least[names[0], checksums[0]] = [sorted(map(int, c))[len(c) // 4] for c in columns]
    cycles_per_tick = int(yardstick_cycles) / statistics.mean(ticks[0] for ticks in least.values())
    timings = {
        name: Timing(
            cycles=round(sum(slices) * cycles_per_tick), slices=len(slices), checksum=checksum
        )
        for (name, checksum), (_, *slices) in least.items()
    }
    return Run(routines, timings)


def _total_cycles(output: str) -> int:
    return sum(timing.cycles for timing in from_outputs([output]).timings.values())


def _agreeing(outputs: Sequence[str]) -> int:
    totals = list(map(_total_cycles, outputs))
    return sum(total <= AGREEMENT * min(totals) for total in totals)


def _require_same_work(checksums: Iterable[str]) -> None:
    if len(set(checksums)) > 1:
        raise WrongpathError("a program computed something else when it was run again")
