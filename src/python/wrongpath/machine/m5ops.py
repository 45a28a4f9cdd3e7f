"""Answers the guest's m5ops. guest/include/m5ops.h is the other side."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from wrongpath._engine import M5_WINDOW_BYTES, Machine
from wrongpath.files import confined
from wrongpath.guest.late_files import LateFile
from wrongpath.machine import diagnosis, memory
from wrongpath.machine.meter import Meter
from wrongpath.machine.setup import Setup
from wrongpath.machine.state import NEVER, State, Status
from wrongpath.machine.streams import Streams

RAX = 0
ARGUMENT_REGISTERS = (7, 6, 2, 1, 8, 9)  # RDI, RSI, RDX, RCX, R8, R9
EXIT, SEND, RECEIVE, PROGRAM_ENDED = 0x21, 0x7700, 0x7701, 0x7703
REFUSED, LONG_IDLE, OTHERS_RAN = -1, -2, -3
INSTRUCTIONS_TO_ASK = 400  # more than the launcher executes between two requests for input
LARGEST_FILE = 2**32
# The guest may not overwrite the record of its own run.
OUR_FILES = ("results.json", "stats.txt", "config.json", "console.log", "trace.txt", "m5.cpt")
STDOUT, STDERR, FACTS, FETCHED = 1, 2, 3, 4
LATE_INPUT = (
    "the program went on while its standard input was open but had no more data, so the figures "
    "depend on when that came; give it a file, or /dev/null"
)


class Served(Protocol):
    """What the m5ops need of a simulation."""

    setup: Setup
    machine: Machine
    folder: Path
    streams: Streams
    meter: Meter
    state: State
    fetched: bytearray
    late_files: Sequence[LateFile]

    @property
    def core_hz(self) -> int: ...
    @property
    def idle_limit(self) -> int: ...
    def start_program(self) -> None: ...
    def end_program(self, exit_status: int) -> None: ...
    def end(self, status: Status, message: str) -> None: ...
    def schedule(self, action: str, delay_ns: int, period_ns: int = 0) -> None: ...
    def warn_once(self, message: str) -> None: ...


Handler = Callable[..., int | None]
HANDLERS: dict[int, Handler] = {}
BOOTED, SEED = 0x7709, 0x7712
OF_THE_BOOT = (BOOTED, SEED)  # answered alike in all runs that share a boot


def serve(sim: Served, function: int) -> None:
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
    sim.machine.answer((result or 0) % 2**64)


def _is_harmless(function: int, arguments: list[int]) -> bool:
    """m5ops ignore privilege, so most would let an untrusted program read or write the kernel."""
    if function == SEND:
        return arguments[0] in (STDOUT, STDERR) and arguments[1] < 2**47 and arguments[2] <= 2**16
    if function == RECEIVE:
        return arguments[0] < 2**47 and arguments[1] <= 2**16
    return function in (EXIT, 0x23, PROGRAM_ENDED, 0x770D, 0x770E)


def _m5op(function: int) -> Callable[[Handler], Handler]:
    return lambda handler: HANDLERS.setdefault(function, handler)


@_m5op(0x01)
def _quiesce(sim: Served) -> None:
    sim.machine.quiesce(NEVER)


@_m5op(0x02)
def _quiesce_ns(sim: Served, ns: int) -> None:
    _quiesce_cycles(sim, -(-ns * sim.core_hz // 10**9))


@_m5op(0x03)
def _quiesce_cycles(sim: Served, cycles: int) -> None:
    sim.machine.quiesce(min(cycles, NEVER))


@_m5op(0x04)
def _quiesce_time(sim: Served) -> int:
    return sim.machine.last_quiescence * 10**9 // sim.core_hz


@_m5op(0x07)
def _rpns(sim: Served) -> int:
    return sim.machine.cycle * 10**9 // sim.core_hz


@_m5op(0x09)
def _wake_cpu(sim: Served, cpu: int) -> None:
    if cpu < sim.setup.cpus:
        sim.machine.wake(cpu)
    else:
        sim.warn_once(f"the guest called m5_wake_cpu for CPU {cpu}, which it does not have")


@_m5op(EXIT)
def _exit(sim: Served, delay: int) -> None:
    sim.schedule("exit", delay)


@_m5op(0x22)
def _fail(sim: Served, delay: int, code: int) -> None:
    sim.state.exit_status = code % 256 or int(code != 0)
    sim.schedule("exit", delay)


@_m5op(0x23)
def _sum(sim: Served, a: int, b: int, c: int, d: int, e: int, f: int) -> int:
    return a + b + c + d + e + f


@_m5op(0x30)
def _init_param(sim: Served, first: int, second: int) -> int:
    """The keys are those of a gem5 that runs on one host."""
    key = (first | second << 64).to_bytes(16, "little").partition(b"\0")[0]
    values = {b"": sim.streams.init_param, b"dist-rank": 0, b"dist-size": 1}
    if key not in values:
        sim.warn_once(f"the guest asked initparam for {os.fsdecode(key)!r}, which is no key")
    return values.get(key, REFUSED)


def _timed(action: str) -> Handler:
    return lambda sim, delay, period: sim.schedule(action, delay, period)


HANDLERS |= {
    0x40: _timed("reset"),
    0x41: _timed("dump"),
    0x42: _timed("dump_and_reset"),
    0x43: _timed("checkpoint"),
}


@_m5op(0x4F)
def _write_file(sim: Served, buffer: int, length: int, offset: int, name_at: int) -> int:
    raw_name, ended, _ = memory.read_some(sim.machine, name_at, memory.PAGE).partition(b"\0")
    name = os.fsdecode(raw_name)
    data = memory.read(sim.machine, buffer, length)
    try:
        path = confined(sim.folder, name) if ended else None
        if not path or set(path.parts[-2:]) & set(OUR_FILES) or offset + length > LARGEST_FILE:
            sim.warn_once(f"refused to let the guest write {name!r}")
            return REFUSED
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            return file.write(data)
    except OSError as error:
        sim.warn_once(f"the guest could not write {name!r}: {error.strerror}")
        return REFUSED


@_m5op(0x50)
def _read_file(sim: Served, buffer: int, length: int, offset: int) -> int:
    data = sim.streams.readfile[offset : offset + length]
    memory.write(sim.machine, buffer, data)
    return len(data)


@_m5op(0x52)
def _switch_cpu(sim: Served) -> None:
    sim.machine.detailed = not sim.machine.detailed


@_m5op(0x54)
def _panic(sim: Served) -> None:
    sim.end(Status.FAILED, "the guest called m5_panic")


@_m5op(0x5A)
def _work_begin(sim: Served) -> None:
    sim.meter.begin_work()


@_m5op(0x5B)
def _work_end(sim: Served) -> None:
    sim.meter.end_work()


@_m5op(SEND)
def _send(sim: Served, stream: int, buffer: int, length: int) -> None:
    data = memory.read(sim.machine, buffer, length)
    if stream in (STDOUT, STDERR):
        target = sim.streams.stdout if stream == STDOUT else sim.streams.stderr
        target.write(data)
        target.flush()
    elif stream == FACTS and not sim.state.started:
        sim.state.facts += data.decode(errors="replace")
    elif stream == FETCHED and len(sim.fetched) + length <= memory.LONGEST_TRANSFER:
        sim.fetched += data


@_m5op(RECEIVE)
def _receive(sim: Served, buffer: int, length: int, wait: int) -> int:
    length = len(memory.read(sim.machine, buffer, length))  # before any input is used up
    while (data := sim.streams.stdin(length)) is None and wait:
        time.sleep(0.05)
    state, now = sim.state, sim.machine.cycle
    ran = sim.machine.user_instructions - state.last_asked
    state.last_asked += ran
    others_ran = not 0 <= ran < INSTRUCTIONS_TO_ASK
    if data is not None or others_ran:
        state.only_asking_since = now
    if data is None:
        sim.warn_once(LATE_INPUT)
        if others_ran:
            return OTHERS_RAN
        return LONG_IDLE if now - state.only_asking_since > sim.idle_limit else REFUSED
    memory.write(sim.machine, buffer, data)
    sim.state.input_read += len(data)
    return len(data)


@_m5op(0x7702)
def _program_starts(sim: Served) -> None:
    sim.start_program()


@_m5op(PROGRAM_ENDED)
def _program_ended(sim: Served, status: int) -> None:
    sim.end_program(status % 256)


@_m5op(0x7704)
def _watch(sim: Served, start: int, length: int) -> int:
    physical = sim.machine.translate(start)
    if physical is None:
        return REFUSED
    _watch_real(sim, physical, min(length, memory.PAGE - start % memory.PAGE))
    return 0


@_m5op(0x7705)
def _watch_physical(sim: Served, start: int, length: int) -> None:
    real = sim.machine.real_address(start) if sim.setup.nests else start
    if real is None:
        raise memory.BadAddress
    _watch_real(sim, real, length)


def _watch_real(sim: Served, start: int, length: int) -> None:
    if not sim.machine.holds(start, length):
        raise memory.BadAddress
    sim.machine.watch(start, length)
    sim.state.watched = start, length


@_m5op(0x7706)
def _wanted_mode(sim: Served) -> int:
    """Whoever wants another mode puts it into RAX before the machine goes on."""
    sim.state.mode_wanted = True
    return REFUSED


@_m5op(0x7707)
def _mode_refused(sim: Served) -> None:
    sim.state.mode_refused = True


@_m5op(0x7708)
def _seal(sim: Served) -> None:
    sim.state.sealed = True


@_m5op(BOOTED)
def _booted(sim: Served) -> None:
    sim.state.booted = True


@_m5op(0x770A)
def _first_mode(sim: Served) -> int:
    return sim.setup.mode


@_m5op(0x770B)
def _read_secret(sim: Served, buffer: int, length: int, offset: int) -> int:
    """Only init may ask. From then on, the secret is in a file that the victim can take away."""
    if sim.state.started:
        return REFUSED
    data = sim.setup.secret[offset : offset + length]
    memory.write(sim.machine, buffer, data)
    return len(data)


@_m5op(0x770C)
def _launcher_listens(sim: Served) -> None:
    if not sim.state.started:
        sim.state.launcher = sim.machine.address_space


@_m5op(0x770D)
def _input_fed(sim: Served) -> None:
    sim.state.input_fed = True


@_m5op(0x770E)
def _input_awaited(sim: Served, awaited: int) -> None:
    """The launcher's own search for a waiting program must not count as a program having run."""
    sim.state.input_awaited = bool(awaited)
    sim.state.last_asked = sim.machine.user_instructions


@_m5op(0x770F)
def _files_fill_memory(sim: Served) -> None:
    trouble = "the guest's files have filled the half of its memory that they may have"
    sim.warn_once(diagnosis.more_memory(sim.setup, trouble))


@_m5op(0x7710)
def _stand_in_for_window(sim: Served, pages: int) -> int:
    if sim.state.started or pages % memory.PAGE:
        return REFUSED
    pieces = memory.pieces(sim.machine, pages, M5_WINDOW_BYTES)
    for number, (physical, _) in enumerate(pieces):
        sim.machine.redirect_to_m5_window(physical, number * memory.PAGE)
    return 0


@_m5op(0x7711)
def _read_late_file(sim: Served, number: int, buffer: int, length: int, offset: int) -> int:
    """Only init may ask."""
    if sim.state.started or number >= len(sim.late_files):
        return REFUSED
    data = sim.late_files[number].read(offset, min(length, memory.LONGEST_TRANSFER))
    memory.write(sim.machine, buffer, data)
    return len(data)


@_m5op(SEED)
def _seed(sim: Served) -> int:
    """Only init may ask, since the secret follows from it. It is scrambled, and 0 stays 0."""
    if sim.state.booted or sim.state.started:
        return REFUSED
    return sim.setup.seed and int.from_bytes(sim.setup.entropy()[:6]) | 1
