"""Has a running guest change its mode, through its own sysctl.

A helper process that woke up to do so would change what is measured: when it sleeps again, Linux
often gives the CPU to another process than the one that had it, whose code and data are cold. So
the running process makes the system calls itself, as under a debugger. The helper is for a process
that cannot, because it is not root, say.
"""

import errno

from wrongpath.errors import RequestError
from wrongpath.machine import memory
from wrongpath.machine.diagnosis import lacks_msrs, lacks_patch
from wrongpath.machine.m5ops import RAX
from wrongpath.machine.simulation import Simulation

SYSCTL = b"/proc/sys/machdep/spectre_mitigation\0"
SYSCALL, JUMP_TO_ITSELF = b"\x0f\x05", b"\xeb\xfe"
WRITE, OPEN, CLOSE, WRITE_ONLY = 1, 2, 3, 1
RCX, RSP, R11 = 1, 4, 11
ARGUMENTS = (7, 6, 2)  # RDI, RSI, RDX
END_OF_USER_SPACE = 2**47


class NotBorrowedError(Exception):
    """The running process could not switch the mode, and the guest is now unfit to be timed."""


def switch_in_place(simulation: Simulation, mode: int) -> None:
    machine = simulation.machine
    _require_sysctl(simulation, mode)
    while machine.rip >= END_OF_USER_SPACE and not simulation.finished:
        simulation.advance(most_user=1)
    rip, patch = machine.rip, SYSCALL + SYSCTL + b"%d" % mode
    registers = {number: machine.register(number) for number in (RAX, RCX, R11, *ARGUMENTS)}
    try:
        code = memory.read(machine, rip, len(patch))
        memory.write(machine, rip, patch)
        if (file := _system_call(simulation, OPEN, rip + len(SYSCALL), WRITE_ONLY)) < 0:
            raise NotBorrowedError
        written = _system_call(simulation, WRITE, file, rip + len(patch) - 1, 1)
        _system_call(simulation, CLOSE, file)
        memory.write(machine, rip, code)
    except memory.BadAddress:
        raise NotBorrowedError from None
    if written == -errno.EOPNOTSUPP:
        raise RequestError(lacks_msrs(mode))
    if written != 1:
        raise NotBorrowedError
    for number, value in registers.items():
        machine.set_register(number, value)


def _system_call(simulation: Simulation, number: int, *arguments: int) -> int:
    """Made at RIP, to which it also returns."""
    machine = simulation.machine
    rip, stack, done = machine.rip, machine.register(RSP), machine.user_instructions
    for register, value in zip((RAX, *ARGUMENTS), (number, *arguments), strict=False):
        machine.set_register(register, value)
    memory.write(machine, rip, SYSCALL)
    simulation.advance(most=1)
    if machine.user_instructions != done + 1:  # an interrupt came first
        raise NotBorrowedError
    machine.set_register(RCX, rip)
    memory.write(machine, rip, JUMP_TO_ITSELF)
    while machine.user_instructions == done + 1 and not simulation.finished:
        simulation.advance(most_user=1)
    if (machine.rip, machine.register(RSP)) != (rip, stack):  # another process, or a signal
        raise NotBorrowedError
    return (machine.register(RAX) + 2**63) % 2**64 - 2**63


def switch_by_helper(simulation: Simulation, mode: int) -> None:
    """guest/tools/switcher.c is the other side."""
    machine, state = simulation.machine, simulation.state
    _require_sysctl(simulation, mode)
    machine.type(b".")
    while not (state.mode_wanted or simulation.finished):
        simulation.advance()
    machine.set_register(RAX, mode)
    asleep = machine.user_instructions + 1000
    while machine.user_instructions < asleep and not simulation.finished:
        simulation.advance(most_user=asleep - machine.user_instructions)
    if state.mode_refused:
        raise RequestError(lacks_msrs(mode))


def _require_sysctl(simulation: Simulation, mode: int) -> None:
    if "mode" not in simulation.facts:
        raise RequestError(lacks_patch(mode))
    if simulation.facts["mode"] == "-1":
        raise RequestError(lacks_msrs(mode))
