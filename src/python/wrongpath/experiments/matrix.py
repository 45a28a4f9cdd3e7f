"""The mode matrix: what each mode costs, and what still leaks under it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError
from wrongpath.experiments import trials
from wrongpath.experiments.losses import split_loss
from wrongpath.experiments.results import Cell, Results
from wrongpath.experiments.runner import Progress, Runner
from wrongpath.experiments.tasks import Result, Task
from wrongpath.guest.programs import GuestProgram
from wrongpath.machine.kernel_options import PTI_OPTIONS, options_in
from wrongpath.machine.linux_rows import ROWS, parse_linux_row
from wrongpath.machine.modes import MODES, parse_mode
from wrongpath.machine.setup import AS_NEEDED, Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile
from wrongpath.policies import PolicySource
from wrongpath.sampling.options import Sampling

# The fields of Setup that differ between its cells.
AXES = ("profile", "policy", "pti", "mode", "linux")


@dataclass(frozen=True)
class Matrix:
    profiles: Sequence[Profile]
    workloads: Sequence[GuestProgram] = ()
    attacks: Sequence[GuestProgram] = ()
    modes: Sequence[int] = tuple(MODES)
    pti: Sequence[bool] = (False,)
    cmdline: str = ""
    native_topology: bool = False
    seed: int = 0
    linux: Sequence[str] = ()  # rows of Linux's own mitigations, after the modes
    policies: Sequence[PolicySource | None] = (None,)  # every row runs under each
    firmness: bool = True  # an attack that finds nothing runs again, under what is in doubt
    # Any other fields of Setup or Job, such as {"threads": 2}, for every cell.
    common: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in self.common.keys() & {*AXES, *(each.name for each in fields(self))}:
            raise RequestError(f"a matrix has its own {name}, so that cannot be in `common`")
        for mode in self.modes:
            parse_mode(str(mode))
        for row in self.linux:
            parse_linux_row(row)
        if not (self.modes or self.linux):
            raise RequestError("nothing to run: name at least one mode or --linux row")
        programs = [*self.workloads, *self.attacks]
        if not programs:
            raise RequestError("nothing to run: name at least one workload or attack")
        for things in (self.profiles, programs, filter(None, self.policies)):
            names = [thing.name for thing in things]
            if twice := [name for name in names if names.count(name) > 1]:
                raise RequestError(f"two different things are both called {twice[0]}")

    def tasks(self) -> Iterator[Task]:
        programs = [(p, False) for p in self.workloads] + [(p, True) for p in self.attacks]
        shared = {"cmdline": self.cmdline, "seed": self.seed, **self.common}
        jobs = {program: trials.job_for(program) for program, _ in programs}
        for profile, policy, (pti, mode, linux), (program, is_attack) in itertools.product(
            self.profiles, self.policies, self._rows(), programs
        ):
            cores, threads = program.manifest.cores, program.manifest.threads
            if self.native_topology and not is_attack:
                cores = profile.number("topology.cores")
                threads = profile.number("topology.threads")
            row = dict(zip(AXES, (profile, policy, pti, mode, linux), strict=True))
            setup = Setup.of(jobs[program], shared | row).only_as_asked()
            # Linux is left no choice that depends on siblings, once its mitigations are off.
            setup = replace(setup, threads=shared.get("threads", AS_NEEDED))
            setup = setup.with_at_least(cores, threads)
            yield Task(setup, program, is_attack, firmness=is_attack and self.firmness)

    def _rows(self) -> list[tuple[bool, int, str | None]]:
        """PTI, the mode and the Linux row. One that decides on PTI by itself runs once."""
        rows: list[tuple[bool, int, str | None]] = []
        for pti in self.pti:
            rows += [(pti, mode, None) for mode in self.modes]
            for name in map(parse_linux_row, self.linux):
                decides = PTI_OPTIONS & set(options_in(ROWS[name].options))
                rows.append((pti and not decides, 0, name))
        return list(dict.fromkeys(rows))

    def run(
        self,
        folder: Path | str,
        jobs: int | None = None,
        progress: Progress = lambda done, total: None,
        *,
        scheduler: str | None = None,
        sampling: Sampling | None = None,
    ) -> Results:
        """Runs every cell, and writes results.json into `folder`. Attacks are never sampled."""
        return run_together([self], folder, jobs, progress, scheduler=scheduler, sampling=sampling)

    def overrides(self) -> dict[str, object]:
        return {k: v for profile in self.profiles for k, v in profile.overrides().items()}


def run_together(
    matrices: Sequence[Matrix],
    folder: Path | str,
    jobs: int | None = None,
    progress: Progress = lambda done, total: None,
    *,
    scheduler: str | None = None,
    sampling: Sampling | None = None,
) -> Results:
    """For rows that are no grid. They share their baselines and controls, and one results.json."""
    folder = Path(folder)
    wanted = [task for matrix in matrices for task in matrix.tasks()]
    needed = with_references(wanted)
    runner = Runner(folder, jobs, scheduler, progress)
    check_sampling(needed, sampling)
    with runner.claim(needed, len(wanted), sampling):
        done = run_tasks(needed, runner, sampling)
        results = Results(
            overrides={k: v for each in matrices for k, v in each.overrides().items()}
        )
        for task in wanted:
            record(results, task, done)
        results.write(folder)
    return results


def check_sampling(tasks: Sequence[Task], sampling: Sampling | None) -> None:
    if sampling:
        sampling.check(max((task.setup.cpus for task in tasks if not task.is_attack), default=1))


def run_tasks(
    tasks: Sequence[Task], runner: Runner, sampling: Sampling | None
) -> dict[Task, Result]:
    done: dict[Task, Result] = {}
    if sampling:
        from wrongpath.experiments.sampled import run_sampled

        done |= run_sampled((task for task in tasks if not task.is_attack), sampling, runner)
    return done | runner.run(task for task in tasks if task not in done)


def with_references(tasks: Sequence[Task]) -> list[Task]:
    return list(dict.fromkeys([*tasks, *(task.reference for task in tasks)]))


def record(results: Results, task: Task, done: Mapping[Task, Result], **extra: object) -> None:
    """Adds a task's result, with its loss or its verdict."""
    result, reference = done[task], done[task.reference]
    if isinstance(result, trials.Attempt) and isinstance(reference, trials.Attempt):
        results.leaks.append(trials.judge(result, reference).model_copy(update=extra))
    elif isinstance(result, Cell) and isinstance(reference, Cell):
        cell = result.model_copy(update=extra)
        if cell.status == Status.OK and reference.status != Status.OK:
            cell.status, cell.message = Status.FAILED, f"its baseline failed: {reference.message}"
        elif cell.status == Status.OK and reference.cycles:
            cell.loss_percent = round(100 * (cell.cycles / reference.cycles - 1), 4)
            cell.loss_split = split_loss(cell, reference)
        results.cells.append(cell)
