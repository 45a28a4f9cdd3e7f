"""Runs the tasks of an experiment with their baselines and controls, and compares them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wrongpath.errors import RequestError
from wrongpath.experiments import trials
from wrongpath.experiments.losses import set_losses
from wrongpath.experiments.outputs import differ
from wrongpath.experiments.provenance import own_command, write_provenance
from wrongpath.experiments.results import Cell, Results
from wrongpath.experiments.runner import Runner
from wrongpath.experiments.stored_plan import Wanted, write_plan
from wrongpath.experiments.tasks import Result, Task
from wrongpath.guest.manifest import Manifest
from wrongpath.machine.simulation import Status
from wrongpath.sampling.options import Sampling


@dataclass(frozen=True)
class Plan:
    wanted: Wanted
    overrides: dict[str, Any]
    sampling: Sampling | None = None
    seeds: int = 1

    def run(self, runner: Runner) -> Results:
        """Writes results.json into the runner's folder."""
        needed = with_references([task for task, _ in self.wanted])
        check_sampling(needed, self.sampling)
        with runner.claim(needed, [point for _, point in self.wanted], self.sampling):
            done = run_tasks(needed, runner, self.sampling)
            results = Results(overrides=self.overrides, seeds=self.seeds)
            for task, point in self.wanted:
                record(results, task, done, varied=point)
            results.write(runner.folder)
            write_plan(runner.folder, self.wanted, self.sampling, runner.guests)
            write_provenance(runner.folder, own_command())
        return results


def check_sampling(tasks: Sequence[Task], sampling: Sampling | None) -> None:
    if sampling:
        for program in (task.program for task in tasks):
            if program.manifest.has_window or program.manifest.programs:
                raise RequestError(
                    f"{program.origin}: skip, measure and programs cannot be sampled"
                )
        sampling.check(max((task.setup.cpus for task in tasks if not task.is_attack), default=1))


def run_tasks(
    tasks: Sequence[Task], runner: Runner, sampling: Sampling | None
) -> dict[Task, Result]:
    done: dict[Task, Result] = {}
    if sampling:
        from wrongpath.experiments.sampled import run_sampled

        done |= run_sampled((task for task in tasks if not task.is_attack), sampling, runner)
    done |= runner.run(task for task in tasks if task not in done)
    unexplained = (
        t for t in tasks if _found_nothing(done[t]) and _found_nothing(done.get(t.reference))
    )
    again = {task.second_control for task in unexplained} - done.keys()
    return done | runner.run(sorted(again, key=lambda task: task.name)) if again else done


def _found_nothing(result: Result | None) -> bool:
    return isinstance(result, trials.Attempt) and result.found_nothing


def with_references(tasks: Sequence[Task]) -> list[Task]:
    return list(dict.fromkeys([*tasks, *(task.reference for task in tasks)]))


def record(results: Results, task: Task, done: Mapping[Task, Result], **extra: object) -> None:
    """Adds a task's result, with its loss or its verdict."""
    result, reference = done[task], done[task.reference]
    if isinstance(result, trials.Attempt) and isinstance(reference, trials.Attempt):
        second = done.get(task.second_control)
        if isinstance(second, trials.Attempt) and second.leak.bytes_recovered >= trials.LEAKS_FROM:
            reference = second
        results.leaks.append(trials.judge(result, reference).model_copy(update=extra))
    elif isinstance(result, Cell) and isinstance(reference, Cell):
        cell = result.model_copy(update=extra)
        if cell.status == Status.OK and reference.status != Status.OK:
            cell.status, cell.message = Status.FAILED, f"its baseline failed: {reference.message}"
        elif cell.status == Status.OK and differ(cell.output, reference.output):
            _object_to_output(cell, reference, task.program.manifest)
        if cell.status == Status.OK and reference.cycles:
            set_losses(cell, reference)
        results.cells.append(cell)


def _object_to_output(cell: Cell, baseline: Cell, manifest: Manifest) -> None:
    """Unless its manifest decides, a compiled workload only gets a warning: many print times."""
    problem = f"{cell.workload} prints something else than in its baseline"
    where = f"compare output.txt in {cell.folder} and in {baseline.folder}"
    if manifest.check_output or (manifest.check_output is None and not manifest.sources):
        cell.status = Status.FAILED
        cell.message = f"{problem}: {where}, or put check_output = false into a manifest"
    elif manifest.check_output is None:
        cell.warnings = [*cell.warnings, f"{problem}; check_output = false allows that"]
