"""wrongpath shell"""

import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from dataclasses import replace

import typer

from wrongpath._engine import Stop
from wrongpath.cli import options
from wrongpath.cli.run import exit_status
from wrongpath.cli.shared import Given, simulates
from wrongpath.experiments.trials import secret_for
from wrongpath.folder import claimed
from wrongpath.guest.image import SECRET, TOOLS, Job
from wrongpath.guest.programs import FOLDERS, find_program, program_names
from wrongpath.machine.power_on import Guest, booted
from wrongpath.machine.simulation import Simulation
from wrongpath.machine.streams import Streams

ESCAPE = b"\x1d"  # Ctrl-]
END_OF_FILE = b"\x04"
IDLE_SECONDS = 0.02
GREETING = f"""wrongpath guest shell. Leave with `exit` or Ctrl-].
  switch mode   sysctl -w machdep.spectre_mitigation=1
  attack        {{attacks}}
  the secret    xxd -g1 {SECRET}
  workloads     {{workloads}}, each with a number of iterations
"""


@simulates(max_insts=None)
def shell(given: Given, folder: options.Folder = options.OUTPUT) -> None:
    """Boot to a prompt, to switch modes and run attacks by hand."""
    programs = {
        kind: [find_program(kind, name) for name in program_names(kind)] for kind in FOLDERS
    }
    programs["workload"] = [each for each in programs["workload"] if not each.manifest.needs]
    prompt = Job(
        f"{TOOLS}/sh",
        ("sh", "-i"),
        tools=tuple((p.name, p.executable()) for kind in programs.values() for p in kind),
        folder="/root",
        environment=("TERM=vt100", "PS1=guest# "),
        on_console=True,
    )
    setup = given.setup(prompt)
    setup = replace(setup, secret=secret_for(setup.seed, 0))
    guest = Guest.of(setup)
    with claimed(folder, None):
        simulation = booted(setup, folder, Streams(warn=options.say), guest)
        simulation.run_to(0)
        if not simulation.finished:
            names = {
                f"{kind}s": ", ".join(p.name for p in found) for kind, found in programs.items()
            }
            print(GREETING.format(**names), flush=True)
            with _raw_terminal():
                _converse(simulation)
        raise typer.Exit(exit_status(simulation.conclude()))


def _converse(simulation: Simulation) -> None:
    """Carries keys in and the console out. Idle time passes no faster than real time."""

    def show(text: bytes) -> None:
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()

    simulation.on_console = show
    machine, interactive = simulation.machine, os.isatty(0)
    step = int(IDLE_SECONDS * simulation.core_hz)
    ready = False  # keys typed before the shell has set up its terminal would be lost
    while not simulation.finished:
        idle = simulation.advance(idle_until=machine.cycle + step) == Stop.IDLE
        ready = ready or idle
        # A script's lines go in one at a time, since the guest's terminal holds little.
        if not (idle or (interactive and ready)):
            continue
        if select.select([0], [], [], IDLE_SECONDS if idle else 0)[0]:
            keys = os.read(0, 256) if interactive else _next_line()
            if ESCAPE in keys:
                return
            if not keys:
                time.sleep(IDLE_SECONDS)
            machine.type(keys or END_OF_FILE)


def _next_line() -> bytes:
    line = b""
    while not line.endswith(b"\n") and (byte := os.read(0, 1)):
        line += byte
    return line


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    if not os.isatty(0):
        yield
        return
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
