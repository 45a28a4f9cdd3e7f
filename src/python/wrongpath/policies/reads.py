"""Learns from the interpreter which files a policy in Python reads, besides its modules."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from wrongpath.guest.dependencies import content

# A frame is a policy's if its builtins hold this key.
MARK = "__wrongpath_reads__"
OPENS = frozenset({"open", "sqlite3.connect", "ctypes.dlopen"})
# No hash of a file covers what these return.
OPAQUE = {
    "os.listdir": "the list of a folder",
    "os.scandir": "the list of a folder",
    "os.system": "the output of a command",
    "subprocess.Popen": "the output of a command",
}


class Reads:
    def __init__(
        self,
        own_builtins: dict[str, Any],
        is_data: Callable[[str], bool],
        handed: Mapping[str, str] | None,
        unforeseen: set[str],
    ) -> None:
        """`handed` has the files that the digest covers, with their hashes."""
        self.files: dict[str, str] = {}
        self._is_data, self._handed, self._unforeseen = is_data, handed, unforeseen
        self._written: set[str] = set()
        self._busy = False
        own_builtins[MARK] = self
        _listen()

    def note(self, path: str) -> None:
        if path in self.files or path in self._written:
            return
        file = Path(path)
        if path.startswith(("/proc/", "/sys/")) or (file.exists() and not file.is_file()):
            self._unforeseen.add(path)
            return
        self.files[path] = found = content(path)
        if self._handed is None:
            return
        if path not in self._handed:
            self._unforeseen.add(path)
        elif found != self._handed[path]:
            del self.files[path]
            raise RuntimeError(
                f"{path} has changed since the command began, or is not on this host"
            )

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            if event in OPAQUE:
                self._unforeseen.add(OPAQUE[event])
            elif isinstance(arguments[0], str | bytes | os.PathLike):
                self._opened(os.fsdecode(arguments[0]), arguments[2] if event == "open" else 0)
        finally:
            self._busy = False

    def _opened(self, path: str, flags: int) -> None:
        with contextlib.suppress(ValueError):
            path = importlib.util.source_from_cache(path)
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._written.add(path)
        elif not flags & os.O_WRONLY and self._is_data(str(Path(path).absolute())):
            self.note(path)


@functools.cache
def _listen() -> None:
    """Python cannot take a listener away, so there is one for all policies."""

    def listener(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in OPENS and event not in OPAQUE:
            return
        frame: FrameType | None = sys._getframe().f_back
        # What the import system reads, or a library as it is imported, is not the policy's data.
        while frame and frame.f_code.co_name not in ("_find_and_load", "_import"):
            if reads := frame.f_builtins.get(MARK):
                reads._hear(event, arguments)
                return
            frame = frame.f_back

    sys.addaudithook(listener)
