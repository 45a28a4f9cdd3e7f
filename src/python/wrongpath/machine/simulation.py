"""Runs one machine from power-on, or from a checkpoint, until its program has ended."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wrongpath._engine import Machine, Stop, disassemble
from wrongpath.files import append, make_folder, write_atomically
from wrongpath.guest.late_files import LateFile
from wrongpath.machine import diagnosis, gem5_files, m5ops, memory
from wrongpath.machine.diagnosis import CONSOLE_TAIL_BYTES as CONSOLE_TAIL_BYTES
from wrongpath.machine.diagnosis import CONSOLE_TAIL_LINES as CONSOLE_TAIL_LINES
from wrongpath.machine.kernel_options import ignored_options, misspelled_for_host
from wrongpath.machine.launcher import Launcher
from wrongpath.machine.meter import Meter, Reading
from wrongpath.machine.setup import Setup
from wrongpath.machine.state import Event as Event
from wrongpath.machine.state import Outcome as Outcome
from wrongpath.machine.state import State as State
from wrongpath.machine.state import Status as Status
from wrongpath.machine.steady_input import SteadyInput
from wrongpath.machine.streams import HostInput, NobodyListens, Streams

if TYPE_CHECKING:
    from wrongpath.machine.symbols import Symbols

# Between slices of this many instructions, signals get through and the console is written.
SLICE = 2_000_000
# Booting a distribution's kernel takes about a tenth of this.
MOST_WITHOUT_USER_CODE = 5 * 10**9
MOST_INSTRUCTIONS_PER_CYCLE = 256
MOST_EVENTS = MOST_WARNINGS = 16
# A guest could otherwise ask for one after every instruction, until the disk is full.
MOST_WRITTEN = {"dump": 10_000, "checkpoint": 1000}
MOSTLY_IDLE = 0.5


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
        self.late_files: Sequence[LateFile] = ()
        self.on_checkpoint: Callable[[Simulation], object] = lambda simulation: None
        self.on_console: Callable[[bytes], object] = lambda text: None
        self._ending: tuple[Status, str] | None = None
        self._warnings: list[str] = []
        self._console_tail = b""
        self._dumps = 0
        self._fired: Counter[str] = Counter()
        self._symbols: Symbols | None = None
        self._quiet_since = machine.cycle
        self._steps_without_user_code = 0
        self._launcher = Launcher(machine, self.core_hz)
        self._can_go_on = True
        self._met_unimplemented = False
        self.last_call: int | None = None
        if isinstance(streams.stdin, HostInput):
            self.streams = SteadyInput(self, self._go_on_in_fork).streams()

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
    def program_is_over(self) -> bool:
        """The guest may still have files to send before it is `finished`."""
        return self.finished or self.state.ended

    @property
    def facts(self) -> dict[str, str]:
        """What init reported: "release", "flags", "mode" and each "vulnerabilities/NAME"."""
        pairs = (line.partition(":") for line in self.state.facts.splitlines())
        return {key: value for key, _, value in pairs}

    @property
    def symbols(self) -> "Symbols":
        if not self._symbols:
            from wrongpath.machine.symbols import Symbols

            self._symbols = Symbols(self.state.kernel, self.state.programs, self.state.host_kernel)
        return self._symbols

    def code_page(self, physical: int) -> bytes:
        if not self.machine.holds(physical, 1):
            return b""
        return self.machine.read(physical - physical % memory.PAGE, memory.PAGE)

    def name_code(self, address: int, anchor: int, physical: int) -> str:
        """Of an address in the same program as `anchor`, which lies at `physical`.

        Code is known by its page's contents, so ask soon after it ran.
        """
        return self.symbols.name(address, self.code_page(physical), anchor, physical)

    def run(self) -> Outcome:
        while not self.finished:
            self.advance()
        return self.conclude()

    def run_to(self, executed: int) -> None:
        """Runs until the program has executed exactly that many instructions, or has ended."""
        while not self.program_is_over:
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
            most = min(most, max(0, self.setup.max_instructions - state.executed))

        self._launcher.guard(state)
        before = machine.instructions, machine.user_instructions, machine.empty_steps
        stop, detail = machine.run(most, most_user, min(wake, idle_until or wake))
        executed = machine.instructions - before[0]
        state.executed += executed if timed else 0
        self._steps_without_user_code += executed + machine.empty_steps - before[2]
        if machine.user_instructions != before[1] or self.setup.job.on_console:
            self._quiet_since, self._steps_without_user_code = machine.cycle, 0

        self.log_console(machine.take_console())
        self._react(stop, detail)
        self._fire_events()
        if timed and machine.timed_loads:
            self.warn_once(diagnosis.timed_loads(self.setup))
        if machine.counted_blindly:
            self.warn_once(diagnosis.BLIND_COUNTER)
        if self._steps_without_user_code > MOST_WITHOUT_USER_CODE:
            self._can_go_on = False
            self.end(Status.FAILED, f"the guest kernel loops for ever, at {self._where()}")
        elif machine.cycle >= self._quiet_since + patience:
            self.end(
                Status.FAILED,
                f"the guest is deadlocked: no program has run for {patience // self.core_hz} "
                "simulated seconds (if one only sleeps, raise sim.idle_limit_seconds)",
            )
        elif timed and not state.ended and state.executed >= self.setup.max_instructions:
            self.end(Status.LIMIT, diagnosis.still_running(self.setup, self._where()))
        return stop

    def conclude(self) -> Outcome:
        """Writes the last statistics and the fetched files."""
        self.meter.end()
        self._dump(self.meter.since_reset() if self._dumps else self.meter.measured())
        cut_short = self.finished and self.state.started and not self.state.ended
        if cut_short and self._can_go_on and self.state.launcher is not None:
            self._save_last_output()
        if self.fetched or self.setup.job.fetch:
            self._unpack_fetched()
        status, message = self._ending or (Status.OK, "")
        return Outcome(
            status,
            message,
            self.state.exit_status,
            self.meter.measured(),
            self.facts,
            tuple(self._warnings),
            self.machine.witnessed(),
            diagnosis.last_words(self._console_tail),
        )

    def start_program(self) -> None:
        if self.state.started:
            return
        if lacking := diagnosis.unsupported(self.setup, self.facts):
            self._can_go_on = False
            self.end(Status.UNSUPPORTED, lacking)
        if not self.finished:
            for warning in ignored_options(self.setup.chosen_options, self.facts):
                self.warn_once(warning)
            for warning in misspelled_for_host(self.setup.host_cmdline * self.setup.nests):
                self.warn_once(warning)
        self.state.started = True
        self.machine.take_missing_paths()
        self.machine.detailed = self.setup.detailed
        self.meter.reset()

    def end_program(self, exit_status: int) -> None:
        self.state.ended = True
        self.state.exit_status = exit_status
        self.state.events.clear()
        missed = self.machine.take_missing_paths() if exit_status else []
        if advice := diagnosis.left_on_the_host(self.setup, missed):
            self.warn_once(advice)
        if exit_status == diagnosis.ILLEGAL_STATUS and not self._met_unimplemented:
            self.warn_once(diagnosis.ILLEGAL_INSTRUCTION)
        self.meter.end()
        if self.setup.job.kvm and self.machine.detailed and not self.meter.marks.work:
            whole = self.meter.measured()
            if whole.total("quiesceCycles") > MOSTLY_IDLE * whole.cycles * self.setup.cpus:
                self.warn_once(diagnosis.IDLE_IN_KVM)
        self.machine.detailed = False
        if not self.setup.job.fetch:
            self.end(Status.OK, "")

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

    def log_console(self, text: bytes) -> None:
        if text:
            self.on_console(text)
            if diagnosis.out_of_memory(self._console_tail[-100:] + text) and self._has_guest():
                self.warn_once(diagnosis.more_memory(self.setup))
            self._console_tail = (self._console_tail + text)[-CONSOLE_TAIL_BYTES:]
            append(self.folder / "console.log", text.replace(b"\r", b""))

    def end(self, status: Status, message: str) -> None:
        """The first ending is the one that counts."""
        self._ending = self._ending or (status, message)

    def _react(self, stop: Stop, detail: int) -> None:
        if stop == Stop.HYPERCALL:
            self._serve(detail)
        elif stop == Stop.HELD:
            self._launcher.held(self.state, detail)
        elif stop == Stop.UNIMPLEMENTED:
            self._met_unimplemented = True
            text = disassemble(memory.read_some(self.machine, detail, 15), detail)
            self.warn_once(
                f"the guest got #UD for `{text}` at {self._where(detail)}, which the engine does "
                "not implement; rebuild the program with -march=x86-64-v3"
            )
        elif stop not in (Stop.LIMIT, Stop.IDLE):
            cause = diagnosis.cause_of_death(stop, self._console_tail, self._where)
            self._can_go_on = False
            if not self._has_guest():
                cause = diagnosis.of_host(cause)
            elif diagnosis.out_of_memory(self._console_tail):
                cause = diagnosis.more_memory(self.setup, cause)
            self.end(Status.FAILED, cause)

    def _has_guest(self) -> bool:
        """Until a host has entered its virtual machine, what goes wrong is the host's."""
        return not self.setup.nests or self.meter.read().total("vm.entries") > 0

    def _serve(self, function: int) -> None:
        self.last_call = function
        try:
            m5ops.serve(self, function)
        except NobodyListens:
            self.end(Status.LIMIT, diagnosis.NOBODY_LISTENS)

    def _go_on_in_fork(self, streams: Streams, folder: Path) -> None:
        """From within a request for input."""
        self.streams, self.folder = streams, folder
        self.on_checkpoint, self.on_console = lambda simulation: None, lambda text: None
        self.machine.listen(None)
        self._serve(m5ops.RECEIVE)
        self.run()

    def _save_last_output(self) -> None:
        from wrongpath.machine.last_output import last_output

        last, self._can_go_on = last_output(self), False
        self.fetched = bytearray(last.fetched)
        for stream, data in (self.streams.stdout, last.stdout), (self.streams.stderr, last.stderr):
            with contextlib.suppress(NobodyListens):
                stream.write(data)
                stream.flush()
        if last.problem:
            self.warn_once(f"the program's last output may be missing: {last.problem}")

    def _where(self, address: int | None = None) -> str:
        address = self.machine.rip if address is None else address
        page = memory.read_some(self.machine, address - address % memory.PAGE, memory.PAGE)
        name = self.symbols.name(address, page, physical=self.machine.translate(address) or 0)
        return f"{address:#x} in {name}" if name else f"{address:#x}"

    def _fire_events(self) -> None:
        now = self.machine.cycle
        for event in [event for event in self.state.events if event.cycle <= now]:
            self.state.events.remove(event)
            written = event.action.removesuffix("_and_reset")
            self._fired[written] += 1
            if self._fired[written] > MOST_WRITTEN.get(written, math.inf):
                most = MOST_WRITTEN[written]
                self.warn_once(f"the guest asks for over {most:,} {written}s; the rest are ignored")
                continue
            if event.period:
                self.state.events.append(replace(event, cycle=now + event.period))
            self._launcher.release(self.state, event.action)
            if event.action == "exit":
                self.end(Status.OK, "")
            if event.action == "checkpoint":
                self.on_checkpoint(self)
            if event.action in ("dump", "dump_and_reset"):
                self._dump(self.meter.since_reset())
            if event.action in ("reset", "dump_and_reset"):
                self.meter.reset()

    def _unpack_fetched(self) -> None:
        from wrongpath.machine.fetch import unpack_fetched

        for problem in unpack_fetched(self.fetched, self.setup.job.fetch, self.folder / "files"):
            self.warn_once(problem)

    def _dump(self, region: Reading) -> None:
        self._dumps += 1
        descriptions = self.machine.descriptions()
        text = gem5_files.format_stats(region, descriptions, self.core_hz, self.machine.cycle)
        append(self.folder / "stats.txt", text.encode())
