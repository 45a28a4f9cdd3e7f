"""The output folder: one command at a time, and what an earlier one left is never lost."""

import contextlib
import fcntl
import filecmp
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.files import make_folder, write_atomically

EARLIER, CELLS, PLAN = "earlier", "cells", ".plan"
SUMMARIES = ("results.json", "results.csv", "provenance.json", "report.html", "figures", "tables")
OF_ONE_RUN = ("stats.txt", "config.json", "console.log", "trace.txt", "files")

log = logging.getLogger("wrongpath")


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
    return aside


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RequestError(
                f"another wrongpath is writing to {folder}; choose another -d"
            ) from None
        except OSError:  # some network file systems have no locks
            pass
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def claimed(folder: Path, plan: str | None, keeps_cells: bool = False) -> Iterator[None]:
    """Moves the results of any other plan into earlier/N. A plan of None is like no other."""
    with _locked(folder):
        marker = folder / PLAN
        if plan is None or not marker.is_file() or marker.read_bytes() != plan.encode():
            # Without our marks here, a subfolder with one of our names is the user's own.
            ours = any((folder / name).exists() for name in (PLAN, "results.json", "config.json"))
            names = [*SUMMARIES, *OF_ONE_RUN, *([] if keeps_cells else [CELLS])]
            overwritten = [name for name in names if ours or not (folder / name).is_dir()]
            if aside := set_aside(folder, overwritten):
                log.warning("earlier results have moved to %s", aside)
            write_atomically(marker, (plan or "").encode())
        yield


@contextlib.contextmanager
def replacing(folder: Path, *names: str) -> Iterator[None]:
    """For files that are about to be written. The old ones stay in earlier/N if they differ."""
    make_folder(folder)
    aside = set_aside(folder, names)
    try:
        yield
    finally:
        for name in names if aside else ():
            assert aside
            old, new = aside / name, folder / name
            if old.exists() and not new.exists():
                old.rename(new)
            elif old.exists() and filecmp.cmp(old, new, shallow=False):
                old.unlink()
        if aside and any(path.is_file() for path in aside.rglob("*")):
            log.warning("earlier results have moved to %s", aside)
        elif aside:
            shutil.rmtree(aside)
            with contextlib.suppress(OSError):
                aside.parent.rmdir()
