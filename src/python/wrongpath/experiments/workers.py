"""Runs tasks side by side, each in a process of its own, so that one crash loses one task."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from wrongpath.errors import WrongpathError

Key = TypeVar("Key")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    message: str


def available_cpus() -> int:
    return len(os.sched_getaffinity(0))


def run_all(
    tasks: Mapping[Key, Callable[[], Result]], jobs: int
) -> Iterator[tuple[Key, Result | Failure]]:
    """Starts the tasks in order, and yields each one's result as it ends."""
    context = multiprocessing.get_context("fork")
    waiting = list(tasks.items())
    running: dict[Connection, tuple[Key, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                key, task = waiting.pop(0)
                ours, theirs = context.Pipe(duplex=False)
                running[ours] = (key, context.Process(target=_work, args=(task, theirs)))
                running[ours][1].start()
                theirs.close()
            for ready in cast(list[Connection], wait(list(running))):
                key, process = running.pop(ready)
                yield key, _collect(ready, process)
    finally:
        for _, process in running.values():
            if process.pid:
                process.kill()
                process.join()


def _work(task: Callable[[], object], answer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    try:
        answer.send(task())
    except (WrongpathError, OSError) as error:
        answer.send(Failure(str(error)))


def _collect(answer: Connection, process: BaseProcess) -> Result | Failure:
    with answer:
        try:
            return cast(Result, answer.recv())
        except EOFError:
            process.join()
            return Failure(f"the simulator's process died with status {process.exitcode}")
        finally:
            process.join()
