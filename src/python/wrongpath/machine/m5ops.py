"""Answers the guest's m5ops. guest/include/m5ops.h is the other side."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from wrongpath.files import confined
from wrongpath.machine import memory

if TYPE_CHECKING:
    from wrongpath.machine.simulation import Simulation

RAX = 0
ARGUMENT_REGISTERS = (7, 6, 2, 1, 8, 9)  # RDI, RSI, RDX, RCX, R8, R9
REFUSED, LONG_IDLE = -1, -2
INSTRUCTIONS_TO_ASK = 400  # more than the launcher executes between two requests for input
LARGEST_FILE = 2**32
# The guest may not overwrite the record of its own run.
OUR_FILES = ("results.json", "stats.txt", "config.json", "console.log", "trace.txt", "m5.cpt")
STDOUT, STDERR, FACTS, FETCHED = 1, 2, 3, 4

Handler = Callable[..., int | None]
HANDLERS: dict[int, Handler] = {}


def serve(sim: "Simulation", function: int) -> None:
    arguments = [sim.machine.register(number) for number in ARGUMENT_REGISTERS]
    handler = HANDLERS.get(function)
    try:
        if sim.state.sealed and not _is_harmless(function, arguments):
            result: int | None = REFUSED
        elif handler:
            result = handler(sim, *arguments[: handler.__code__.co_argcount - 1])
        else:
            sim.warn_once(f"the guest used m5op {function:#x}, which is not implemented")
            result = REFUSED
    except memory.BadAddress:
        result = REFUSED
    sim.machine.set_register(RAX, (result or 0) % 2**64)


def _is_harmless(function: int, arguments: list[int]) -> bool:
    """m5ops ignore privilege, so most would let an untrusted program read or write the kernel."""
    if function == 0x7700:
        return arguments[0] in (STDOUT, STDERR) and arguments[1] < 2**47 and arguments[2] <= 2**16
    if function == 0x7701:
        return arguments[0] < 2**47 and arguments[1] <= 2**16
    return function in (0x21, 0x23, 0x7703)


def _m5op(function: int) -> Callable[[Handler], Handler]:
    return lambda handler: HANDLERS.setdefault(function, handler)


@_m5op(0x21)
def _exit(sim: "Simulation", delay: int) -> None:
    sim.schedule("exit", delay)


@_m5op(0x22)
def _fail(sim: "Simulation", delay: int, code: int) -> None:
    sim.state.exit_status = code % 256 or int(code != 0)
    sim.schedule("exit", delay)


@_m5op(0x23)
def _sum(sim: "Simulation", a: int, b: int, c: int, d: int, e: int, f: int) -> int:
    return a + b + c + d + e + f


def _timed(action: str) -> Handler:
    return lambda sim, delay, period: sim.schedule(action, delay, period)


HANDLERS |= {
    0x40: _timed("reset"),
    0x41: _timed("dump"),
    0x42: _timed("dump_and_reset"),
    0x43: _timed("checkpoint"),
}


@_m5op(0x4F)
def _write_file(sim: "Simulation", buffer: int, length: int, offset: int, name_at: int) -> int:
    raw_name, ended, _ = memory.read_some(sim.machine, name_at, memory.PAGE).partition(b"\0")
    name = os.fsdecode(raw_name)
    data = memory.read(sim.machine, buffer, length)
    try:
        path = confined(sim.folder, name) if ended else None
        if not path or set(path.parts[-2:]) & set(OUR_FILES) or offset + length > LARGEST_FILE:
            sim.warn_once(f"refused to let the guest write {name!r}")
            return REFUSED
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            return file.write(data)
    except OSError as error:
        sim.warn_once(f"the guest could not write {name!r}: {error.strerror}")
        return REFUSED


@_m5op(0x50)
def _read_file(sim: "Simulation", buffer: int, length: int, offset: int) -> int:
    data = sim.streams.readfile[offset : offset + length]
    memory.write(sim.machine, buffer, data)
    return len(data)


@_m5op(0x52)
def _switch_cpu(sim: "Simulation") -> None:
    sim.machine.detailed = not sim.machine.detailed


@_m5op(0x5A)
def _work_begin(sim: "Simulation") -> None:
    sim.meter.begin_work()


@_m5op(0x5B)
def _work_end(sim: "Simulation") -> None:
    sim.meter.end_work()


@_m5op(0x7700)
def _send(sim: "Simulation", stream: int, buffer: int, length: int) -> None:
    data = memory.read(sim.machine, buffer, length)
    if stream in (STDOUT, STDERR):
        target = sim.streams.stdout if stream == STDOUT else sim.streams.stderr
        target.write(data)
        target.flush()
    elif stream == FACTS and not sim.state.started:
        sim.state.facts += data.decode(errors="replace")
    elif stream == FETCHED and len(sim.fetched) + length <= memory.LONGEST_TRANSFER:
        sim.fetched += data


@_m5op(0x7701)
def _receive(sim: "Simulation", buffer: int, length: int, wait: int) -> int:
    length = len(memory.read(sim.machine, buffer, length))  # before any input is used up
    while (data := sim.streams.stdin(length)) is None and wait:
        time.sleep(0.05)
    state, now = sim.state, sim.machine.cycle
    ran = sim.machine.user_instructions - state.last_asked
    state.last_asked += ran
    if data is not None or not 0 <= ran < INSTRUCTIONS_TO_ASK:
        state.only_asking_since = now
    if data is None:
        return LONG_IDLE if now - state.only_asking_since > sim.idle_limit else REFUSED
    memory.write(sim.machine, buffer, data)
    sim.state.input_read += len(data)
    return len(data)


@_m5op(0x7702)
def _program_starts(sim: "Simulation") -> None:
    sim.start_program()


@_m5op(0x7703)
def _program_ended(sim: "Simulation", status: int) -> None:
    sim.end_program(status % 256)


@_m5op(0x7704)
def _watch(sim: "Simulation", start: int, length: int) -> int:
    physical = sim.machine.translate(start)
    if physical is None:
        return REFUSED
    _watch_physical(sim, physical, min(length, memory.PAGE - start % memory.PAGE))
    return 0


@_m5op(0x7705)
def _watch_physical(sim: "Simulation", start: int, length: int) -> None:
    if start + length > sim.setup.profile.number("system.memory"):
        raise memory.BadAddress
    sim.machine.watch(start, length)
    sim.state.watched = start, length


@_m5op(0x7706)
def _wanted_mode(sim: "Simulation") -> int:
    """Whoever wants another mode puts it into RAX before the machine goes on."""
    sim.state.mode_wanted = True
    return REFUSED


@_m5op(0x7707)
def _mode_refused(sim: "Simulation") -> None:
    sim.state.mode_refused = True


@_m5op(0x7708)
def _seal(sim: "Simulation") -> None:
    sim.state.sealed = True


@_m5op(0x7709)
def _booted(sim: "Simulation") -> None:
    sim.state.booted = True


@_m5op(0x770A)
def _first_mode(sim: "Simulation") -> int:
    return sim.setup.mode


@_m5op(0x770B)
def _read_secret(sim: "Simulation", buffer: int, length: int, offset: int) -> int:
    """Only init may ask. From then on, the secret is in a file that the victim can take away."""
    if sim.state.started:
        return REFUSED
    data = sim.setup.secret[offset : offset + length]
    memory.write(sim.machine, buffer, data)
    return len(data)
