"""What the host knows of a run while it goes on, and once it has ended."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from wrongpath._engine import NEVER as NEVER
from wrongpath.machine.meter import Reading


class _Bounded:
    """Has pydantic check a count when it reads a checkpoint. Other runs need not import it."""

    def __init__(self, bits: int) -> None:
        self._bits = bits

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> Any:
        return handler(source) | {"ge": 0, "lt": 2**self._bits}


Count = Annotated[int, _Bounded(62)]
Register = Annotated[int, _Bounded(32)]


class Status(enum.StrEnum):
    OK = "ok"  # the program ended, whatever its exit status
    UNSUPPORTED = "unsupported"  # this kernel or CPU lacks the mode
    LIMIT = "limit"
    FAILED = "failed"


@dataclass
class Event:
    """Something that is to happen at a later cycle, mostly because an m5op asked for it."""

    cycle: Count
    action: str
    period: Count


@dataclass
class State:
    """What the host knows of the guest's progress."""

    facts: str = ""
    started: bool = False
    ended: bool = False
    exit_status: int = 0
    executed: Count = 0  # instructions since the program started
    input_read: Count = 0
    last_asked: Count = 0  # for input, in user instructions
    only_asking_since: Count = 0  # a cycle
    mode_wanted: bool = False  # the guest has asked which mode to switch to
    mode_refused: bool = False
    sealed: bool = False  # an untrusted program is running
    watched: tuple[Count, Count] | None = None  # the secret's physical start and its length
    events: list[Event] = field(default_factory=list)
    # On the host, for their symbols.
    kernel: Path | None = None
    programs: list[Path] = field(default_factory=list)
    booted: bool = False  # init is about to ask for the mode and the secret, or has done so
    # Of the guest's launcher, which launcher.py describes.
    input_fed: bool = False  # the launcher has begun to pass input on
    input_awaited: bool = False  # by a program, when the launcher last looked
    launcher: Register | None = None  # its address space, if it listens
    may_reboot: bool = False
    host_kernel: Path | None = None  # for its symbols, if the guest is in a virtual machine


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str
    exit_status: int
    region: Reading
    facts: dict[str, str]
    warnings: tuple[str, ...]
    witnessed: list[dict[str, Any]]
    console_tail: str
