"""wrongpath matrix and wrongpath sweep"""

import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

from wrongpath.cli import options
from wrongpath.cli.options import Item
from wrongpath.cli.progress import progress_bar
from wrongpath.errors import RequestError
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.modes import parse_mode
from wrongpath.experiments.provenance import write_provenance
from wrongpath.experiments.results import Results
from wrongpath.experiments.sweep import SEED, Sweep
from wrongpath.guest.programs import GuestProgram, program_names
from wrongpath.machine.linux_rows import ROWS, parse_linux_row
from wrongpath.parameters import parse_overrides
from wrongpath.parameters.kinds import Value
from wrongpath.policies import find_policy, policy_names
from wrongpath.reports.explanation import rates_table, split_table
from wrongpath.reports.report import write_report
from wrongpath.reports.terminal import print_matrix, print_table
from wrongpath.sampling.options import INTERVAL, MAX_K

MODES, WORKLOADS = "0,1,2,4,5,6", "syscall,pingpong,compile"
ATTACKS = "user-kernel,cross-process,same-process"

Cpus = Annotated[str, Option("--cpu", metavar="A,B", help="CPU profiles: names or .toml files.")]
Modes = Annotated[str, Option(metavar="A,B|none", help="Values of machdep.spectre_mitigation.")]
Linux = Annotated[
    str,
    Option(metavar="A,B|all", help=f"More rows, for Linux's own mitigations: {', '.join(ROWS)}."),
]
Policies = Annotated[
    list[str] | None,
    Option(
        "--policy",
        metavar="NAME|FILE",
        help="Run every row under this mitigation of your own, .py or .cc, with any :OPTION=VALUE. "
        "Repeat it to compare several. policies.md in the manual says how to write one. "
        f"Names: builtin, {', '.join(policy_names())}.",
    ),
]
Explain = Annotated[
    bool, Option("--explain", help="Also print each loss by cause, and misprediction rates.")
]
Pti = Annotated[str, Option(metavar="off,on", help="Page-table isolation: either or both.")]
Workloads = Annotated[
    str,
    Option(
        metavar="A,B|all|none",
        help=f"Folders with a manifest, or: {', '.join(program_names('workload'))}. Each takes "
        "an optional :ITERATIONS.",
    ),
]
Attacks = Annotated[
    str,
    Option(
        metavar="A,B|all|none",
        help=f"Folders with a manifest, or: {', '.join(program_names('attack'))}.",
    ),
]
NativeTopology = Annotated[
    bool, Option("--native-topology", help="Give workloads the CPU's own cores and threads.")
]
Firmness = Annotated[
    bool,
    Option(
        help="Run each attack that finds nothing again, with a longer window and the other "
        "readings of what the profile only assumes."
    ),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Vary = Annotated[
    list[str] | None, Option(metavar="KEY=A,B,C", help="Values to try of a parameter, or of seed.")
]


def matrix(
    context: typer.Context,
    cpus: Cpus = "skylake",
    modes: Modes = MODES,
    pti: Pti = "off",
    workloads: Workloads = WORKLOADS,
    attacks: Attacks = ATTACKS,
    overrides: options.Overrides = None,
    cmdline: options.Cmdline = "",
    native_topology: NativeTopology = False,
    seed: options.Seed = 0,
    sample: options.Sample = None,
    interval: options.Interval = str(INTERVAL),
    max_k: options.MaxK = str(MAX_K),
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    folder: options.Folder = options.OUTPUT,
    linux: Linux = "none",
    explain: Explain = False,
    policies: Policies = None,
    kernel_source: options.KernelSource = None,
    firmness: Firmness = True,
) -> None:
    """Measure each IBRS and IBPB mode: its cost, and what leaks."""
    plan, sampling = _plan(context), options.parse_sampling(sample, interval, max_k)
    with progress_bar() as progress:
        results = plan.run(folder, jobs, progress, scheduler=scheduler, sampling=sampling)
    _finish(context, results, folder, explain)


def sweep(
    context: typer.Context,
    vary: Vary = None,
    cpus: Cpus = "skylake",
    modes: Modes = MODES,
    pti: Pti = "off",
    workloads: Workloads = WORKLOADS,
    attacks: Attacks = ATTACKS,
    overrides: options.Overrides = None,
    cmdline: options.Cmdline = "",
    native_topology: NativeTopology = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    folder: options.Folder = options.OUTPUT,
    linux: Linux = "none",
    explain: Explain = False,
    policies: Policies = None,
    kernel_source: options.KernelSource = None,
    firmness: Firmness = True,
    sample: options.Sample = None,
    interval: options.Interval = str(INTERVAL),
    max_k: options.MaxK = str(MAX_K),
) -> None:
    """Run the matrix over a grid of parameters and seeds.

    Cells already in DIR are kept.
    """
    plan = Sweep(_plan(context), _grid(vary or []))
    sampling = options.parse_sampling(sample, interval, max_k)
    with progress_bar() as progress:
        results = plan.run(folder, jobs, progress, scheduler=scheduler, sampling=sampling)
    _finish(context, results, folder, explain)


def _plan(context: typer.Context) -> Matrix:
    """From the options that both commands have."""
    given = context.params
    return Matrix(
        options.parse_list(
            "--cpu", given["cpus"], lambda cpu: options.profile_with(cpu, given["overrides"])
        ),
        modes=_list_or_none("--modes", given["modes"], parse_mode),
        linux=_list_or_none("--linux", _or_all(given["linux"], ROWS), parse_linux_row),
        pti=options.parse_list("--pti", given["pti"], options.parse_pti),
        workloads=_programs("workload", given["workloads"]),
        attacks=_programs("attack", given["attacks"]),
        policies=list(dict.fromkeys(map(find_policy, given["policies"] or ["builtin"]))),
        cmdline=given["cmdline"],
        native_topology=given["native_topology"],
        seed=given["seed"],
        firmness=given["firmness"],
    )


def _programs(kind: str, text: str) -> list[GuestProgram]:
    names = _or_all(text, program_names(kind))
    return _list_or_none(f"--{kind}s", names, lambda word: options.program_named(kind, word))


def _or_all(text: str, everything: Iterable[str]) -> str:
    return ",".join(everything) if text.strip().lower() == "all" else text


def _list_or_none(option: str, text: str, parse: Callable[[str], Item]) -> list[Item]:
    return [] if text.strip().lower() == "none" else options.parse_list(option, text, parse)


def _grid(assignments: list[str]) -> dict[str, list[Value]]:
    if not assignments:
        raise RequestError("a sweep needs at least one --vary KEY=A,B,C")
    grid: dict[str, list[Value]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        key = key.strip().lower()
        # A list is one value if it is in brackets.
        words = [word.strip() for word in re.findall(r"\s*\[[^]]*\]|[^,]+", text) if word.strip()]
        if not (equals and words) or key in grid:
            raise RequestError(f"--vary takes KEY=A,B,C, once for each key, not {assignment!r}")
        values = (
            options.parse_count(SEED, word, 0)
            if key == SEED
            else parse_overrides([f"{key}={word}"])[key]
            for word in words
        )
        grid[key] = list(dict.fromkeys(values))
    return grid


def _finish(context: typer.Context, results: Results, folder: Path, explain: bool) -> None:
    console = Console()
    print_matrix(results, console)
    for table in (split_table(results), rates_table(results)) if explain else ():
        if table.rows:
            console.print()
            print_table(table, console)
    write_provenance(folder, ["wrongpath", *(context.obj or sys.argv[1:])])
    where = f"see {write_report(folder)} and results.json"
    if results.cells and not explain:
        where += "; --explain splits each loss by cause"
    options.say(where)
    raise typer.Exit(1 if results.failures else 0)
