"""Which tasks share a boot, and the order in which this machine runs boots and tasks."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from wrongpath.experiments.tasks import Result, Task
from wrongpath.machine.power_on import Guest
from wrongpath.machine.shared_boot import Snapshot, boot_key, take_snapshot, with_snapshot
from wrongpath.workers import Failure, run_all

Work = Sequence[tuple[Task, Guest, Path]]


@dataclass(eq=False)
class Group:
    """Tasks whose boots are the same, each with its folder."""

    guest: Guest
    tasks: list[tuple[Task, Path]] = field(default_factory=list)

    @property
    def shares(self) -> bool:
        """Whether a snapshot would be used more than once."""
        first, _ = self.tasks[0]
        return _key(first) is not None and (len(self.tasks) > 1 or first.firmness)


def grouped(work: Work) -> list[Group]:
    """In the order of their first tasks."""
    groups: dict[object, Group] = {}
    for task, guest, folder in work:
        groups.setdefault(_key(task) or folder, Group(guest)).tasks.append((task, folder))
    return list(groups.values())


def _key(task: Task) -> object | None:
    """Sampling starts from power-on, and shares one run among its modes already."""
    return None if task.setup.job.switchable else boot_key(task.setup)


def run_here(work: Work, jobs: int) -> Generator[tuple[Task, Result | Failure], None, None]:
    """Yields each task's result as it ends.

    A boot has a process of its own, as a task has. If it fails, its tasks boot for themselves. One
    begins only when no task is ready, so that few snapshots are in memory at a time.
    """
    waiting = grouped(work)
    unbooted = {group for group in waiting if group.shares}
    booting: set[Group] = set()

    def draw() -> Iterator[tuple[Group | Task, Callable[[], object]] | None]:
        while waiting:
            group = next((each for each in waiting if each not in booting), None)
            if group is None:
                yield None
            elif group in unbooted:
                unbooted.remove(group)
                booting.add(group)
                yield group, functools.partial(take_snapshot, group.tasks[0][0].setup, group.guest)
            else:
                task, folder = group.tasks.pop(0)
                if not group.tasks:
                    waiting.remove(group)
                yield task, functools.partial(task.run, group.guest, folder)

    with closing(run_all(draw(), jobs)) as answers:
        for asker, answer in answers:
            if isinstance(asker, Group):
                snapshot = answer if isinstance(answer, Snapshot) else None
                asker.guest = with_snapshot(asker.guest, snapshot)
                booting.remove(asker)
            else:
                yield asker, cast(Result | Failure, answer)
