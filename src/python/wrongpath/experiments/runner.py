"""Runs tasks on this machine or on a Dask cluster, and keeps what is finished."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from wrongpath.experiments.results import Cell
from wrongpath.experiments.tasks import Result, Task
from wrongpath.files import make_folder, write_atomically
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.workers import Failure, available_cpus, run_all

# Hears how many simulations have ended, and how many there are.
Progress = Callable[[int, int], object]
KEPT = "result.json"
RESULT: TypeAdapter[Result] = TypeAdapter(Result)


def _software(setup: Setup) -> object:
    return setup.job, setup.kernel, setup.kernel_without


@dataclass(frozen=True)
class Runner:
    folder: Path
    jobs: int | None = None  # by default, the host's CPUs
    scheduler: str | None = None  # a Dask scheduler's address
    progress: Progress = lambda done, total: None
    # Name each folder by a hash of the task's inputs, and take the results that are already there.
    keeps: bool = False

    @property
    def processes(self) -> int:
        return self.jobs or available_cpus()

    def run(self, tasks: Iterable[Task]) -> dict[Task, Result]:
        # Workloads take longest, so they go first.
        ordered = sorted(dict.fromkeys(tasks), key=lambda task: task.is_attack)
        one_of_each = {_software(task.setup): task.setup for task in ordered}
        software = {key: Guest.of(setup) for key, setup in one_of_each.items()}
        guests = {task: software[_software(task.setup)] for task in ordered}
        places = {task: self._place(task, guests[task]) for task in ordered}

        done = {task: kept for task in ordered if (kept := self._kept(places[task]))}
        missing = [
            (task, guests[task], self.folder / places[task]) for task in ordered if task not in done
        ]
        reused = len(done)
        self.progress(0, len(missing))
        for task, answer in self._execute(missing):
            done[task] = result = (
                task.failed(answer.message) if isinstance(answer, Failure) else answer
            )
            record = result if isinstance(result, Cell) else result.leak
            record.folder = str(places[task])
            if self.keeps and record.status in (Status.OK, Status.UNSUPPORTED):
                write_atomically(self.folder / places[task] / KEPT, RESULT.dump_json(result))
            self.progress(len(done) - reused, len(missing))
        return done

    def _place(self, task: Task, guest: Guest) -> Path:
        return Path("cells", f"{task.name}-{task.fingerprint(guest)}" if self.keeps else task.name)

    def _kept(self, place: Path) -> Result | None:
        try:
            return (
                RESULT.validate_json((self.folder / place / KEPT).read_bytes())
                if self.keeps
                else None
            )
        except (OSError, ValidationError):
            return None

    def _execute(
        self, work: list[tuple[Task, Guest, Path]]
    ) -> Iterator[tuple[Task, Result | Failure]]:
        if self.scheduler and work:
            from wrongpath.experiments.cluster import run_on_cluster

            return run_on_cluster(self.scheduler, work)
        make_folder(self.folder)
        local = ((task, functools.partial(task.run, guest, folder)) for task, guest, folder in work)
        return run_all(local, self.processes)
