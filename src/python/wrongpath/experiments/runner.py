"""Runs tasks on this machine or on a Dask cluster, and keeps what is finished."""

import functools
import shutil
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from wrongpath.experiments.boots import Work, run_here
from wrongpath.experiments.results import Cell, Leak, as_text
from wrongpath.experiments.tasks import Estimates, Result, Task
from wrongpath.files import make_folder, write_atomically
from wrongpath.folder import CELLS, claimed, earlier_folders, log
from wrongpath.guest.cache import digest
from wrongpath.machine.power_on import Guest, Software
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile
from wrongpath.policies import PolicySource
from wrongpath.workers import Failure, available_cpus

# Hears how many simulations have ended, and how many there are.
Progress = Callable[[int, int], object]
KEPT, INPUTS = "result.json", "inputs.hash"
RESULT: TypeAdapter[Result] = TypeAdapter(Result)


@dataclass(frozen=True)
class Runner:
    """A cell that `folder` already holds, from the same inputs, is not run again."""

    folder: Path
    jobs: int | None = None  # by default, the host's CPUs
    scheduler: str | None = None  # a Dask scheduler's address
    progress: Progress = lambda done, total: None
    # Put a hash of its inputs into each cell's name, so that many versions of it can lie together.
    keeps: bool = False
    reuses: bool = True
    build: Callable[[Software], Guest] = Software.build
    guests: dict[Software, Guest] = field(default_factory=dict, compare=False, repr=False)
    _designs: dict[Profile, tuple[Any, ...]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @property
    def processes(self) -> int:
        return self.jobs or available_cpus()

    def claim(self, tasks: Iterable[Task], *more: object) -> AbstractContextManager[None]:
        """Takes the folder for these tasks, and whatever `more` also decides the results."""
        plan = digest([*map(self._fingerprint, tasks), repr(more)])
        return claimed(self.folder, plan, self.keeps)

    def run(self, tasks: Iterable[Task]) -> dict[Task, Result]:
        pin = functools.cache(PolicySource.pinned)  # an edit from here on changes no cell
        tasks = (task.with_pinned_policy(pin).with_designs(self._designs) for task in tasks)
        ordered = sorted(dict.fromkeys(tasks), key=lambda task: task.bulk, reverse=True)
        inputs = {task: self._fingerprint(task) for task in ordered}
        names = Counter(task.name for task in ordered)
        places = {
            task: Path(CELLS, task.name + f"-{inputs[task]}" * (self.keeps or names[task.name] > 1))
            for task in ordered
        }
        done = {task: kept for task in ordered if (kept := self._kept(places[task], inputs[task]))}
        if reused := len(done):
            log.warning("%d of %d simulations are taken from %s", reused, len(ordered), self.folder)
        missing = [
            (task, self._guest(task), self.folder / places[task])
            for task in ordered
            if task not in done
        ]
        for _, _, place in missing:
            (place / INPUTS).unlink(missing_ok=True)
        self.progress(0, len(missing))
        with closing(self._execute(missing)) as answers:
            for task, answer in answers:
                result = task.failed(answer.message) if isinstance(answer, Failure) else answer
                done[task] = self._keep(result, places[task], inputs[task])
                self.progress(len(done) - reused, len(missing))
        return done

    def _guest(self, task: Task) -> Guest:
        software = Software.of(task.setup)
        if software not in self.guests:
            self.guests[software] = self.build(software)
        return self.guests[software]

    def _fingerprint(self, task: Task) -> str:
        return task.with_designs(self._designs).fingerprint(self._guest(task))

    def _keep(self, result: Result, place: Path, inputs: str) -> Result:
        records = _records(result)
        for record in records:
            record.folder = as_text(str(place))
        ended = all(record.status in (Status.OK, Status.UNSUPPORTED) for record in records)
        if ended and not any(record.unforeseen_inputs for record in records):
            write_atomically(self.folder / place / KEPT, RESULT.dump_json(result))
            write_atomically(self.folder / place / INPUTS, inputs.encode())
        return result

    def _kept(self, place: Path, inputs: str) -> Result | None:
        for folder in (self.folder, *earlier_folders(self.folder)) if self.reuses else ():
            with suppress(OSError, ValidationError):
                if (folder / place / INPUTS).read_bytes() == inputs.encode():
                    result = RESULT.validate_json((folder / place / KEPT).read_bytes())
                    if folder != self.folder:
                        logs = shutil.ignore_patterns(INPUTS)
                        shutil.copytree(
                            folder / place, self.folder / place, ignore=logs, dirs_exist_ok=True
                        )
                        self._keep(result, place, inputs)
                    return result
        return None

    def _execute(self, work: Work) -> Generator[tuple[Task, Result | Failure], None, None]:
        if self.scheduler and work:
            from wrongpath.experiments.cluster import run_on_cluster

            yield from run_on_cluster(self.scheduler, work)
            return
        make_folder(self.folder)
        yield from run_here(work, self.processes)


def _records(result: Result) -> list[Cell | Leak]:
    if isinstance(result, Estimates):
        return list(result.by_mode.values())
    return [result if isinstance(result, Cell) else result.leak]
