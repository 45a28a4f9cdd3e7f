"""Runs one machine from power-on, or from a checkpoint, until its program has ended."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wrongpath._engine import Machine, Stop, disassemble
from wrongpath.files import make_folder, write_atomically
from wrongpath.machine import gem5_files, m5ops, memory
from wrongpath.machine.fetch import unpack_fetched
from wrongpath.machine.kernel_options import ignored_options
from wrongpath.machine.meter import Meter, Reading
from wrongpath.machine.setup import Setup
from wrongpath.machine.streams import Streams
from wrongpath.machine.symbols import Symbols

# Between slices of this many instructions, signals get through and the console is written.
SLICE = 2_000_000
# Booting a distribution's kernel takes about a tenth of this.
MOST_WITHOUT_USER_CODE = 5 * 10**9
MOST_INSTRUCTIONS_PER_CYCLE = 256
MOST_EVENTS = MOST_WARNINGS = 16
CONSOLE_TAIL_BYTES, CONSOLE_TAIL_LINES = 16384, 12


class Status(enum.StrEnum):
    OK = "ok"  # the program ended, whatever its exit status
    UNSUPPORTED = "unsupported"  # this kernel or CPU lacks the mode
    LIMIT = "limit"
    FAILED = "failed"


@dataclass
class Event:
    """Something that an m5op asked for at a later cycle."""

    cycle: int
    action: str
    period: int


@dataclass
class State:
    """What the host knows of the guest's progress."""

    facts: str = ""
    started: bool = False
    ended: bool = False
    exit_status: int = 0
    executed: int = 0  # instructions since the program started
    input_read: int = 0
    last_asked: int = 0  # for input, in user instructions
    only_asking_since: int = 0  # a cycle
    mode_wanted: bool = False  # the guest has asked which mode to switch to
    mode_refused: bool = False
    events: list[Event] = field(default_factory=list)
    # On the host, for their symbols.
    kernel: Path | None = None
    programs: list[Path] = field(default_factory=list)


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


class Simulation:
    def __init__(self, setup: Setup, machine: Machine, folder: Path, streams: Streams) -> None:
        """Takes over a machine that is ready to run. power_on.booted() makes one."""
        self.setup = setup
        self.machine = machine
        self.folder = folder
        self.streams = streams
        self.meter = Meter(machine)
        self.state = State()
        self.fetched = bytearray()
        self.on_checkpoint: Callable[[Simulation], object] = lambda simulation: None
        self.on_console: Callable[[bytes], object] = lambda text: None
        self._ending: tuple[Status, str] | None = None
        self._warnings: list[str] = []
        self._console_tail = b""
        self._dumps = 0
        self._symbols: Symbols | None = None
        self._quiet_since = machine.cycle
        self._steps_without_user_code = 0

        make_folder(folder)
        write_atomically(folder / "config.json", gem5_files.format_config(setup).encode())
        for name in ("console.log", "stats.txt"):
            write_atomically(folder / name)

    @property
    def core_hz(self) -> int:
        return self.setup.profile.number("clock.core_hz")

    @property
    def idle_limit(self) -> int:
        """In cycles."""
        return self.setup.profile.number("sim.idle_limit_seconds") * self.core_hz

    @property
    def finished(self) -> bool:
        return self._ending is not None

    @property
    def facts(self) -> dict[str, str]:
        """What init reported: "release", "flags", "mode" and each "vulnerabilities/NAME"."""
        pairs = (line.partition(":") for line in self.state.facts.splitlines())
        return {key: value for key, _, value in pairs}

    @property
    def symbols(self) -> Symbols:
        if not self._symbols:
            self._symbols = Symbols(self.state.kernel, self.state.programs)
        return self._symbols

    def run(self) -> Outcome:
        while not self.finished:
            self.advance()
        return self.conclude()

    def run_to(self, executed: int) -> None:
        """Runs until the program has executed exactly that many instructions, or has ended."""
        while not (self.finished or self.state.ended):
            if self.state.started and self.state.executed >= executed:
                return
            self.advance(executed - self.state.executed if self.state.started else SLICE)

    def advance(
        self, most: int = SLICE, most_user: int = SLICE, idle_until: int | None = None
    ) -> Stop:
        """Runs for at most that many instructions, and deals with whatever stopped the machine."""
        machine, state = self.machine, self.state
        timed = state.started and not state.ended
        patience = self.idle_limit
        wake = min([self._quiet_since + patience, *(event.cycle for event in state.events)])
        most = min(most, SLICE, max(1, (wake - machine.cycle) // MOST_INSTRUCTIONS_PER_CYCLE))
        if timed:
            most = min(most, self.setup.max_instructions - state.executed)

        before = machine.instructions, machine.user_instructions, machine.empty_steps
        stop, detail = machine.run(most, most_user, min(wake, idle_until or wake))
        executed = machine.instructions - before[0]
        state.executed += executed if timed else 0
        self._steps_without_user_code += executed + machine.empty_steps - before[2]
        if machine.user_instructions != before[1] or self.setup.job.on_console:
            self._quiet_since, self._steps_without_user_code = machine.cycle, 0

        self._drain_console()
        self._react(stop, detail)
        self._fire_events()
        if self._steps_without_user_code > MOST_WITHOUT_USER_CODE:
            self._end(Status.FAILED, f"the guest kernel loops for ever, at {self._where()}")
        elif machine.cycle >= self._quiet_since + patience:
            self._end(
                Status.FAILED,
                f"the guest is deadlocked: no program has run for {patience // self.core_hz} "
                "simulated seconds (if one only sleeps, raise sim.idle_limit_seconds)",
            )
        elif timed and not state.ended and state.executed >= self.setup.max_instructions:
            self._end(
                Status.LIMIT,
                f"the program was still running, at {self._where()}, after the limit of "
                f"{self.setup.max_instructions:,} instructions (see --max-insts)",
            )
        return stop

    def conclude(self) -> Outcome:
        """Writes the last statistics and the fetched files."""
        self.meter.end()
        self._dump(self.meter.since_reset() if self._dumps else self.meter.measured())
        for problem in unpack_fetched(self.fetched, self.setup.job.fetch, self.folder / "files"):
            self.warn_once(problem)
        status, message = self._ending or (Status.OK, "")
        lines = self._console_tail.decode(errors="replace").splitlines()
        panics = [n for n, line in enumerate(lines) if "Kernel panic" in line]
        return Outcome(
            status,
            message,
            self.state.exit_status,
            self.meter.measured(),
            self.facts,
            tuple(self._warnings),
            self.machine.witnessed(),
            "\n".join(lines[: panics[0] + 1 if panics else None][-CONSOLE_TAIL_LINES:]),
        )

    def start_program(self) -> None:
        if self.state.started:
            return
        asked, got = self.setup.mode, self.facts.get("mode")
        if asked != 0 and got is None:
            self._end(
                Status.UNSUPPORTED,
                f"mode {asked} needs wrongpath's kernel patch, and this kernel lacks it; "
                "use Linux's own options, such as --cmdline spectre_v2=ibrs",
            )
        elif asked != 0 and got != str(asked):
            self._end(Status.UNSUPPORTED, f"this CPU lacks the MSRs that mode {asked} writes")
        elif (row := self.setup.linux_row) and not row.in_force(self.facts):
            self._end(Status.UNSUPPORTED, f"on this CPU Linux does not offer {row.description}")
        if not self.finished:
            for warning in ignored_options(self.setup.chosen_options, self.facts):
                self.warn_once(warning)
        self.state.started = True
        self.machine.detailed = self.setup.detailed
        self.meter.reset()

    def end_program(self, exit_status: int) -> None:
        self.state.ended = True
        self.state.exit_status = exit_status
        self.state.events.clear()
        self.meter.end()
        self.machine.detailed = False
        if not self.setup.job.fetch:
            self._end(Status.OK, "")

    def schedule(self, action: str, delay_ns: int, period_ns: int = 0) -> None:
        delay, period = (min(ns * self.core_hz // 10**9, 2**48) for ns in (delay_ns, period_ns))
        if len(self.state.events) < MOST_EVENTS:
            self.state.events.append(Event(self.machine.cycle + delay, action, period))
        else:
            self.warn_once(f"more than {MOST_EVENTS} delayed m5ops at once; the rest are ignored")

    def warn_once(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < MOST_WARNINGS:
            self._warnings.append(message)
            self.streams.warn(message)

    def _end(self, status: Status, message: str) -> None:
        self._ending = self._ending or (status, message)

    def _react(self, stop: Stop, detail: int) -> None:
        panic = self._console_tail.rpartition(b"Kernel panic - ")
        if stop == Stop.HYPERCALL:
            m5ops.serve(self, detail)
        elif stop == Stop.UNIMPLEMENTED:
            text = disassemble(memory.read_some(self.machine, detail, 15), detail)
            self.warn_once(
                f"the guest got #UD for `{text}` at {self._where(detail)}, which the engine does "
                "not implement; rebuild the program with -march=x86-64-v2"
            )
        elif stop in (Stop.LIMIT, Stop.IDLE):
            pass
        elif panic[1]:
            cause = panic[2].partition(b"\n")[0].decode(errors="replace").strip()
            self._end(Status.FAILED, f"the guest kernel panicked: {cause}")
        elif stop == Stop.DEADLOCK:
            self._end(Status.FAILED, "the guest is deadlocked: every CPU halted with no timer set")
        elif stop == Stop.RESET or b"reboot: " in self._console_tail:
            self._end(Status.FAILED, "the guest rebooted")
        else:
            self._end(Status.FAILED, f"the guest triple-faulted at {self._where()}")

    def _where(self, address: int | None = None) -> str:
        address = self.machine.rip if address is None else address
        page = memory.read_some(self.machine, address - address % memory.PAGE, memory.PAGE)
        name = self.symbols.name(address, page)
        return f"{address:#x} in {name}" if name else f"{address:#x}"

    def _fire_events(self) -> None:
        now = self.machine.cycle
        for event in [event for event in self.state.events if event.cycle <= now]:
            self.state.events.remove(event)
            if event.period:
                self.state.events.append(replace(event, cycle=now + event.period))
            if event.action == "exit":
                self._end(Status.OK, "")
            if event.action == "checkpoint":
                self.on_checkpoint(self)
            if event.action in ("dump", "dump_and_reset"):
                self._dump(self.meter.since_reset())
            if event.action in ("reset", "dump_and_reset"):
                self.meter.reset()

    def _drain_console(self) -> None:
        if text := self.machine.take_console():
            self.on_console(text)
            self._console_tail = (self._console_tail + text)[-CONSOLE_TAIL_BYTES:]
            with (self.folder / "console.log").open("ab") as log:
                log.write(text.replace(b"\r", b""))

    def _dump(self, region: Reading) -> None:
        self._dumps += 1
        descriptions = self.machine.descriptions()
        with (self.folder / "stats.txt").open("a") as file:
            file.write(
                gem5_files.format_stats(region, descriptions, self.core_hz, self.machine.cycle)
            )
