"""The host's end of the guest program's standard streams, and of the serial console."""

import io
import os
import select
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from wrongpath.errors import WrongpathError

# Returns up to that many bytes, b"" at the end, or None if there are none yet.
Reader = Callable[[int], bytes | None]


def no_input(length: int) -> bytes:
    return b""


class Tail(io.BytesIO):
    """Keeps at least the last so many bytes, and at most twice as many."""

    def __init__(self, kept: int = 2**24) -> None:
        super().__init__()
        self._kept = kept

    def write(self, data: Any) -> int:
        super().write(data)
        if self.tell() > 2 * self._kept:
            end = self.getvalue()[-self._kept :]
            self.seek(0)
            super().write(end)
            self.truncate()
        return len(data)


@dataclass
class Streams:
    stdin: Reader = no_input
    stdout: BinaryIO = field(default_factory=Tail)
    stderr: BinaryIO = field(default_factory=Tail)
    warn: Callable[[str], None] = lambda message: None
    readfile: bytes = b""  # what `m5 readfile` gets
    init_param: int = 0  # what `m5 initparam` gets

    @classmethod
    def of_this_process(cls, warn: Callable[[str], None], init_param: int = 0) -> "Streams":
        stdout, stderr = sys.stdout.buffer, sys.stderr.buffer
        return cls(standard_input(), stdout, stderr, warn, init_param=init_param)


class HostInput:
    """Reads a file descriptor for the guest, without hanging on a pipe that stays silent.

    Reads are filled completely when the data keeps coming, so that the guest's behaviour does not
    depend on how the host happened to split it.
    """

    PATIENCE_SECONDS = 0.25

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._silent = False

    def __call__(self, length: int) -> bytes | None:
        data = b""
        while len(data) < length:
            timeout = 0 if self._silent else self.PATIENCE_SECONDS
            self._silent = not select.select([self._descriptor], [], [], timeout)[0]
            if self._silent:
                return data or None
            if not (more := os.read(self._descriptor, length - len(data))):
                break
            data += more
        return data


class RecordedInput:
    """Passes input on, and can give a second run the same answers."""

    def __init__(self, source: Reader) -> None:
        self._source = source
        self._answers: list[bytes | None] = []

    def __call__(self, length: int) -> bytes | None:
        self._answers.append(self._source(length))
        return self._answers[-1]

    def unchanged(self, length: int) -> bytes | None:
        """For a fork that runs ahead, and must not take what the first run has yet to read."""
        if not self._answers or self._answers[-1]:
            raise WrongpathError("the program's input has not been read yet")
        return self._answers[-1]

    def replay(self) -> Reader:
        answers = iter(self._answers)
        return lambda length: next(answers, b"")


def standard_input() -> Reader:
    """Ours, unless it is a terminal: then the guest's is empty."""
    try:
        unusable = os.isatty(0) or stat.S_ISDIR(os.fstat(0).st_mode)
        if not unusable:
            os.read(0, 0)
    except OSError:
        unusable = True
    return no_input if unusable else HostInput(0)
