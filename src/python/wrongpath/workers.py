"""Runs tasks side by side, each in a process of its own, so that one crash loses one task."""

import contextlib
import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar, cast

from wrongpath.errors import OUT_OF_MEMORY, RequestError, WrongpathError
from wrongpath.patience import POLL_SECONDS, Watch, end_call
from wrongpath.processes import end_with

Key = TypeVar("Key")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    message: str
    bad_request: bool = False
    signal: int = 0  # that killed the task's process


def available_cpus() -> int:
    return len(os.sched_getaffinity(0))


def run_all(
    tasks: Iterable[tuple[Key, Callable[[], Result]] | None], jobs: int
) -> Generator[tuple[Key, Result | Failure], None, None]:
    """Yields each task's result as it ends. A task is forked as soon as it is drawn.

    None among the tasks means that no more can start until a running one has ended. A task
    that is stuck in a policy's hook is killed, and fails.
    """
    context = multiprocessing.get_context("fork")
    waiting = iter(tasks)
    running: dict[Connection, tuple[Key, BaseProcess, Watch]] = {}
    try:
        while True:
            while len(running) < jobs and (drawn := next(waiting, None)):
                key, task = drawn
                ours, theirs = context.Pipe(duplex=False)
                watch = Watch()
                worker = context.Process(target=_work, args=(task, theirs, os.getpid(), watch))
                running[ours] = key, worker, watch
                worker.start()
                theirs.close()
            if not running:
                return
            yield from _next_to_end(running)
    finally:
        for _, process, _ in running.values():
            _kill(process)


def run_apart(task: Callable[[], Result]) -> Result | Failure:
    """One task, in a process of its own."""
    ((_, result),) = run_all([(None, task)], 1)
    return result


@contextlib.contextmanager
def conversation(body: Callable[[Connection], object]) -> Iterator[Connection]:
    """Forks `body`, which gets the other end of the connection and is killed on leaving."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    parent = os.getpid()

    def talk() -> None:
        _become_worker(parent)
        with contextlib.suppress(WrongpathError, OSError, MemoryError):  # the parent sees it end
            body(theirs)

    worker = context.Process(target=talk)
    with ours:
        with theirs:
            worker.start()
        try:
            yield ours
        finally:
            _kill(worker)
            end_call()  # its calls of a policy are watched as this process's own


def _next_to_end(
    running: dict[Connection, tuple[Key, BaseProcess, Watch]],
) -> Iterator[tuple[Key, Any]]:
    """Waits for at least one."""
    before = len(running)
    while len(running) == before:
        for ready in cast(list[Connection], wait(list(running), POLL_SECONDS)):
            key, process, _ = running.pop(ready)
            yield key, _collect(ready, process)
        for answer, (key, process, watch) in list(running.items()):
            if process.is_alive() and (complaint := watch.complaint(cast(int, process.pid))):
                del running[answer]
                _kill(process)
                answer.close()
                yield key, Failure(complaint)


def _kill(process: BaseProcess) -> None:
    if process.pid:
        process.kill()
        process.join()


def _become_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(parent)
    gc.freeze()  # searching the parent's objects would copy every page that holds one


def _work(task: Callable[[], object], answer: Connection, parent: int, watch: Watch) -> None:
    _become_worker(parent)
    watch.submit()
    try:
        answer.send(task())
    except (WrongpathError, OSError) as error:
        answer.send(Failure(str(error), isinstance(error, RequestError)))
    except MemoryError:
        answer.send(Failure(OUT_OF_MEMORY))


def _collect(answer: Connection, process: BaseProcess) -> Result | Failure:
    with answer:
        try:
            return cast(Result, answer.recv())
        except EOFError:
            process.join()
            status = process.exitcode or 0
            return Failure(
                f"the simulator's process died with status {status}", signal=max(0, -status)
            )
        finally:
            process.join()
