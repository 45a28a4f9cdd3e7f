"""The experiments behind the published figures. Each gives its results by CPU and name."""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from wrongpath.errors import WrongpathError
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.published import Figure, published, published_figures
from wrongpath.experiments.results import Cell
from wrongpath.experiments.runner import Progress
from wrongpath.files import ROOT
from wrongpath.guest.programs import find_program
from wrongpath.machine.linux_rows import ROWS, SINCE_2022
from wrongpath.machine.modes import supported_modes
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile, load_profile
from wrongpath.validation import lebench, probe
from wrongpath.validation.table import Comparison
from wrongpath.workers import Failure, available_cpus, run_all

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Figures = dict[tuple[str, str], float]
EMPTY_CALL = ROOT / "guest" / "empty-call"
UNIXBENCH_ROWS = ("no-retpoline-build", "nopti-noibrs-noibpb", "nopti-nospectre_v2")


@dataclass(frozen=True)
class Bench:
    """Where and how the experiments run."""

    folder: Path
    jobs: int | None = None
    progress: Progress = lambda done, total: None
    cpus: Sequence[str] = ()  # the only ones to run, if there are any

    def among(self, *cpus: str) -> list[str]:
        return [cpu for cpu in cpus if cpu in self.cpus or not self.cpus]

    def cells(self, name: str, matrix: Matrix) -> list[Cell]:
        cells = matrix.run(self.folder / name, self.jobs, self.progress).cells
        for cell in cells:
            if cell.status != Status.OK:
                raise WrongpathError(f"{cell.workload} failed on {cell.cpu}: {cell.message}")
        return cells

    def each(self, tasks: Mapping[Key, Callable[[], Value]]) -> dict[Key, Value]:
        results: dict[Key, Value] = {}
        self.progress(0, len(tasks))
        for key, result in run_all(tasks.items(), self.jobs or available_cpus()):
            if isinstance(result, Failure):
                raise WrongpathError(result.message)
            results[key] = result
            self.progress(len(results), len(tasks))
        return results

    def probes(self, setups: Mapping[str, Setup]) -> dict[str, dict[str, float]]:
        place = self.folder / "probes"
        return self.each(
            {key: functools.partial(probe.in_guest, s, place / key) for key, s in setups.items()}
        )


def _matrix(cpu: str, *workloads: str) -> Matrix:
    programs = [find_program("workload", name) for name in workloads]
    return Matrix([load_profile(cpu)], programs, modes=[0])


def compile_matrix(bench: Bench) -> Figures:
    """A loss is the extra time. One core builds two files on each of the part's threads."""
    figures: Figures = {}
    for cpu in bench.among("haswell", "skylake", "kabylake-u"):
        profile = load_profile(cpu)
        threads = profile.number("topology.threads")
        build = find_program("workload", "compile").changed(iterations=2, threads=threads)
        figures_of = published("compile", cpu).values()
        rows = [row.linux for figure in figures_of for row in figure.rows if row.linux]
        plan = Matrix([profile], [build], modes=[1, 2, 4, 5, 6], linux=rows)
        for cell in bench.cells(f"compile-{cpu}", plan):
            figures[cpu, cell.linux or f"mode_{cell.mode}"] = cell.loss_percent or 0
    return figures


def system_call(bench: Bench) -> Figures:
    experiments = {"haswell": _empty_calls, "skylake": _dragonflys_calls, "zen2": _ibpb_at_entry}
    return {
        (cpu, name): value
        for cpu in bench.among(*experiments)
        for name, value in experiments[cpu](bench, cpu).items()
    }


def _empty_call(bench: Bench, cpu: str, name: str, mode: int = 0, cmdline: str = "") -> Cell:
    plan = replace(_matrix(cpu, str(EMPTY_CALL)), modes=[mode], cmdline=cmdline)
    return bench.cells(f"call-{cpu}-{name}", plan)[0]


def _empty_calls(bench: Bench, cpu: str) -> dict[str, float]:
    cells = {
        "mitigations_off": _empty_call(bench, cpu, "plain"),
        "nopti_mds_off": _empty_call(bench, cpu, "nopti", cmdline=f"{SINCE_2022} nopti mds=off"),
        "default": _empty_call(bench, cpu, "default", cmdline=f"{SINCE_2022} pti=auto"),
        "kernel_ibrs": _empty_call(bench, cpu, "mode1", mode=1),
    }
    cycles = {f"{name}_cycles": cell.cycles / cell.iterations for name, cell in cells.items()}
    extra = cycles.pop("kernel_ibrs_cycles") - cycles["mitigations_off_cycles"]
    return cycles | {"kernel_ibrs_extra_cycles": extra}


def _dragonflys_calls(bench: Bench, cpu: str) -> dict[str, float]:
    isolated = ROWS["pti-nopcid"].options
    cells = (
        _empty_call(bench, cpu, "plain"),
        _empty_call(bench, cpu, "pti", cmdline=f"mitigations=off {isolated}"),
        _empty_call(bench, cpu, "left-on", 2, f"mitigations=off {isolated} ibrs_once"),
        _empty_call(bench, cpu, "mode1", 1, f"mitigations=off {isolated}"),
    )
    plain, pti, left_on, mode_1 = (1000 * cell.microseconds_per_iteration for cell in cells)
    return {
        "plain_ns": plain,
        "pti_extra_ns": pti - plain,
        "ibrs_left_on_extra_ns": left_on - pti,
        "mode_1_extra_ns": mode_1 - pti,
    }


def _ibpb_at_entry(bench: Bench, cpu: str) -> dict[str, float]:
    calls = find_program("workload", "syscall").changed(iterations=2000)
    plain, barred = bench.cells(f"call-{cpu}", Matrix([load_profile(cpu)], [calls], modes=[0, 4]))
    return {"ibpb_extra_cycles": (barred.cycles - plain.cycles) / barred.kernel_entries}


def rfc(bench: Bench) -> Figures:
    """The round trips are under the mitigations that Linux had when the RFC was written."""
    figures: Figures = {}
    for cpu in bench.among("excavator", "kabylake-u"):
        trips = _matrix(cpu, "pingpong", "pingpong-ibpb", "pingpong-sandbox", "pingpong-protect")
        for cell in bench.cells(f"rfc-{cpu}", replace(trips, cmdline=f"{SINCE_2022} pti=auto")):
            figures[cpu, f"{cell.workload}_us"] = cell.microseconds_per_iteration
        if "audio_percent" in published("rfc", cpu):
            opted, plain = bench.cells(f"audio-{cpu}", _matrix(cpu, "audio", "audio-plain"))
            figures[cpu, "audio_percent"] = 100 * (opted.cycles / plain.cycles - 1)
    return figures


def unixbench(bench: Bench) -> Figures:
    figures: Figures = {}
    for cpu in bench.among("haswell-ep"):
        plan = replace(_matrix(cpu, "syscall"), modes=[], linux=UNIXBENCH_ROWS)
        cells = bench.cells("unixbench", plan)
        figures |= {(cpu, f"{c.linux}_loops"): c.iterations / c.seconds for c in cells}
        for cell in cells[1:]:
            figures[cpu, f"{cell.linux}_percent"] = 100 * (1 - cells[0].seconds / cell.seconds)
    return figures


def kernel_operations(bench: Bench) -> Figures:
    """Each mitigation's share, in points of the time with them all off."""
    figures: Figures = {}
    for cpu in bench.among(*lebench.CPUS):
        operations = find_program("workload", "lebench").changed(iterations=4)
        plan = Matrix([load_profile(cpu)], [operations], modes=[0], common={"threads": 1})
        times = {}
        for name, options in lebench.command_lines(cpu).items():
            place = f"lebench-{cpu}-{name}"
            (cell,) = bench.cells(place, replace(plan, cmdline=options))
            times[name] = lebench.mean_time(bench.folder / place, cell)
        for name, without in itertools.pairwise(times):
            figures[cpu, f"{name}_percent"] = 100 * (times[name] - times[without]) / times["none"]
    return figures


def microbenchmarks(bench: Bench, profiles: Sequence[Profile]) -> Figures:
    """Everything that the probe measures, in user mode, under IBRS and in ring 0."""
    setups = {}
    for profile in profiles:
        setups[profile.name] = Setup(profile, probe.guest_job(profile))
        if 2 in supported_modes(profile):
            calls = probe.guest_job(profile, "calls")
            setups[f"{profile.name}-mode2"] = Setup(profile, calls, mode=2)
    results = bench.probes(setups)
    figures: Figures = {}
    for profile in profiles:
        own = results[profile.name]
        if restricted := results.get(f"{profile.name}-mode2"):
            own["ibrs_extra"] = restricted["indirect_call"] - own["indirect_call"]
        own |= probe.privileged(profile) if 4 in supported_modes(profile) else {}
        figures |= {(profile.name, name): value for name, value in own.items()}
    return figures


def micro(bench: Bench) -> Figures:
    wanted = {(f.cpu, f.name) for f in published_figures() if f.experiment == "micro"}
    profiles = [load_profile(cpu) for cpu in bench.among(*sorted({cpu for cpu, _ in wanted}))]
    return {key: value for key, value in microbenchmarks(bench, profiles).items() if key in wanted}


EXPERIMENTS: dict[str, Callable[[Bench], Figures]] = {
    "micro": micro,
    "system_call": system_call,
    "rfc": rfc,
    "unixbench": unixbench,
    "lebench": kernel_operations,
    "compile": compile_matrix,
}


def compare(experiment: str, figures: Figures) -> list[Comparison]:
    """A figure that nobody has published is listed too, as a prediction."""
    comparisons = []
    for (cpu, name), value in figures.items():
        if figure := published(experiment, cpu).get(name):
            comparisons.append(Comparison.of(figure, value * _to_its_unit(figure)))
        else:
            comparisons.append(
                Comparison(experiment=experiment, cpu=cpu, name=name, simulated=value)
            )
    return comparisons


def _to_its_unit(figure: Figure) -> float:
    if not figure.in_tsc_cycles:
        return 1
    profile = load_profile(figure.cpu)
    return profile.number("clock.tsc_hz") / profile.number("clock.core_hz")
