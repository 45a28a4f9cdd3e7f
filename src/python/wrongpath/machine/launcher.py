"""Gets the attention of the guest's launcher. guest/init/attend.c is the other side.

The launcher passes no input on until the program wants some, so a program that ignores its input
neither waits for it nor depends on it. The launcher hears of a read by itself. Any other way of
asking is a system call that the engine holds back, while a modem line wakes the launcher.
"""

from wrongpath._engine import Line, Machine
from wrongpath.machine.state import Event, State

REBOOT, FIONREAD, ANY = 169, 0x541B, 0
# poll, select, epoll_ctl, pselect6, ppoll, splice, tee, vmsplice and io_uring_enter; then ioctl.
MAY_ASK_FOR_INPUT = dict.fromkeys((7, 23, 233, 270, 271, 275, 276, 278, 426), ANY) | {16: FIONREAD}
# Linux gives the launcher a turn within this time, even beside a program that never sleeps.
LONGEST_HOLD_SECONDS = 0.02


class Launcher:
    def __init__(self, machine: Machine, core_hz: int) -> None:
        self._machine = machine
        self._longest_hold = int(LONGEST_HOLD_SECONDS * core_hz)
        self._held: dict[int, int] = {}

    def guard(self, state: State) -> None:
        """Call before the machine runs."""
        held: dict[int, int] = {}
        if state.launcher is not None and not state.ended:
            held = {} if state.input_fed else dict(MAY_ASK_FOR_INPUT)
            held |= {} if state.may_reboot else {REBOOT: ANY}
        if held != self._held:
            self._held = held
            self._machine.hold_system_calls(held, state.launcher or 0)

    def held(self, state: State, number: int) -> None:
        """A program waits to make this system call. A reboot waits until its output is out."""
        release = "let_reboot" if number == REBOOT else "let_ask"
        if all(event.action != release for event in state.events):
            state.events.append(Event(self._machine.cycle + self._longest_hold, release, 0))
            if number != REBOOT:
                self._machine.pulse(Line.DATA_SET_READY)

    @staticmethod
    def release(state: State, action: str) -> None:
        """For an event that has come due."""
        state.may_reboot |= action == "let_reboot"
        state.input_fed |= action == "let_ask"
