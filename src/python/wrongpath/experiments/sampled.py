"""Cells whose figures are estimated by sampling."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from wrongpath.experiments import trials
from wrongpath.experiments.results import Cell, SampleNote, cell_of
from wrongpath.experiments.runner import Runner
from wrongpath.experiments.tasks import Estimates, Task
from wrongpath.guest.cache import digest
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.sampler import CYCLES_GOAL, LOSS_GOAL, Sampled, sample
from wrongpath.sampling.simpoint_files import read_points


def sampled_cell(setup: Setup, result: Sampled, workload: str, sampling: Sampling) -> Cell:
    cell = cell_of(setup, result.outcome, workload)
    cell.timing = "sampled"
    cell.sampled = SampleNote(
        interval=sampling.interval,
        clusters=result.clusters,
        samples=result.samples,
        detailed_instructions=result.detailed_instructions,
        cycles_error_percent=_percent(result.error),
    )
    return cell


@dataclass(frozen=True)
class SampledTask(Task):
    """One workload in several modes, which share one run in mode 0, and so the same intervals."""

    modes: tuple[int, ...] = (0,)
    sampling: Sampling = field(default_factory=Sampling)
    cycles_goal: float = CYCLES_GOAL
    jobs: int = field(default=1, compare=False)

    @property
    def name(self) -> str:
        return f"{super().name}-sampled"

    def fingerprint(self, guest: Guest) -> str:
        points = read_points(self.sampling.points) if self.sampling.points else None
        choices = self.modes, self.sampling, self.cycles_goal, points
        return digest([super().fingerprint(guest), repr(choices)])

    def run(self, guest: Guest, folder: Path) -> Estimates:
        streams, output = trials.captured()
        journal = folder / f"samples-{self.fingerprint(guest)}"
        by_mode = sample(
            self.setup,
            self.modes,
            self.sampling,
            folder,
            self.jobs,
            streams,
            guest,
            journal,
            self.cycles_goal,
        )
        cells = {}
        for mode, result in by_mode.items():
            outcome = trials.checked(result.outcome, output.getvalue(), folder)
            setup = replace(guest.pin(self.setup), mode=mode)
            checked = replace(result, outcome=outcome)
            cell = cells[mode] = sampled_cell(setup, checked, self.program.name, self.sampling)
            cell.take_from(self.program)
            cell.output = trials.printed(streams)
            if cell.sampled and result.samples and by_mode[0].samples:
                cell.sampled.loss_error_points = _percent(result.ratio_error(by_mode[0]))
        shutil.rmtree(journal, ignore_errors=True)
        return Estimates(by_mode=cells)

    def failed(self, message: str) -> Estimates:
        plain = Task(self.setup, self.program, is_attack=False)
        cells = {mode: _in_mode(plain, mode).failed(message) for mode in self.modes}
        return Estimates.model_validate({"by_mode": cells})


def run_sampled(tasks: Iterable[Task], sampling: Sampling, runner: Runner) -> dict[Task, Cell]:
    """`tasks` are workloads, with their baselines."""
    groups: dict[Task, list[Task]] = {}
    for task in tasks:
        groups.setdefault(_in_mode(task, 0), []).append(task)
    jobs = 1 if runner.scheduler or not groups else max(1, runner.processes // len(groups))
    # Two runs that are compared have samples of their own, so their errors do not cancel.
    compared = {
        run for plain in groups if plain.reference != plain for run in (plain, plain.reference)
    }
    shared = {
        plain: SampledTask(
            replace(plain.setup, job=replace(plain.setup.job, switchable=True)),
            plain.program,
            is_attack=False,
            role=plain.role,
            modes=tuple(sorted({0, *(task.setup.mode for task in members)})),
            sampling=sampling,
            cycles_goal=LOSS_GOAL / math.sqrt(2) if plain in compared else CYCLES_GOAL,
            jobs=jobs,
        )
        for plain, members in groups.items()
    }
    done = runner.run(shared.values())
    cells: dict[Task, Cell] = {}
    for plain, members in groups.items():
        estimates = done[shared[plain]]
        assert isinstance(estimates, Estimates)
        cells |= {task: estimates.by_mode[task.setup.mode] for task in members}
    for task, cell in cells.items():
        if cell.sampled and task.reference != _in_mode(task, 0):
            cell.sampled.loss_error_points = _independent_error(cell, cells[task.reference])
    return cells


def _in_mode(task: Task, mode: int) -> Task:
    return replace(task, setup=replace(task.setup, mode=mode))


def _independent_error(cell: Cell, baseline: Cell) -> float | None:
    """Of the loss, where the baseline had a run and samples of its own."""
    if not (cell.sampled and baseline.sampled):
        return None
    own, other = cell.sampled.cycles_error_percent, baseline.sampled.cycles_error_percent
    if own is None or other is None or not baseline.cycles:
        return None
    return round(cell.cycles / baseline.cycles * math.hypot(own, other), 4)


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 4)
