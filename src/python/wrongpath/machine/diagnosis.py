"""Puts into words why a guest has stopped, or cannot do what was asked of it."""

import os
import shlex
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wrongpath._engine import Stop
from wrongpath.guest.filesystem import KERNEL_FOLDERS
from wrongpath.machine.setup import Setup
from wrongpath.machine.streams import HostOutput
from wrongpath.parameters.schema import MIB, MOST_MEMORY

CONSOLE_TAIL_BYTES, CONSOLE_TAIL_LINES = 16384, 12
MOST_PATHS_NAMED = 3
NOBODY_LISTENS = (
    f"the program was stopped: it has printed {HostOutput.MOST_UNHEARD // MIB} MiB since the "
    "reader of its output went away"
)
ILLEGAL_STATUS = 128 + signal.SIGILL
ILLEGAL_INSTRUCTION = (
    "the program seems to have died of SIGILL; it may use an extension that this CPU's "
    "identity.extensions lacks"
)
IDLE_IN_KVM = (
    "most of the measured time was idle: KVM sleeps for about 30 ms when it makes and ends a "
    "virtual machine, which hides a loss. Mark the part to time with measure() or m5_work_begin()"
)
BLIND_COUNTER = (
    "a performance counter stayed at zero: only cycles and instructions are counted without "
    "detailed timing, and only the events in docs/guest.md with it"
)

# What Linux logs when it kills for memory, panics for it, refuses it, or cannot unpack the files.
OUT_OF_MEMORY = (
    b"invoked oom-killer",
    b"Out of memory",
    b"enough memory for the allocation",
    b"Initramfs unpacking failed: write error",
)


def lacks_patch(mode: int) -> str:
    return f"mode {mode} needs wrongpath's kernel patch, and this kernel lacks it"


def lacks_msrs(mode: int) -> str:
    return f"this CPU lacks the MSRs that mode {mode} writes"


def unsupported(setup: Setup, facts: Mapping[str, str]) -> str:
    """What the guest lacks, going by init's report. Empty if it lacks nothing."""
    asked, got = setup.mode, facts.get("mode")
    if asked != 0 and got is None:
        return f"{lacks_patch(asked)}; use Linux's own options, such as --cmdline spectre_v2=ibrs"
    if asked != 0 and got != str(asked):
        return lacks_msrs(asked)
    if setup.pti and "flags" in facts and "pti" not in facts["flags"].split():
        return "this kernel does not offer page-table isolation"
    if setup.linux_row and setup.linux_row.for_machines and not setup.hosts:
        return f"the row {setup.linux} needs a virtual machine; add --virtual"
    if (row := setup.linux_row) and not (row.suits(setup.profile) and row.in_force(facts)):
        cause = "; the row may need wrongpath's patches, which this kernel lacks" * (got is None)
        return f"on this CPU Linux does not offer {row.description}{cause}"
    return ""


def cause_of_death(stop: Stop, console: bytes, where: Callable[[], str]) -> str:
    """For a machine that cannot go on."""
    _, panicked, rest = console.rpartition(b"Kernel panic - ")
    if panicked:
        cause = rest.partition(b"\n")[0].decode(errors="replace").strip()
        return f"the guest kernel panicked: {cause}"
    if stop == Stop.DEADLOCK:
        return "the guest is deadlocked: every CPU halted with no timer set"
    if stop == Stop.RESET or b"reboot: " in console:
        return "the guest rebooted"
    return f"the guest triple-faulted at {where()}"


def of_host(cause: str) -> str:
    what = cause.replace("the guest kernel", "its kernel").replace("the guest", "it")
    return f"the host failed before its guest began, so check --host-cmdline: {what}"


def out_of_memory(console: bytes) -> bool:
    return any(sign in console for sign in OUT_OF_MEMORY)


def more_memory(setup: Setup, trouble: str = "the guest ran out of memory") -> str:
    size = setup.profile.number("system.memory")
    if size >= MOST_MEMORY:
        return f"{trouble}; system.memory is {size // MIB} MiB, and can be no larger"
    more = min(2 * size, MOST_MEMORY) // MIB
    return f"{trouble}; system.memory is {size // MIB} MiB, so try --set system.memory={more}MiB"


def timed_loads(setup: Setup) -> str:
    if setup.job.switchable:
        where, cure = "sampling runs most of it", "without --sample"
    else:
        where, cure = "fast timing runs it", "with --timing detailed"
    return (
        f"the program times its own loads, but {where} without caches, so the times that it sees "
        f"mean nothing; run it {cure}"
    )


def left_on_the_host(setup: Setup, missed: Sequence[bytes]) -> str:
    """Of the paths that a program has not found, the last few that this machine has."""
    paths = (os.path.normpath(Path(setup.job.folder, os.fsdecode(p))) for p in missed[::-1])
    here: dict[str, str] = {}
    for path in paths:
        if path.split("/")[1] not in KERNEL_FOLDERS and os.access(path, os.R_OK):
            here.setdefault(os.path.realpath(path), path)
    if not here:
        return ""
    cure = " ".join(f"--copy {shlex.quote(path)}" for path in [*here.values()][:MOST_PATHS_NAMED])
    return f"the program failed after looking for what only this machine has; try {cure}"


def still_running(setup: Setup, where: str) -> str:
    message = (
        f"the program was still running, at {where}, after the limit of "
        f"{setup.max_instructions:,} instructions (see --max-insts)"
    )
    if setup.job.from_host and not setup.job.terminal:
        message += "; if it has buffered some output, --terminal on will show that"
    return message


def last_words(console: bytes) -> str:
    """The last lines, or those that lead up to a panic."""
    lines = console.decode(errors="replace").splitlines()
    panics = [n for n, line in enumerate(lines) if "Kernel panic" in line]
    return "\n".join(lines[: panics[0] + 1 if panics else None][-CONSOLE_TAIL_LINES:])
