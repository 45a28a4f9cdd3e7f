"""Measures the throughput and latency of instruction forms on a bare simulated machine.

figures = measure(load_profile("zen3"), examples.parse(["add r64,r64", "mulsd x,m64"]))
assert round(figures["mulsd x,m64"].latency.cycles) == 3
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import loops
from examples import Example, assemble
from loops import COPIES, DATA, STACK, Loop, UnmeasurableError
from wrongpath._engine import Machine, Stop
from wrongpath.guest.image import Job
from wrongpath.machine.boot import enter_long_mode
from wrongpath.machine.setup import Setup
from wrongpath.parameters import Profile

CODE, CODE_STRIDE = 0x40_0000, 4096
# Warming up must outlast the filling of the largest window.
WARM_ROUNDS, ROUNDS = 10, 6
PROLOGUE = (
    "mov eax, 0x80000033", "mov cr0, rax", "mov rax, cr4", "or eax, 0x40600", "mov cr4, rax", "cld",
    "mov eax, 7", "xor ecx, ecx", "xor edx, edx", "xsetbv",
    f"mov esp, {STACK}", f"mov esi, {DATA}", f"mov edi, {DATA + 1024}", "mov ecx, 0x202",
    "xor eax, eax", "xor edx, edx", "mov ebx, esi",
)  # fmt: skip


@dataclass(frozen=True)
class Figure:
    """Cycles for each instance, or why there are none."""

    cycles: float = 0
    skipped: str = ""


@dataclass(frozen=True)
class Figures:
    throughput: Figure
    latency: Figure


def measure(profile: Profile, examples: Mapping[str, Example]) -> dict[str, Figures]:
    """`examples` has one for each form, under the form's name."""
    bench = Bench(profile)
    throughputs = bench.fastest(examples, loops.for_throughput)
    latencies = bench.fastest(examples, lambda form, example: [loops.for_latency(form, example)])
    return {form: Figures(throughputs[form], latencies[form]) for form in examples}


class Bench:
    """Runs loops one after another on one machine, each at an address of its own."""

    def __init__(self, profile: Profile) -> None:
        self._setup = Setup(profile, Job("", ()))
        self._machine = self._new_machine()
        self._entry = CODE

    def fastest(
        self, examples: Mapping[str, Example], build: Callable[[str, Example], Sequence[Loop]]
    ) -> dict[str, Figure]:
        built, figures = {}, {}
        for form, example in examples.items():
            try:
                built[form] = build(form, example)
            except UnmeasurableError as error:
                figures[form] = Figure(skipped=str(error))
        bodies = (loop.body for choices in built.values() for loop in choices)
        lines = list(dict.fromkeys([*PROLOGUE, *(line for body in bodies for line in body)]))
        code = dict(zip(lines, assemble(lines), strict=True))
        for form, choices in built.items():
            results = (self._time(loop, code) for loop in choices)
            figures[form] = min(results, key=lambda figure: (figure.skipped, figure.cycles))
        return figures

    def _new_machine(self) -> Machine:
        machine = self._setup.new_machine()
        machine.detailed = True
        return machine

    def _time(self, loop: Loop, code: Mapping[str, bytes]) -> Figure:
        if not all(code[line] for line in loop.body):
            return Figure(skipped="its loop does not assemble")
        body = b"".join(code[line] for line in loop.body)
        prologue = b"".join(code[line] for line in PROLOGUE).ljust(128, b"\x90")
        jump_back = b"\xe9" + (-len(body) - 5).to_bytes(4, "little", signed=True)
        machine, length = self._machine, len(loop.body) + 1
        self._entry += CODE_STRIDE
        machine.write(self._entry, prologue + body + jump_back)
        # A pointer must read the same at both widths.
        word = loop.word.to_bytes(8 if loop.word == DATA else 4, "little")
        machine.write(DATA - 256, word * (2560 // len(word)))
        machine.write(STACK, bytes(8 * COPIES))
        enter_long_mode(machine, self._entry)
        if machine.run(len(prologue) + WARM_ROUNDS * length)[0] == Stop.LIMIT:
            cycle, instructions = machine.cycle, machine.instructions
            if machine.run(ROUNDS * length)[0] == Stop.LIMIT:
                rounds = (machine.instructions - instructions) / length
                return Figure((machine.cycle - cycle) / rounds / COPIES)
        self._machine = self._new_machine()
        return Figure(skipped="faults")
