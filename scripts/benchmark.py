"""Measures the simulator's speed on four real programs. docs/performance.md has the method.

Run it with .venv/bin/python, after scripts/setup --test, on an otherwise idle machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from wrongpath.experiments.results import Cell, read_results
from wrongpath.policies import find_policy
from wrongpath.validation.suite import BUSYBOX, make_suite

WRONGPATH = Path(sys.executable).with_name("wrongpath")
# Recorded, not run: gem5 v24.0.0.1's O3 core sized like Skylake, on an AMD EPYC (Zen 3).
GEM5_O3_SLOWDOWN = {"gzip": 24_500, "sort": 28_300, "awk": 48_800, "cc1": 29_100}
# It sees each indirect branch twice, and each change of address space.
POLICY = "target-encryption"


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
        self.qemu_start_up = self.emulate([BUSYBOX, "true"]).seconds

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

    def measure(self, name: str) -> dict[str, float]:
        command = self.suite[name]
        native = best_of(10, command)
        fast, _ = self.simulate("fast", command, repeats=3)
        detailed, cell = self.simulate("detailed", command)
        if not native.output == fast.output == detailed.output:
            sys.exit(f"{name} gave another output in the simulator")
        start_up = self.start_up("--copy", command[0])
        fast_seconds, seconds = fast.seconds - start_up, detailed.seconds - start_up
        qemu_seconds = self.emulate(command).seconds - self.qemu_start_up
        return {
            "M insts": cell.instructions / 1e6,
            "QEMU slowdown": qemu_seconds / native.seconds,
            "fast slowdown": fast_seconds / native.seconds,
            "fast / QEMU": fast_seconds / qemu_seconds,
            "fast MIPS": cell.instructions / 1e6 / fast_seconds,
            "detailed slowdown": seconds / native.seconds,
            "times gem5": GEM5_O3_SLOWDOWN[name] * native.seconds / seconds,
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
        table.add_row(name, *(f"{value:,.{0 if value >= 100 else 1}f}" for value in row.values()))
    Console(width=140).print(table)


def main(
    programs: Annotated[str, typer.Option(help="A part of the suite.")] = "gzip,sort,awk,cc1",
    repeats: Annotated[int, typer.Option(help="Detailed runs of each; the best counts.")] = 1,
    scaling: Annotated[bool, typer.Option(help="Vary the length and the CPUs instead.")] = False,
    policies: Annotated[bool, typer.Option(help="Time a user's policy instead.")] = False,
) -> None:
    """Time the speed suite natively, under QEMU and in both timing modes."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), repeats)
        print(f"An empty run, from start-up through boot to exit: {bench.start_up():.2f} s")
        if policies:
            print(f"Compiling a policy in C++: {seconds_to_compile():.1f} s")
            show({name: bench.policies(name) for name in programs.split(",")})
            return
        if scaling:
            sizes = [(1, 1), (10, 1), (1, 2), (1, 4), (1, 8)]
            show({f"{times}x on {cpus} CPUs": bench.scale(times, cpus) for times, cpus in sizes})
            return
        rows = {name: bench.measure(name) for name in programs.split(",")}
        rows["geometric mean"] = {
            heading: statistics.geometric_mean(row[heading] for row in rows.values())
            for heading in next(iter(rows.values()))
        }
        show(rows)


if __name__ == "__main__":
    typer.run(main)
