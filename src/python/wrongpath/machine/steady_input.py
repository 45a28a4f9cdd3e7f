"""Makes a run's figures independent of how fast its input comes.

The guest gets its input in full pieces, and its clock stands still until each piece is there. But
the sender may be waiting for an answer, or the program may be able to end on what has come. So
while the run waits, a fork of it goes ahead on the part that has come, and that fork's output is
shown. The run itself then keeps quiet until it has caught up.
"""

import contextlib
import io
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

from wrongpath.machine.m5ops import LATE_INPUT, Served
from wrongpath.machine.streams import HostInput, Streams

if TYPE_CHECKING:  # few runs should wait for it to load
    from multiprocessing.connection import Connection

# Once a fork has shown this many bytes, the run goes on with what has come, and catches up.
MOST_SHOWN = 2**24


class Asks(NamedTuple):
    """A fork wants input, and would wait this long for it."""

    seconds: float


class Prints(NamedTuple):
    stream: int  # 0 for standard output, and 1 for standard error
    data: bytes


class SteadyInput:
    """A reader that stands between a run and our standard input."""

    def __init__(self, run: Served, go_on: Callable[[Streams, Path], object]) -> None:
        """In a fork, `go_on` asks for input again, and then runs to the end in that folder."""
        self._run, self._go_on = run, go_on
        self._source = cast(HostInput, run.streams.stdin)
        self._outputs = [_Ahead(out, run) for out in (run.streams.stdout, run.streams.stderr)]
        self._arrived = bytearray()  # and not passed on
        self._at_end = False
        self._replay: deque[int] = deque()  # the sizes of the pieces that a fork was given
        self._needs_no_more = False

    def streams(self) -> Streams:
        stdout, stderr = (cast(BinaryIO, output) for output in self._outputs)
        return replace(self._run.streams, stdin=self, stdout=stdout, stderr=stderr)

    def __call__(self, length: int) -> bytes | None:
        run = self._run
        if run.machine.cycle - run.state.only_asking_since > run.idle_limit:
            self._needs_no_more = False
        if not (self._replay or self._needs_no_more):
            self._wait_for(length)
        if self._replay:
            return self._take(min(length, self._replay.popleft())) or None
        return self._take(length) or (b"" if self._at_end else None)

    def _take(self, length: int) -> bytes:
        piece = bytes(self._arrived[:length])
        del self._arrived[:length]
        return piece

    def _has(self, length: int) -> bool:
        return self._at_end or len(self._arrived) >= length

    def _read(self, length: int, seconds: float) -> None:
        more = self._source.read_within(length - len(self._arrived), seconds)
        self._arrived += more or b""
        self._at_end = more == b""

    def _wait_for(self, length: int) -> None:
        deadline = time.monotonic() + self._source.PATIENCE_SECONDS
        while not self._has(length) and (left := deadline - time.monotonic()) > 0:
            self._read(length, left)
        if self._has(length):
            return
        shown = self._shown()
        with self._fork() as fork:
            pieces, cycles = self._preview(fork, length)
        if not self._has(length):
            self._needs_no_more = self._shown() < MOST_SHOWN  # and so the fork has ended
            self._run.warn_once(LATE_INPUT)
        if self._shown() > shown and (self._arrived or self._at_end):
            with self._fork(last_cycle=cycles + self._run.core_hz) as fork:
                if not self._prints_the_same(fork):
                    self._run.warn_once(LATE_INPUT)
                    self._replay.extend(pieces)

    def _shown(self) -> int:
        return sum(len(output.shown) for output in self._outputs)

    def _preview(self, fork: "Connection", length: int) -> tuple[list[int], int]:
        """Until the input is there, or the fork has ended.

        Returns the sizes of the answers that the fork got, and the cycle of its last output.
        """
        from multiprocessing.connection import wait

        pieces: list[int] = []
        printed, given, last_output = [0, 0], 0, 0
        answer_by: float | None = None
        while not self._has(length) and self._shown() < MOST_SHOWN:
            left = None if answer_by is None else max(0, answer_by - time.monotonic())
            if left is not None and (left == 0 or len(self._arrived) > given):
                fork.send(bytes(self._arrived[given:]) or None)
                pieces.append(len(self._arrived) - given)
                given, answer_by = len(self._arrived), None
            elif fork not in wait([fork, self._source.descriptor], left):
                self._read(length, 0)
            else:
                match _next_from(fork):
                    case Asks(seconds), _:
                        answer_by = time.monotonic() + seconds
                    case Prints(stream, data), last_output:
                        self._outputs[stream].show(printed[stream], data)
                        printed[stream] += len(data)
                    case _:
                        break
                self._read(length, 0)  # a fork that prints without a pause must not starve this
        return pieces, last_output

    def _prints_the_same(self, fork: "Connection") -> bool:
        """Whether the program, given all that has come in one piece, prints what has been shown."""
        expected = [bytearray(output.shown) for output in self._outputs]
        piece = bytes(self._arrived)
        while any(expected):
            match _next_from(fork):
                case Asks(), _:
                    fork.send(piece or (b"" if self._at_end else None))
                    piece = b""
                case Prints(stream, data), _ if _agree(expected[stream], data):
                    del expected[stream][: len(data)]
                case _:
                    return False
        return True

    @contextlib.contextmanager
    def _fork(self, last_cycle: int | None = None) -> Iterator["Connection"]:
        from wrongpath.workers import conversation

        with TemporaryDirectory() as scratch:

            def go_ahead(parent: "Connection") -> None:
                self._source.let_go()
                self._go_on(_forwarded(self._run, parent, last_cycle), Path(scratch))

            with conversation(go_ahead) as fork:
                yield fork


def _forwarded(run: Served, parent: "Connection", last_cycle: int | None) -> Streams:
    """A fork's streams. While its program waits for input, time passes as it does outside."""
    asked = run.machine.cycle

    def ask(length: int) -> bytes | None:
        nonlocal asked
        before, asked = asked, run.machine.cycle
        if last_cycle is not None and asked > last_cycle:
            raise SystemExit
        seconds = (asked - before) / run.core_hz if run.state.input_awaited else 0
        parent.send((Asks(seconds), asked))
        return cast(bytes | None, parent.recv())

    class Output(io.BytesIO):
        def __init__(self, stream: int) -> None:
            self._stream = stream

        def write(self, data: Any, /) -> int:
            parent.send((Prints(self._stream, bytes(data)), run.machine.cycle))
            return len(data)

    return replace(run.streams.muted(ask), stdout=Output(0), stderr=Output(1))


def _next_from(fork: "Connection") -> tuple[Asks | Prints | None, int]:
    """With the cycle at which it happened. None once the fork has ended."""
    try:
        return cast(tuple[Asks | Prints, int], fork.recv())
    except EOFError:
        return None, 0


def _agree(one: bytearray, other: bytes) -> bool:
    return one[: len(other)] == other[: len(one)]


class _Ahead(io.BytesIO):
    """An output stream that has already shown some of what is still to be written to it."""

    def __init__(self, target: BinaryIO, run: Served) -> None:
        self._target, self._run = target, run
        self.shown = bytearray()

    def show(self, position: int, data: bytes) -> None:
        """`position` counts from the last byte that was really written."""
        new = data[len(self.shown) - position :]
        self.shown += new
        self._pass_on(new)

    def write(self, data: Any, /) -> int:
        if not _agree(self.shown, data):
            self._run.warn_once(
                "what the program printed while it waited for input is not quite what it printed "
                "in the run that was measured; give it its input from a file"
            )
        new = data[len(self.shown) :]
        del self.shown[: len(data)]
        self._pass_on(new)
        return len(data)

    def _pass_on(self, data: bytes) -> None:
        self._target.write(data)
        self._target.flush()
