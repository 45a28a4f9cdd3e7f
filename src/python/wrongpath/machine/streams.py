"""The host's end of the guest program's standard streams, and of the serial console."""

import contextlib
import io
import os
import select
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.text import write_unless_closed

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
        if not 0 <= init_param < 2**64:
            raise RequestError(f"--init-param must be from 0 to 2**64 - 1, not {init_param}")
        stdout, stderr = (
            HostOutput(out.buffer if out else None) for out in (sys.stdout, sys.stderr)
        )
        return cls(standard_input(), stdout, stderr, warn, init_param=init_param)

    def muted(self, stdin: Reader) -> "Streams":
        """For a repeat of the run, or a fork of it."""
        return Streams(stdin, readfile=self.readfile, init_param=self.init_param)

    def skip_input(self, length: int) -> None:
        """For a restored guest, which has already read that much."""
        if isinstance(self.stdin, HostInput):
            self.stdin.unwanted += length
            return
        while length and (skipped := self.stdin(min(length, 2**20))) != b"":
            length -= len(skipped or b"")


class NobodyListens(Exception):
    """The program goes on printing long after its reader has gone."""


class HostOutput(io.BytesIO):
    """One of our own output streams. If its reader goes away, the program runs on unheard."""

    MOST_UNHEARD = 2**24

    def __init__(self, target: BinaryIO | None) -> None:
        self._target = target
        self._unheard: int | None = None

    def write(self, data: Any, /) -> int:
        if self._unheard is None:
            self._unheard = None if write_unless_closed(self._target, data) else 0
        else:
            self._unheard += len(data)
            if self._unheard - len(data) <= self.MOST_UNHEARD < self._unheard:
                raise NobodyListens
        return len(data)


class HostInput:
    """Reads a file descriptor, without hanging on a pipe that stays silent.

    A simulation puts a SteadyInput in front of it, so that the guest's behaviour does not depend on
    when the data comes, or on how the host happened to split it.
    """

    PATIENCE_SECONDS = 0.25

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unwanted = 0  # bytes to throw away first

    def __call__(self, length: int) -> bytes | None:
        data = b""
        while len(data) < length:
            more = self.read_within(length - len(data), self.PATIENCE_SECONDS)
            if not more:
                return data or more
            data += more
        return data

    def read_within(self, length: int, seconds: float) -> bytes | None:
        """As a Reader, but with whatever comes first."""
        while select.select([self.descriptor], [], [], seconds)[0]:
            data = os.read(self.descriptor, min(self.unwanted, 2**20) or length)
            if not (data and self.unwanted):
                return data
            self.unwanted -= len(data)
        return None

    def let_go(self) -> None:
        """For a fork. If it kept a writing end that our own process holds, no end would come."""
        ours = os.fstat(self.descriptor)
        for link in list(Path("/proc/self/fd").iterdir()):
            with contextlib.suppress(OSError):  # the listing had a descriptor of its own
                if os.path.samestat(os.fstat(int(link.name)), ours):
                    os.close(int(link.name))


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
