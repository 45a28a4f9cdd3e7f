"""Measures the simulator's speed on four real programs. docs/performance.md has the method.

Run it with .venv/bin/python, after scripts/setup --test, on an otherwise idle machine.
"""

import functools
import itertools
import math
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import engine_cost
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from wrongpath.cli.run import host_job
from wrongpath.experiments.results import Cell, read_results
from wrongpath.files import ROOT
from wrongpath.guest.image import Job
from wrongpath.machine.modes import parse_mode
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.state import Status
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.sampler import sample
from wrongpath.validation.suite import BUSYBOX, make_suite
from wrongpath.workers import Failure, available_cpus, run_all

WRONGPATH = Path(sys.executable).with_name("wrongpath")
# Recorded, not run: gem5 v24.0.0.1's O3 core sized like Skylake, on an AMD EPYC (Zen 3).
GEM5_O3_SLOWDOWN = {"gzip": 24_500, "sort": 28_300, "awk": 48_800, "cc1": 29_100}
# It sees each indirect branch twice, and each change of address space.
POLICY = "target-encryption"
SAMPLED_INSTRUCTIONS = 20 * 10**9


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float
    output: bytes


def best_of(repeats: int, command: list[str]) -> Timing:
    timings = []
    for _ in range(repeats):
        with tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                sys.exit(f"{' '.join(command)} exited with {process.returncode}")
            output.seek(0)
            timings.append(Timing(seconds, usage.ru_maxrss / 1024, output.read()))
    return min(timings, key=lambda timing: timing.seconds)


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.inputs, self.output = folder / "inputs", folder / "m5out"
        self.repeats = repeats
        self.inputs.mkdir()
        self.suite = make_suite(self.inputs)
        for path in self.inputs.iterdir():  # the guest's clock starts after its newest file
            os.utime(path, (0, 0))

    def start_up(self, *options: str) -> float:
        """The seconds of an empty run."""
        return self.simulate("fast", [BUSYBOX, "true"], *options, repeats=3)[0].seconds

    def emulate(self, command: list[str]) -> Timing:
        return best_of(3, ["qemu-x86_64", "-cpu", "Nehalem", *command])

    def simulate(
        self, timing: str, command: list[str], *options: str, repeats: int = 0
    ) -> tuple[Timing, Cell]:
        run = [str(WRONGPATH), "run", "--timing", timing, "--copy", str(self.inputs), *options]
        took = best_of(repeats or self.repeats, [*run, "-d", str(self.output), "--", *command])
        return took, read_results(self.output).cells[0]

    def yardsticks(self, command: list[str]) -> tuple[float, float]:
        """The seconds that a program takes just now, natively and under QEMU."""
        emulated = self.emulate(command).seconds - self.emulate([BUSYBOX, "true"]).seconds
        return best_of(5, command).seconds, emulated

    def warm(self, command: list[str]) -> float:
        """The seconds that a program takes under warming, which no command offers by itself."""
        job = host_job(command, [self.inputs], [], [])
        simulation = booted(Setup(load_profile("skylake"), job, detailed=False), self.output)
        simulation.run_to(0)
        simulation.machine.start_warming()
        return simulation.run().region.host_seconds

    def measure(self, name: str) -> dict[str, float]:
        """The host's speed drifts, so each run is compared with yardsticks on both sides of it."""
        command = self.suite[name]
        start_up = self.start_up("--copy", command[0])
        marks = [self.yardsticks(command)]
        fast, _ = self.simulate("fast", command, repeats=3)
        marks.append(self.yardsticks(command))
        detailed, cell = self.simulate("detailed", command)
        marks.append(self.yardsticks(command))
        ((_, warming),) = run_all([(name, lambda: self.warm(command))], 1)
        marks.append(self.yardsticks(command))
        if isinstance(warming, Failure):
            sys.exit(f"{name} failed under warming: {warming.message}")
        if not best_of(1, command).output == fast.output == detailed.output:
            sys.exit(f"{name} gave another output in the simulator")
        natives, emulated = zip(*marks, strict=True)
        by_fast, by_detailed, by_warming = map(statistics.fmean, itertools.pairwise(natives))
        qemu_seconds = statistics.fmean(emulated[:2])
        fast_seconds, seconds = fast.seconds - start_up, detailed.seconds - start_up
        return {
            "M insts": cell.instructions / 1e6,
            "QEMU slowdown": qemu_seconds / by_fast,
            "fast slowdown": fast_seconds / by_fast,
            "fast / QEMU": fast_seconds / qemu_seconds,
            "fast MIPS": cell.instructions / 1e6 / fast_seconds,
            "warming speed-up": (cell.host_seconds / by_detailed) / (warming / by_warming),
            "detailed slowdown": seconds / by_detailed,
            "times gem5": GEM5_O3_SLOWDOWN[name] * by_detailed / seconds,
            "committed MIPS": cell.instructions / 1e6 / seconds,
            "wrong-path MIPS": cell.wrong_path_instructions / 1e6 / seconds,
            "peak MiB": detailed.peak_mib,
        }

    def policies(self, name: str) -> dict[str, float]:
        """The timed part of a run under each form of one policy, over that under none."""
        seconds = {
            policy: self.simulate("detailed", self.suite[name], "--policy", policy)[1].host_seconds
            for policy in ("builtin", POLICY, f"{POLICY}.cc")
        }
        return {
            "built-in seconds": seconds["builtin"],
            "Python, %": 100 * seconds[POLICY] / seconds["builtin"],
            "C++, %": 100 * seconds[f"{POLICY}.cc"] / seconds["builtin"],
        }

    def in_turns(self, names: list[str], rounds: int) -> Job:
        """A shell runs these programs one after the other, so many times over."""
        each = "; ".join(f"{shlex.join(self.suite[name])} >/dev/null" for name in names)
        script = f"set -e; for round in $(seq {rounds}); do {each}; done"
        programs = {Path(self.suite[name][0]) for name in names}
        return host_job([BUSYBOX, "sh", "-c", script], [self.inputs, *sorted(programs)], [], [])

    def gem5_seconds(self, names: list[str]) -> float:
        """For one round in one mode, going by the native times just now."""
        return sum(GEM5_O3_SLOWDOWN[name] * best_of(5, self.suite[name]).seconds for name in names)

    def long_run(self, names: list[str], rounds: int = 0) -> tuple[Setup, int]:
        """With its number of rounds, which by default is enough for SAMPLED_INSTRUCTIONS."""
        one = Setup(load_profile("skylake"), self.in_turns(names, 1), detailed=False)
        each = booted(one, self.output).run().region.instructions
        rounds = rounds or math.ceil(SAMPLED_INSTRUCTIONS / each)
        return replace(one, job=self.in_turns(names, rounds)), rounds

    def in_full(self, names: list[str], modes: list[int], rounds: int) -> None:
        """The figures that sampling estimates. A round takes minutes in each mode."""
        setup, rounds = self.long_run(names, rounds)

        def cycles_in(mode: int) -> int:
            outcome = booted(replace(setup, mode=mode, detailed=True), self.output).run()
            if outcome.status != Status.OK or outcome.exit_status:
                raise RuntimeError(outcome.message)
            return outcome.region.cycles

        runs = [(mode, functools.partial(cycles_in, mode)) for mode in modes]
        cycles = {}
        for mode, found in run_all(runs, available_cpus()):
            if isinstance(found, Failure):
                sys.exit(f"mode {mode} failed: {found.message}")
            cycles[mode] = found
            print(f"Mode {mode}: {found / rounds / 1e6:,.1f} M cycles a round", flush=True)
        for mode in modes[1:]:
            print(f"Mode {mode}: a loss of {cycles[mode] / cycles[0] - 1:.2%}")

    def sample(self, names: list[str], modes: list[int]) -> dict[str, float]:
        """A long run, from boot to estimates. gem5 would have to make it once for each mode."""
        setup, rounds = self.long_run(names)
        yardstick = self.gem5_seconds(names)
        began, used = time.perf_counter(), cpu_seconds()
        results = sample(setup, modes, Sampling(), self.output, available_cpus())
        seconds, used = time.perf_counter() - began, cpu_seconds() - used
        gem5 = statistics.fmean([yardstick, self.gem5_seconds(names)]) * rounds * len(modes)
        base = results[0]
        for mode, result in results.items():
            if not result.samples or result.outcome.exit_status:
                sys.exit(f"mode {mode} failed under sampling: {result.outcome.message}")
            cycles, error = result.outcome.region.cycles, result.error or math.nan
            loss, margin = cycles / base.outcome.region.cycles - 1, result.ratio_error(base) or 0
            print(
                f"Mode {mode}: {cycles / rounds / 1e6:,.0f} M cycles a round ±{error:.1%}, "
                f"and a loss of {loss:.2%} ±{100 * margin:.2f}"
            )
        return {
            "M insts": base.outcome.region.instructions / 1e6,
            "samples": base.samples,
            "host seconds": seconds,
            "CPU seconds": used,
            "MIPS, all modes": len(modes) * base.outcome.region.instructions / 1e6 / seconds,
            "times gem5": gem5 / seconds,
            "by CPU time": gem5 / used,
        }

    def scale(self, times: int, cpus: int) -> dict[str, float]:
        """Each CPU compresses a stream `times` times over."""
        one = f"for n in $(seq {times}); do seq 15000 | gzip -1 | md5sum; done"
        script = f"for cpu in $(seq {cpus}); do {one} & done; wait"
        took, cell = self.simulate("detailed", [BUSYBOX, "sh", "-c", script], f"--cores={cpus}")
        return {
            "M insts": cell.instructions / 1e6,
            "host seconds": cell.host_seconds,
            "committed MIPS": cell.instructions / 1e6 / cell.host_seconds,
            "peak MiB": took.peak_mib,
        }


def cpu_seconds() -> float:
    """Of this process, and of its descendants that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def seconds_to_compile() -> float:
    """A comment that is new keeps the plug-in out of the cache."""
    source = find_policy(f"{POLICY}.cc")
    assert source
    began = time.perf_counter()
    replace(source, text=f"{source.text}// {time.time_ns()}\n").load()
    return time.perf_counter() - began


def show(rows: dict[str, dict[str, float]]) -> None:
    headings = (heading.replace(" ", "\n", 1) for heading in next(iter(rows.values())))
    table = Table("", *headings, box=box.SIMPLE_HEAD)
    for name, row in rows.items():
        table.add_row(name, *(f"{value:,.{_decimals(value)}f}" for value in row.values()))
    Console(width=160).print(table)


def _decimals(value: float) -> int:
    return 0 if value >= 100 else 1 if value >= 10 else 2


def summary(
    rows: Iterable[dict[str, float]], combine: Callable[[list[float]], float]
) -> dict[str, float]:
    rows = list(rows)
    return {heading: combine([row[heading] for row in rows]) for heading in rows[0]}


def show_speed(bench: Bench, names: list[str], runs: int) -> None:
    means = []
    for _ in range(runs):
        rows = {name: bench.measure(name) for name in names}
        means.append(summary(rows.values(), statistics.geometric_mean))
        show(rows | {"geometric mean": means[-1]})
    if runs > 1:
        print(f"The geometric means of the {runs} runs:")
        show(
            {
                "least": summary(means, min),
                "median": summary(means, statistics.median),
                "most": summary(means, max),
            }
        )


def show_cost(bench: Bench, names: list[str], record: bool, against: Path | None) -> None:
    suite = {name: bench.suite[name] for name in names}
    # A later engine opens an earlier one's checkpoints, and not the other way round.
    engine_cost.make_checkpoints(suite, bench.inputs, bench.output, against or ROOT)
    costs = engine_cost.measure(names, bench.output, ROOT)
    print("Host instructions for each simulated one:")
    show(costs)
    if record:
        engine_cost.record(costs)
        return
    earlier = engine_cost.recorded()
    if against:
        earlier = engine_cost.measure(names, bench.output, against)
        print(f"The same for {against}:")
        show(earlier)
    if rises := engine_cost.rises(costs, earlier):
        sys.exit("\n".join(rises))
    print(f"None has risen by more than {engine_cost.MOST_RISE:.0%}.")


def main(
    programs: Annotated[str, typer.Option(help="A part of the suite.")] = "gzip,sort,awk,cc1",
    repeats: Annotated[int, typer.Option(help="Detailed runs of each; the best counts.")] = 1,
    scaling: Annotated[bool, typer.Option(help="Vary the length and the CPUs instead.")] = False,
    policies: Annotated[bool, typer.Option(help="Time a user's policy instead.")] = False,
    sampling: Annotated[bool, typer.Option(help="Time a long sampled run instead.")] = False,
    full: Annotated[int, typer.Option(help="Time so many of --sampling's rounds in full.")] = 0,
    modes: Annotated[str, typer.Option(help="For --sampling and --full, beside mode 0.")] = "0",
    runs: Annotated[int, typer.Option(min=1, help="Repeat it all, and give the spread.")] = 1,
    cost: Annotated[
        bool, typer.Option(help="Count host instructions instead, and fail if they have risen.")
    ] = False,
    record: Annotated[bool, typer.Option(help="As --cost, but record the counts.")] = False,
    against: Annotated[
        Path | None, typer.Option(help="As --cost, but compare with this earlier, built checkout.")
    ] = None,
) -> None:
    """Time the speed suite natively, under QEMU and in both timing modes."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), repeats)
        names = programs.split(",")
        if not set(names) <= bench.suite.keys():
            sys.exit(f"--programs takes some of {','.join(bench.suite)}")
        if cost or record or against:
            show_cost(bench, names, record, None if record else against)
            return
        print(f"An empty run, from start-up through boot to exit: {bench.start_up():.2f} s")
        if policies:
            print(f"Compiling a policy in C++: {seconds_to_compile():.1f} s")
            show({name: bench.policies(name) for name in names})
            return
        wanted = sorted({0, *map(parse_mode, modes.split(","))})
        if full:
            bench.in_full(names, wanted, full)
            return
        if sampling:
            show({f"run {run + 1}": bench.sample(names, wanted) for run in range(runs)})
            return
        if scaling:
            sizes = [(1, 1), (10, 1), (1, 2), (1, 4), (1, 8)]
            show({f"{times}x on {cpus} CPUs": bench.scale(times, cpus) for times, cpus in sizes})
            return
        show_speed(bench, names, runs)


if __name__ == "__main__":
    typer.run(main)
