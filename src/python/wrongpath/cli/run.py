"""wrongpath run"""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.errors import LIMIT_REACHED, SIMULATION_FAILED, RequestError, choose
from wrongpath.experiments.description import describe_cell, write_one_cell
from wrongpath.files import read_bytes
from wrongpath.folder import claimed
from wrongpath.guest.host_programs import locate
from wrongpath.guest.image import Job
from wrongpath.machine.power_on import Guest, booted
from wrongpath.machine.setup import DEFAULT_MAX_INSTRUCTIONS, Setup
from wrongpath.machine.simulation import Outcome, Simulation, Status
from wrongpath.machine.streams import Streams
from wrongpath.parameters import parse_overrides
from wrongpath.policies import find_policy
from wrongpath.sampling.options import INTERVAL, MAX_K, Sampling

Command = Annotated[list[str] | None, Argument(metavar="-- PROGRAM [ARG...]", show_default=False)]
MaxInsts = Annotated[str, Option(metavar="N", help="Stop with status 124 after N instructions.")]
Fetch = Annotated[
    list[Path] | None, Option(metavar="PATH", help="Bring a file or folder back, into DIR/files.")
]
Environment = Annotated[
    list[str] | None, Option("--env", metavar="NAME=VALUE", help="Set an environment variable.")
]
Readfile = Annotated[Path | None, Option(metavar="FILE", help="What `m5 readfile` reads.")]
Terminal = Annotated[
    str,
    Option(
        metavar="auto|on|off",
        help="Give the program a terminal to print to. auto does so if our own output is one.",
    ),
]
InitParam = Annotated[int, Option(metavar="N", help="What `m5 initparam` reads.")]
CheckpointAt = Annotated[
    list[str] | None, Option(metavar="N", help="Save a checkpoint after N instructions.")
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

# What these decide has already happened by the time of a checkpoint.
BEFORE_BOOT = (
    "command",
    "mode",
    "pti",
    "cmdline",
    "linux",
    "kernel",
    "copies",
    "environment",
    "seed",
    "fetch",
    "terminal",
)


def run(
    context: typer.Context,
    command: Command = None,
    cpu: options.Cpu = "skylake",
    mode: options.Mode = "0",
    pti: options.Pti = "off",
    timing: options.Timing = "detailed",
    cores: options.Cores = 1,
    threads: options.Threads = None,
    overrides: options.Overrides = None,
    cmdline: options.Cmdline = "",
    kernel: options.Kernel = None,
    copies: options.Copies = None,
    fetch: Fetch = None,
    environment: Environment = None,
    readfile: Readfile = None,
    max_insts: MaxInsts = str(DEFAULT_MAX_INSTRUCTIONS),
    checkpoint_at: CheckpointAt = None,
    restore: Restore = None,
    trace: Trace = "",
    sample: options.Sample = None,
    interval: options.Interval = str(INTERVAL),
    max_k: options.MaxK = str(MAX_K),
    simpoints: Simpoints = None,
    jobs: options.Jobs = None,
    seed: options.Seed = 0,
    folder: options.Folder = options.OUTPUT,
    linux: options.Linux = None,
    policy: options.Policy = "builtin",
    kernel_source: options.KernelSource = None,
    terminal: Terminal = "auto",
    init_param: InitParam = 0,
) -> None:
    """Boot Linux, and time one of this machine's programs in it.

    Standard output and the exit status are the program's own.
    """
    limit = options.parse_count("--max-insts", max_insts)
    detailed = options.parse_timing(timing)
    stops = [(options.parse_count("--checkpoint-at", at, 0), 0) for at in checkpoint_at or []]
    if trace:
        first, _, count = trace.rpartition(":")
        stops.append(
            (options.parse_count("--trace", first or "0", 0), options.parse_count("--trace", count))
        )
    streams = Streams.of_this_process(options.say, init_param)
    streams.readfile = read_bytes(readfile) if readfile else b""

    sampling = options.parse_sampling(sample, interval, max_k, simpoints)
    if sampling and (restore or stops or not detailed):
        raise RequestError(
            "--sample cannot go with --restore, --checkpoint-at, --trace or fast timing"
        )
    if restore:
        from wrongpath.machine.checkpoint import load_checkpoint

        given = {name for name in context.params if _was_given(context, name)}
        for parameter in context.command.params:
            if parameter.name in given.intersection(BEFORE_BOOT):
                what = "PROGRAM" if parameter.name == "command" else parameter.opts[0]
                raise RequestError(f"{what} cannot go with --restore: the checkpoint has its own")
        checkpoint = load_checkpoint(restore)
        saved = checkpoint.setup()
        profile = options.profile_with(cpu, None) if "cpu" in given else saved.profile
        setup = replace(
            saved,
            profile=profile.changed(parse_overrides(overrides or [])),
            cores=cores if "cores" in given else saved.cores,
            threads=options.parse_threads(threads) or saved.threads,
            detailed=detailed if "timing" in given else saved.detailed,
            max_instructions=limit,
            policy=find_policy(policy),
        )
        start: Callable[[], Simulation] = functools.partial(
            checkpoint.restore, setup, folder, streams
        )
        checkpoint.check(setup)
    else:
        job = host_job(command or [], copies or [], fetch or [], environment or [])
        job = replace(job, terminal=wants_terminal(terminal))
        setup = options.setup_from(context.params, job)
        if sampling:
            sampling.check(setup.cpus)
        start = functools.partial(booted, setup, folder, streams, Guest.of(setup))
    with claimed(folder, None):
        if sampling:
            _run_sampled(setup, sampling, folder, jobs, streams)
        simulation = start()
        if stops:
            _visit(simulation, sorted(stops))
        outcome = simulation.run()
        cell = describe_cell(simulation.setup, outcome, Path(setup.job.program).name)
        _report(outcome, cell, folder)


def _run_sampled(
    setup: Setup, sampling: Sampling, folder: Path, jobs: int | None, streams: Streams
) -> NoReturn:
    from wrongpath.experiments.sampled import sampled_cell
    from wrongpath.sampling.sampler import sample
    from wrongpath.workers import available_cpus

    jobs = jobs or available_cpus()
    (result,) = sample(setup, [setup.mode], sampling, folder, jobs, streams).values()
    cell = sampled_cell(setup, result, Path(setup.job.program).name, sampling)
    _report(result.outcome, cell.model_dump(mode="json"), folder)


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE" and context.params[name] != ()


def _visit(simulation: Simulation, stops: list[tuple[int, int]]) -> None:
    """Each stop is a position, and the instructions to trace from there or 0 for a checkpoint."""
    from wrongpath.machine.checkpoint import save_checkpoint
    from wrongpath.machine.trace import trace as write_trace

    for position, count in stops:
        simulation.run_to(position)
        state = simulation.state
        if simulation.finished or state.ended or state.executed != position:
            what = "trace" if count else "checkpoint"
            options.say(f"no {what} at {position:,}: the program is at {state.executed:,}")
        elif count:
            with (simulation.folder / "trace.txt").open("w", errors="backslashreplace") as file:
                write_trace(simulation, count, file)
        else:
            options.say(f"saved {save_checkpoint(simulation)}")


def _report(outcome: Outcome, cell: dict[str, Any], folder: Path) -> NoReturn:
    if outcome.status != Status.UNSUPPORTED:
        write_one_cell(cell, folder)
    if outcome.status == Status.OK:
        note = ""
        if sampled := cell.get("sampled"):
            from wrongpath.reports.terminal import margin

            note = f" (sampled, {margin(sampled['cycles_error_percent'])}%)"
        instructions, cycles = cell["instructions"], cell["cycles"]
        options.say(f"{instructions:,} instructions in {cycles:,} cycles{note}; see {folder}")
    raise typer.Exit(exit_status(outcome))


def wants_terminal(choice: str) -> bool:
    choice = choose("terminal setting", choice, ["auto", "on", "off"])
    return os.isatty(1) if choice == "auto" else choice == "on"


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
    if outcome.status == Status.UNSUPPORTED:
        raise RequestError(outcome.message)
    options.say(f"{outcome.message}\nThe console ended with:\n{outcome.console_tail}")
    return LIMIT_REACHED if outcome.status == Status.LIMIT else SIMULATION_FAILED
