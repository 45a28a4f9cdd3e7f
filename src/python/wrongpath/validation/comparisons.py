"""The experiments behind the published figures. Each gives its results by CPU and name."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from wrongpath.errors import WrongpathError
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.modes import supported_modes
from wrongpath.experiments.published import published, published_figures
from wrongpath.experiments.results import Cell
from wrongpath.experiments.runner import Progress
from wrongpath.guest.programs import find_program
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile, load_profile
from wrongpath.validation import probe
from wrongpath.validation.table import Comparison
from wrongpath.workers import Failure, available_cpus, run_all

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Figures = dict[tuple[str, str], float]
UNIXBENCH_ROWS = ("no-retpoline-build", "nopti-noibrs-noibpb", "nopti-nospectre_v2")


@dataclass(frozen=True)
class Bench:
    """Where and how the experiments run."""

    folder: Path
    jobs: int | None = None
    progress: Progress = lambda done, total: None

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


def _matrix(cpus: Iterable[str], *workloads: str) -> Matrix:
    programs = [find_program("workload", name) for name in workloads]
    return Matrix([load_profile(cpu) for cpu in cpus], programs, modes=[0])


def compile_matrix(bench: Bench) -> Figures:
    plan = replace(_matrix(["haswell", "skylake"], "compile"), native_topology=True)
    cells = bench.cells("compile", replace(plan, modes=[1, 2, 4], linux=["pti"]))
    return {(c.cpu, c.linux or f"mode_{c.mode}"): c.loss_percent or 0 for c in cells}


def system_call(bench: Bench) -> Figures:
    profile = load_profile("skylake")
    plain = Setup(profile, probe.guest_job(profile, "instructions"))
    pti = replace(plain, pti=True)
    setups = {"plain": plain, "pti": pti, "mode_1": replace(pti, mode=1)}
    setups["ibrs_left_on"] = replace(pti, mode=2, cmdline="ibrs_once")
    ns = {
        name: 1e9 * results["system_call"] / profile.number("clock.core_hz")
        for name, results in bench.probes(setups).items()
    }
    figures = {"plain_ns": ns["plain"], "pti_extra_ns": ns["pti"] - ns["plain"]}
    figures |= {f"{name}_extra_ns": ns[name] - ns["pti"] for name in ("ibrs_left_on", "mode_1")}
    return {(profile.name, name): value for name, value in figures.items()}


def rfc(bench: Bench) -> Figures:
    """The round trips are under Linux's defaults, as the RFC's were."""
    cpus = ["excavator", "kabylake-u"]
    trips = _matrix(cpus, "pingpong", "pingpong-ibpb", "pingpong-sandbox", "pingpong-protect")
    cells = bench.cells("rfc", replace(trips, modes=[], linux=["default"]))
    figures = {(c.cpu, f"{c.workload}_us"): c.microseconds_per_iteration for c in cells}
    cells = bench.cells("audio", _matrix(cpus, "audio", "audio-plain"))
    cycles = {(cell.cpu, cell.workload): cell.cycles for cell in cells}
    for cpu in cpus:
        figures[cpu, "audio_percent"] = 100 * (
            cycles[cpu, "audio"] / cycles[cpu, "audio-plain"] - 1
        )
    return figures


def unixbench(bench: Bench) -> Figures:
    plan = replace(_matrix(["haswell-ep"], "syscall"), modes=[], linux=UNIXBENCH_ROWS)
    cells = bench.cells("unixbench", plan)
    figures = {(c.cpu, f"{c.linux}_loops"): c.iterations / c.seconds for c in cells}
    for cell in cells[1:]:
        figures[cell.cpu, f"{cell.linux}_percent"] = 100 * (1 - cells[0].seconds / cell.seconds)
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
    profiles = [load_profile(cpu) for cpu in sorted({cpu for cpu, _ in wanted})]
    return {key: value for key, value in microbenchmarks(bench, profiles).items() if key in wanted}


EXPERIMENTS: dict[str, Callable[[Bench], Figures]] = {
    "micro": micro,
    "system_call": system_call,
    "rfc": rfc,
    "unixbench": unixbench,
    "compile": compile_matrix,
}


def compare(experiment: str, figures: Figures) -> list[Comparison]:
    """A figure that nobody has published is listed too, as a prediction."""
    comparisons = []
    for (cpu, name), value in figures.items():
        figure = published(experiment, cpu).get(name)
        alone = Comparison(experiment=experiment, cpu=cpu, name=name, simulated=value)
        comparisons.append(Comparison.of(figure, value) if figure else alone)
    return comparisons
