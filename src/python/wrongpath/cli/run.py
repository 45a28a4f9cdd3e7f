"""wrongpath run"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.errors import LIMIT_REACHED, SIMULATION_FAILED, RequestError
from wrongpath.experiments.modes import parse_mode
from wrongpath.experiments.results import Results, cell_of
from wrongpath.guest.host_programs import locate
from wrongpath.guest.image import Job
from wrongpath.machine.setup import DEFAULT_MAX_INSTRUCTIONS, Setup
from wrongpath.machine.simulation import Outcome, Simulation, Status
from wrongpath.machine.streams import Streams, standard_input

Command = Annotated[list[str] | None, Argument(metavar="-- PROGRAM [ARG...]", show_default=False)]
MaxInsts = Annotated[str, Option(metavar="N", help="Stop with status 124 after N instructions.")]
Fetch = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Bring a file or folder back, into DIR/files.")
]
Environment = Annotated[
    list[str] | None, Option("--env", metavar="NAME=VALUE", help="Set an environment variable.")
]


def run(
    command: Command = None,
    cpu: options.Cpu = "skylake",
    mode: options.Mode = "0",
    pti: options.Pti = "off",
    timing: options.Timing = "detailed",
    cores: options.Cores = 1,
    threads: options.Threads = 1,
    overrides: options.Overrides = None,
    cmdline: options.Cmdline = "",
    kernel: options.Kernel = None,
    copies: options.Copies = None,
    fetch: Fetch = None,
    environment: Environment = None,
    max_insts: MaxInsts = str(DEFAULT_MAX_INSTRUCTIONS),
    seed: options.Seed = 0,
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Boot Linux, and time one of this machine's programs in it.

    Standard output and the exit status are the program's own.
    """
    setup = Setup(
        options.profile_with(cpu, overrides),
        host_job(command or [], copies or [], fetch or [], environment or []),
        mode=parse_mode(mode),
        pti=options.parse_pti(pti),
        cmdline=cmdline,
        kernel=kernel,
        cores=cores,
        threads=threads,
        detailed=options.parse_timing(timing),
        seed=seed,
        max_instructions=options.parse_count("--max-insts", max_insts),
    )
    streams = Streams(standard_input(), sys.stdout.buffer, sys.stderr.buffer, options.say)
    simulation = Simulation.booted(setup, folder, streams)
    outcome = simulation.run()
    if outcome.status == Status.UNSUPPORTED:
        raise RequestError(outcome.message)
    cell = cell_of(simulation.setup, outcome, Path(setup.job.program).name)
    Results(cells=[cell]).write(folder)
    if outcome.status == Status.OK:
        options.say(
            f"{cell.instructions:,} instructions in {cell.cycles:,} cycles; details are in {folder}"
        )
    raise typer.Exit(exit_status(outcome))


def host_job(
    command: list[str], copies: list[Path], fetch: list[Path], environment: list[str]
) -> Job:
    if not command:
        raise RequestError("name a program to run: wrongpath run [OPTIONS] -- PROGRAM [ARG...]")
    for setting in environment:
        if "=" not in setting[1:]:
            raise RequestError(f"--env takes NAME=VALUE, not {setting!r}")
    return Job(
        str(locate(command[0])),
        tuple(command),
        from_host=True,
        copies=tuple(copies),
        folder=str(Path.cwd()),
        environment=tuple(environment),
        fetch=tuple(os.path.normpath(path.absolute()) for path in fetch),
    )


def exit_status(outcome: Outcome) -> int:
    """Also explains any ending that is not the program's own."""
    if outcome.status == Status.OK:
        return outcome.exit_status
    options.say(f"{outcome.message}\nThe console ended with:\n{outcome.console_tail}")
    return LIMIT_REACHED if outcome.status == Status.LIMIT else SIMULATION_FAILED
