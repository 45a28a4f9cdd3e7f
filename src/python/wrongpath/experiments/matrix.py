"""The mode matrix: what each mode costs, and what still leaks under it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.experiments import trials
from wrongpath.experiments.modes import MODES, parse_mode
from wrongpath.experiments.results import Cell, Leak, Results, describe
from wrongpath.experiments.workers import Failure, available_cpus, run_all
from wrongpath.files import make_folder
from wrongpath.guest.image import own_tools
from wrongpath.guest.kernel import patched_kernel
from wrongpath.guest.programs import GuestProgram
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile

# Hears how many simulations have ended, and how many there are.
Progress = Callable[[int, int], object]


@dataclass(frozen=True)
class Task:
    """One simulation. Equal tasks run once, so mode 0 doubles as baseline and as control."""

    setup: Setup
    program: GuestProgram
    is_attack: bool
    role: str = field(default="", compare=False)

    @property
    def folder(self) -> Path:
        setup = self.setup
        words = [setup.profile.name, f"mode{setup.mode}", "pti" * setup.pti, self.program.name]
        return Path("cells", "-".join(word for word in (*words, self.role) if word))

    @property
    def reference(self) -> "Task":
        """An attack's control, or a workload's baseline."""
        if self.is_attack:
            return replace(self, setup=trials.control_for(self.setup), role="control")
        return replace(
            self, setup=replace(self.setup, mode=0, pti=False, cmdline=""), role="baseline"
        )

    def run(self, output: Path) -> Cell | trials.Attempt:
        run = trials.run_attack if self.is_attack else trials.run_workload
        return run(self.setup, self.program, output / self.folder)

    def failed(self, message: str) -> Cell | trials.Attempt:
        fields = describe(self.setup, None)
        fields.update(status=Status.FAILED, message=message)
        if self.is_attack:
            return trials.Attempt(Leak(**fields, attack=self.program.name), message, 0)
        return Cell(**fields, workload=self.program.name)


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

    def __post_init__(self) -> None:
        for mode in self.modes:
            parse_mode(str(mode))
        programs = [*self.workloads, *self.attacks]
        if not programs:
            raise RequestError("nothing to run: name at least one workload or attack")
        for names in ([p.name for p in self.profiles], [p.name for p in programs]):
            if twice := [name for name in names if names.count(name) > 1]:
                raise RequestError(f"two different things are both called {twice[0]}")

    def tasks(self) -> Iterator[Task]:
        programs = [(p, False) for p in self.workloads] + [(p, True) for p in self.attacks]
        jobs = {program: trials.job_for(program) for program, _ in programs}
        for profile, pti, mode, (program, is_attack) in itertools.product(
            self.profiles, self.pti, self.modes, programs
        ):
            cores, threads = program.manifest.cores, program.manifest.threads
            if self.native_topology and not is_attack:
                cores, threads = (
                    profile.number("topology.cores"),
                    profile.number("topology.threads"),
                )
            setup = Setup(
                profile,
                jobs[program],
                mode=mode,
                pti=pti,
                cmdline=self.cmdline,
                cores=cores,
                threads=threads,
                seed=self.seed,
            )
            yield Task(setup, program, is_attack)

    def run(
        self, folder: Path, jobs: int | None = None, progress: Progress = lambda done, total: None
    ) -> Results:
        """Runs every cell, and writes results.json into `folder`."""
        wanted = list(self.tasks())
        needed = list(dict.fromkeys([*wanted, *(task.reference for task in wanted)]))
        make_folder(folder)
        patched_kernel()
        own_tools()

        # Workloads take longest, so they go first.
        work = {
            task: functools.partial(task.run, folder) for task in sorted(needed, key=_is_attack)
        }
        done: dict[Task, Cell | trials.Attempt] = {}
        progress(0, len(work))
        for task, result in run_all(work, jobs or available_cpus()):
            done[task] = task.failed(result.message) if isinstance(result, Failure) else result
            progress(len(done), len(work))

        results = Results(overrides=_overrides(self.profiles))
        for task in wanted:
            _record(results, task, done[task], done[task.reference])
        results.write(folder)
        return results


def _is_attack(task: Task) -> bool:
    return task.is_attack


def _overrides(profiles: Sequence[Profile]) -> dict[str, object]:
    return {s.key: s.value for profile in profiles for s in profile.settings if s.mark == "set"}


def _record(
    results: Results, task: Task, result: Cell | trials.Attempt, reference: Cell | trials.Attempt
) -> None:
    if isinstance(result, trials.Attempt) and isinstance(reference, trials.Attempt):
        results.leaks.append(trials.judge(result, reference))
        results.leaks[-1].folder = str(task.folder)
    elif isinstance(result, Cell) and isinstance(reference, Cell):
        cell = result.model_copy(update={"folder": str(task.folder)})
        if cell.status == Status.OK and reference.status != Status.OK:
            cell.status, cell.message = Status.FAILED, f"its baseline failed: {reference.message}"
        elif cell.status == Status.OK and reference.cycles:
            cell.loss_percent = round(100 * (cell.cycles / reference.cycles - 1), 4)
        results.cells.append(cell)
