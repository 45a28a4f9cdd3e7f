"""The output folder: one command at a time, and what an earlier one left is never lost."""

import contextlib
import fcntl
import filecmp
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

from wrongpath import ledger
from wrongpath.errors import RequestError
from wrongpath.files import make_folder, write_atomically
from wrongpath.ledger import CELLS as CELLS
from wrongpath.ledger import EARLIER as EARLIER
from wrongpath.ledger import OF_ONE_RUN as OF_ONE_RUN
from wrongpath.ledger import PLAN as PLAN
from wrongpath.ledger import SUMMARIES as SUMMARIES

log = logging.getLogger("wrongpath")
_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


def earlier_folders(folder: Path) -> list[Path]:
    """The latest first."""
    numbered = (path for path in (folder / EARLIER).glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: -int(path.name))


def set_aside(folder: Path, names: Iterable[str]) -> Path | None:
    present = [name for name in names if os.path.lexists(folder / name)]
    if not present:
        return None
    aside = folder / EARLIER / str(1 + sum(int(path.name) for path in earlier_folders(folder)[:1]))
    for name in present:
        make_folder((aside / name).parent)
        (folder / name).rename(aside / name)
        _prune(folder, Path(name).parent)
    return aside


def _prune(folder: Path, below: Path) -> None:
    """Removes a subfolder and those above it, as far as they are empty."""
    with contextlib.suppress(OSError):
        for empty in (below, *below.parents)[:-1]:
            (folder / empty).rmdir()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other commands out. A command may lock its own folder again."""
    if folder.resolve() in _held.get():
        yield
        return
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    make_folder(folder)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RequestError(
                f"another wrongpath is writing to {folder}; choose another -d"
            ) from None
        except OSError:  # some network file systems have no locks
            pass
        stack.callback(_held.reset, _held.set(_held.get() | {folder.resolve()}))
        stack.callback(_remove_if_unused, folder, new)
        if not (folder / ledger.LEDGER).exists():
            ledger.note(folder)
        yield


def _remove_if_unused(folder: Path, made: list[Path]) -> None:
    with contextlib.suppress(OSError):
        if [path.name for path in folder.iterdir()] == [ledger.LEDGER]:
            (folder / ledger.LEDGER).unlink()
            for path in made:
                path.rmdir()


@contextlib.contextmanager
def claimed(folder: Path, plan: str | None, keeps_cells: bool = False) -> Iterator[None]:
    """Moves the results of any other plan into earlier/N. A plan of None is like no other."""
    with locked(folder):
        marker = folder / PLAN
        if plan is None or not marker.is_file() or marker.read_bytes() != plan.encode():
            if aside := set_aside(folder, _outdated(folder, keeps_cells)):
                log.warning("earlier results have moved to %s", aside)
            write_atomically(marker, (plan or "").encode())
        users = ledger.files_below(folder, ledger.FETCHED) - ledger.written(folder)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # the first error is the one to tell
                ledger.note(folder, ledger.files_below(folder, ledger.FETCHED) - users)


def _outdated(folder: Path, keeps_cells: bool) -> list[str]:
    """Our own files, and any file that has the name of one and would be overwritten."""
    names = [*SUMMARIES, *OF_ONE_RUN, CELLS]
    whole = [name for name in names if not (name in ledger.SHARED and (folder / name).is_dir())]
    places = set(ledger.SHARED) - ({CELLS} if keeps_cells else set())
    return [*whole, *sorted(n for n in ledger.written(folder) if Path(n).parts[0] in places)]


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Into subfolders that the user may use too. A file of theirs in the way is set aside."""
    if aside := set_aside(folder, sorted(contents.keys() - ledger.written(folder))):
        log.warning("your files with the names of new ones have moved to %s", aside)
    for name, content in contents.items():
        make_folder((folder / name).parent)
        write_atomically(folder / name, content)
    ledger.note(folder, contents)


@contextlib.contextmanager
def replacing(folder: Path, *names: str) -> Iterator[None]:
    """For files that are about to be written. The old ones stay in earlier/N if they differ."""
    with locked(folder):
        aside = set_aside(folder, names)
        try:
            yield
        finally:
            if aside:
                _keep_if_different(folder, aside, names)
        ledger.note(folder, names)


def _keep_if_different(folder: Path, aside: Path, names: Iterable[str]) -> None:
    for name in names:
        old, new = aside / name, folder / name
        if old.exists() and not new.exists():
            make_folder(new.parent)
            old.rename(new)
        elif old.exists() and filecmp.cmp(old, new, shallow=False):
            old.unlink()
    if any(path.is_file() for path in aside.rglob("*")):
        log.warning("earlier results have moved to %s", aside)
    else:
        shutil.rmtree(aside)
        with contextlib.suppress(OSError):
            aside.parent.rmdir()
