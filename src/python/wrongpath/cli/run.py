"""wrongpath run"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.cli.shared import Given, annotated, described, simulates, typed
from wrongpath.errors import LIMIT_REACHED, SIMULATION_FAILED, RequestError
from wrongpath.experiments.alone import Finished, Halt, run_alone, sample_alone
from wrongpath.files import read_bytes
from wrongpath.guest.job import ENV, FETCH, Job
from wrongpath.machine import restoring
from wrongpath.machine.setup import Setup
from wrongpath.machine.setup_options import CPU, MAX_INSTS
from wrongpath.machine.simulation import Outcome, Status
from wrongpath.machine.streams import Streams
from wrongpath.parameters.counts import parse_positions
from wrongpath.sampling.options import INTERVAL, MAX_K

if TYPE_CHECKING:
    from wrongpath.machine.checkpoint import Checkpoint

Command = Annotated[list[str] | None, Argument(metavar="-- PROGRAM [ARG...]", show_default=False)]
MaxInsts, Fetch, Environment = map(annotated, (MAX_INSTS, FETCH, ENV))
Readfile = Annotated[Path | None, Option(metavar="FILE", help="What `m5 readfile` reads.")]
InitParam = Annotated[int, Option(metavar="N", help="What `m5 initparam` reads.")]
CheckpointAt = Annotated[
    list[str] | None,
    Option(metavar="N", help="Save a checkpoint after N instructions. Repeat it for several."),
]
Restore = Annotated[
    Path | None, Option(metavar="CHECKPOINT", help="Go on from a checkpoint, with no PROGRAM.")
]
Trace = Annotated[
    str, Option(metavar="[START:]COUNT", help="Write COUNT instructions to DIR/trace.txt.")
]
Simpoints = Annotated[
    Path | None, Option(metavar="FILE", help="Sample these points, with the .weights beside them.")
]

# The options that --restore refuses. --cores and --threads are allowed if they change nothing.
BEFORE_BOOT = tuple(
    option.name
    for field in described()
    if restoring.is_settled(field) and field.name not in restoring.TOPOLOGY
    for option in field.traits.options
)


@simulates(also=("fetch", "terminal"))
def run(
    context: typer.Context,
    given: Given,
    command: Command = None,
    readfile: Readfile = None,
    checkpoint_at: CheckpointAt = None,
    restore: Restore = None,
    trace: Trace = "",
    sample: options.Sample = None,
    interval: options.Interval = str(INTERVAL),
    max_k: options.MaxK = str(MAX_K),
    simpoints: Simpoints = None,
    jobs: options.Jobs = None,
    folder: options.Folder = options.OUTPUT,
    init_param: InitParam = 0,
) -> None:
    """Boot Linux, and time one of this machine's programs in it.

    Standard output and the exit status are the program's own.
    """
    halts = _halts(checkpoint_at or [], trace)
    streams = Streams.of_this_process(options.say, init_param)
    streams.readfile = read_bytes(readfile) if readfile else b""
    sampling = options.parse_sampling(sample, interval, max_k, simpoints)
    if sampling and (restore or halts or not options.parse_timing(given.options["timing"])):
        raise RequestError(
            "--sample cannot go with --restore, --checkpoint-at, --trace or fast timing"
        )
    if restore:
        checkpoint, setup = _restored(context, given, restore)
        _conclude(run_alone(setup, folder, streams, halts, checkpoint), folder)
    setup = given.setup(given.job(command or []))
    if sampling:
        _conclude(sample_alone(setup, folder, streams, sampling, jobs), folder)
    _conclude(run_alone(setup, folder, streams, halts), folder)


def _halts(checkpoints: list[str], trace: str) -> list[Halt]:
    halts = [
        Halt(position)
        for text in checkpoints
        for position in parse_positions("--checkpoint-at", text, options.say)
    ]
    if trace:
        first, _, count = trace.rpartition(":")
        start = options.parse_count("--trace", first or "0", 0)
        halts.append(Halt(start, options.parse_count("--trace", count)))
    return halts


def _restored(context: typer.Context, given: Given, path: Path) -> tuple["Checkpoint", Setup]:
    from wrongpath.machine.checkpoint import load_checkpoint

    names = typed(context)
    for parameter in context.command.params:
        if parameter.name in names.intersection(["command", *BEFORE_BOOT]):
            what = "PROGRAM" if parameter.name == "command" else parameter.opts[0]
            raise RequestError(f"{what} cannot go with --restore: the checkpoint has its own")
    checkpoint = load_checkpoint(path)
    saved = checkpoint.setup()
    if CPU.name not in names:
        given = replace(given, options={**given.options, CPU.name: saved.profile})
    return checkpoint, restoring.changed(saved, given.fields(only=names))


def _conclude(finished: Finished, folder: Path) -> NoReturn:
    cell = finished.cell
    if finished.outcome.status == Status.OK:
        note = ""
        if sampled := cell.get("sampled"):
            from wrongpath.reports.terminal import margin

            note = f" (sampled, {margin(sampled['cycles_error_percent'])}%)"
        instructions, cycles = cell["instructions"], cell["cycles"]
        options.say(f"{instructions:,} instructions in {cycles:,} cycles{note}; see {folder}")
    raise typer.Exit(exit_status(finished.outcome))


def host_job(
    command: list[str], copies: list[Path], fetch: list[Path], environment: list[str]
) -> Job:
    given = Given({"copies": copies, "fetch": fetch, "environment": environment})
    return Job.of_host(command).extended(given.fields())


def exit_status(outcome: Outcome) -> int:
    """Also explains any ending that is not the program's own."""
    if outcome.status == Status.OK:
        return outcome.exit_status
    if outcome.status == Status.UNSUPPORTED:
        raise RequestError(outcome.message)
    tail = outcome.console_tail and f"\nThe console ended with:\n{outcome.console_tail}"
    options.say(outcome.message + tail)
    return LIMIT_REACHED if outcome.status == Status.LIMIT else SIMULATION_FAILED
