"""Cells whose figures are estimated by sampling."""

from collections.abc import Iterable
from dataclasses import replace

from wrongpath.experiments import trials
from wrongpath.experiments.results import Cell, SampleNote, cell_of
from wrongpath.experiments.runner import Runner
from wrongpath.experiments.tasks import Task
from wrongpath.machine.setup import Setup
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.sampler import Sampled, sample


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


def run_sampled(tasks: Iterable[Task], sampling: Sampling, runner: Runner) -> dict[Task, Cell]:
    """Tasks that differ only in mode share one run in mode 0, and so the same intervals."""
    groups: dict[Task, dict[int, Task]] = {}
    for task in tasks:
        in_mode_0 = replace(task, setup=replace(task.setup, mode=0))
        groups.setdefault(in_mode_0, {})[task.setup.mode] = task
    results: dict[Task, Sampled] = {}
    cells = {}
    for number, (plain, by_mode) in enumerate(groups.items()):
        runner.progress(number, len(groups))
        place = f"cells/{plain.name}-sampled"
        streams, output = trials.captured()
        modes = sorted({0, *by_mode})
        estimates = sample(
            plain.setup, modes, sampling, runner.folder / place, runner.processes, streams
        )
        for mode, task in by_mode.items():
            checked = trials.checked(
                estimates[mode].outcome, output.getvalue(), runner.folder / place
            )
            results[task] = replace(estimates[mode], outcome=checked)
            cells[task] = sampled_cell(task.setup, results[task], task.program.name, sampling)
            cells[task].count_in(task.program.manifest)
            cells[task].folder = place
    for task, cell in cells.items():
        if cell.sampled and results[task].samples and results[task.reference].samples:
            cell.sampled.loss_error_points = _percent(
                results[task].ratio_error(results[task.reference])
            )
    return cells


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 4)
