"""The instruction trace: a line for each committed instruction, in the manner of gem5's Exec."""

import functools
from typing import TextIO

from wrongpath._engine import disassemble
from wrongpath.machine.gem5_files import ticks
from wrongpath.machine.simulation import Simulation

# Code is named by its page's contents, so the page is read soon after it ran.
BATCH = 20_000


def trace(simulation: Simulation, count: int, file: TextIO) -> None:
    """Runs the program for up to `count` more instructions, and writes them down."""
    machine, state = simulation.machine, simulation.state
    text_of = functools.lru_cache(2**16)(disassemble)
    end = state.executed + count
    machine.listen("trace")
    while state.executed < end and not simulation.program_is_over:
        simulation.advance(min(BATCH, end - state.executed))
        names: dict[tuple[int, int], str] = {}
        for cycle, cpu, rip, physical, bits, code in machine.collect_trace():
            if (rip, physical) not in names:
                name = simulation.name_code(rip, rip, physical)
                names[rip, physical] = f" @{name}" if name else ""
            file.write(
                f"{ticks(cycle, simulation.core_hz)}: cpu{cpu}: {rip:#x}{names[rip, physical]}: "
                f"{text_of(code, rip, bits)}\n"
            )
    machine.listen(None)
