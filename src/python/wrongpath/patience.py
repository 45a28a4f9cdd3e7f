"""Lets a process see that its worker is stuck in one call of a user's policy.

The two share a page, on which the worker shows the call that it is in. Running out of patience
only ever fails a task, so the host's speed changes no figure.
"""

import contextlib
import ctypes
import itertools
import json
import mmap
import os
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

POLL_SECONDS = 0.5
DEFAULT_SECONDS = 60
# The call's number, which is 0 between calls, and its name. HookCall in the engine writes them too.
CALL = struct.Struct("Q24s")
SIZE = 2**16

_page = mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)
_numbers = itertools.count(2**63)  # the engine counts from 1


def expect(seconds: int, places: Mapping[str, str], advice: str) -> None:
    """Sets how long one call may take from now on. `places` has the file and line of each hook."""
    text = json.dumps([seconds, places, advice]).encode()[: SIZE - CALL.size - 1] + b"\0"
    _page[CALL.size : CALL.size + len(text)] = text


@contextlib.contextmanager
def call(name: str) -> Iterator[None]:
    """For a policy's code that Python runs, and not the engine."""
    CALL.pack_into(_page, 0, next(_numbers), name.encode())
    try:
        yield
    finally:
        end_call()


def end_call() -> None:
    CALL.pack_into(_page, 0, 0, b"")


class Watch:
    """Make it before the worker is forked."""

    def __init__(self) -> None:
        self._page = mmap.mmap(-1, SIZE)
        self._number = 0
        self._cpu_before = self._asleep = self._polled = 0.0

    def submit(self) -> None:
        """Call in the worker."""
        from wrongpath._engine import show_hook_calls_at

        global _page
        self._page[CALL.size :] = _page[CALL.size :]
        _page = self._page
        show_hook_calls_at(ctypes.addressof(ctypes.c_char.from_buffer(_page)))

    def complaint(self, pid: int) -> str:
        """Empty unless the worker is stuck. Time in which it waits for the host does not count."""
        now = time.monotonic()
        elapsed, self._polled = min(now - self._polled, 2 * POLL_SECONDS), now
        number, padded = CALL.unpack_from(self._page)
        if not number:
            return ""
        state, cpu = _state_and_cpu_seconds(pid)
        if number != self._number:
            self._number, self._cpu_before, self._asleep = number, cpu, 0
            return ""
        self._asleep += elapsed if state == "S" else 0
        seconds, places, advice = self._expected()
        if cpu - self._cpu_before + self._asleep < seconds:
            return ""
        name = padded.rstrip(b"\0").decode(errors="replace")
        what = places.get(name, f"the policy's {name}()")
        return f"{what} is stuck: it has not returned after {seconds} s{advice and f' ({advice})'}"

    def _expected(self) -> tuple[int, dict[str, str], str]:
        try:
            seconds, places, advice = json.loads(self._page[CALL.size :].partition(b"\0")[0])
        except ValueError:
            return DEFAULT_SECONDS, {}, ""
        return seconds, places, advice


def _state_and_cpu_seconds(pid: int) -> tuple[str, float]:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return fields[0].decode(), (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
