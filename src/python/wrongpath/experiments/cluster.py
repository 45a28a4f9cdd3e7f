"""Runs tasks on a Dask cluster. Guests go out and files come back over the wire."""

import contextlib
import functools
import multiprocessing
import pickle
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.boots import Group, Work, grouped
from wrongpath.experiments.tasks import Result, Task, source_digest
from wrongpath.files import confined, make_folder, write_atomically
from wrongpath.machine.power_on import Guest
from wrongpath.machine.shared_boot import Snapshot, take_snapshot, with_snapshot
from wrongpath.workers import Failure, run_apart

CONNECT_SECONDS = 15


def run_on_cluster(address: str, work: Work) -> Iterator[tuple[Task, Result | Failure]]:
    """Yields each task's result as it ends. A task whose worker dies runs again on another."""
    try:
        import distributed
    except ImportError:
        raise RequestError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RequestError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    with client, warnings.catch_warnings():
        # A guest is a task, not scattered data, so that it outlives the worker that first held it.
        warnings.filterwarnings("ignore", "Sending large graph")
        guests = {guest.digest: guest for _, guest, _ in work}
        sent = {
            name: client.submit(_unpack, zlib.compress(pickle.dumps(guest), 1), key=f"guest-{name}")
            for name, guest in guests.items()
        }
        futures = {
            future: place
            for group in grouped(work)
            for future, place in _submit(client, group, sent[group.guest.digest])
        }
        for future in dask.as_completed(futures, loop=client.loop):
            task, folder = futures.pop(future)
            try:
                result, files = future.result()
            except Exception as error:  # whatever went wrong there fails only this cell
                yield task, Failure(f"on the cluster: {error}")
                continue
            for name, content in files.items():
                if path := confined(folder, name):
                    make_folder(path.parent)
                    write_atomically(path, content)
            yield task, result


def _submit(client: Any, group: Group, guest: Any) -> Iterator[tuple[Any, tuple[Task, Path]]]:
    """Only its tasks refer to a group's boot, so Dask frees the snapshot once they have ended."""
    first, snapshot = pickle.dumps(group.tasks[0][0]), None
    if group.shares:
        snapshot = client.submit(_boot, first, guest, source_digest(), pure=False)
    for task, folder in group.tasks:
        arguments = pickle.dumps(task), guest, snapshot, source_digest()
        yield client.submit(_run, *arguments, pure=False), (task, folder)


def _unpack(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))


def _boot(task: bytes, guest: Guest, version: str) -> Snapshot | None:
    """Whatever goes wrong here, each of the tasks meets and reports for itself."""
    with contextlib.suppress(WrongpathError, OSError, MemoryError):
        if version == source_digest():
            return take_snapshot(pickle.loads(task).setup, guest)
    return None


def _run(
    task: bytes, guest: Guest, snapshot: Snapshot | None, version: str
) -> tuple[Result | Failure, dict[str, bytes]]:
    if version != source_digest():
        raise WrongpathError("the worker has another version of wrongpath")
    # Sampling forks, which a daemon may not, lest it leave orphans. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    with tempfile.TemporaryDirectory() as scratch:
        cell: Task = pickle.loads(task)
        work = functools.partial(cell.run, with_snapshot(guest, snapshot), Path(scratch))
        # A policy gets a process of its own, which is ended if it gets stuck.
        result = run_apart(work) if cell.setup.policy else work()
        written = (path for path in Path(scratch).rglob("*") if path.is_file())
        return result, {str(path.relative_to(scratch)): path.read_bytes() for path in written}
