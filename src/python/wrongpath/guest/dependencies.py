"""Tells whether the files that something was made from are still as they were."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wrongpath.guest.cache import digest_of_large_file

# File systems keep coarse times, so a file that is younger could change again and keep its stamp.
SETTLING_NS = 2 * 10**9
LARGE = 2**20
UNSETTLED, ABSENT = "", "absent"


def stamp(path: str) -> str:
    """Differs after any change to a file, or to the list of a folder's entries."""
    try:
        status = os.stat(path)  # noqa: PTH116 (every run takes hundreds, and Path is slow)
    except OSError:
        return ABSENT
    if time.time_ns() - status.st_ctime_ns < SETTLING_NS:
        return UNSETTLED
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def unchanged(path: str, earlier_stamp: str) -> bool:
    """False only means that the path may have changed."""
    return earlier_stamp != UNSETTLED and stamp(path) == earlier_stamp


def content(path: str) -> str:
    """A hash of a file."""
    try:
        if Path(path).stat().st_size > LARGE and stamp(path) != UNSETTLED:
            return digest_of_large_file(Path(path).absolute())
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ABSENT


@dataclass
class Dependencies:
    """The files that a tool read, and the folders in which a new file would hide one of them."""

    names: list[str]  # those that matter in a folder
    files: dict[str, list[str]]  # a stamp and a hash for each
    folders: dict[str, list[str]]  # a stamp for each, then which of the names it holds

    @classmethod
    def of(
        cls, files: Iterable[str], folders: Iterable[str], names: Iterable[str]
    ) -> "Dependencies":
        made = cls(sorted(set(names)), {}, {})
        made.files = {path: made._file(path) for path in files}
        made.folders = {path: made._folder(path) for path in folders}
        return made

    def now(self) -> "Dependencies | None":
        """None if anything has changed. Otherwise the same, with today's stamps."""
        fresh = Dependencies(self.names, dict(self.files), dict(self.folders))
        for table, look in ((fresh.files, self._file), (fresh.folders, self._folder)):
            for path, earlier in table.items():
                if not unchanged(path, earlier[0]):
                    table[path] = look(path)
                    if table[path][1:] != earlier[1:]:
                        return None
        return fresh

    def changed_after(self, time_ns: int) -> bool:
        found = (f"{folder}/{name}" for folder, each in self.folders.items() for name in each[1:])
        for path in (*self.files, *found):
            with contextlib.suppress(OSError):
                if time_ns < Path(path).stat().st_ctime_ns <= time.time_ns():
                    return True
        return False

    def _file(self, path: str) -> list[str]:
        return [stamp(path), content(path)]

    def _folder(self, path: str) -> list[str]:
        before = stamp(path)
        try:
            return [before, *sorted(set(self.names).intersection(os.listdir(path)))]  # noqa: PTH208
        except OSError:
            return [before]
