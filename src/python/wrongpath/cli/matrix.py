"""wrongpath matrix and wrongpath sweep"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console
from typer import Option

from wrongpath.cli import Invocation, options
from wrongpath.cli.grid import parse_grid
from wrongpath.cli.options import Item
from wrongpath.cli.progress import progress_bar
from wrongpath.cli.shared import Given, gathers, simulates, typed
from wrongpath.cli.workloads import all_of, parse_workloads
from wrongpath.experiments.matrix import AXES, Matrix
from wrongpath.experiments.provenance import own_command, write_provenance
from wrongpath.experiments.results import Results
from wrongpath.experiments.sweep import Sweep
from wrongpath.folder import locked
from wrongpath.guest.programs import GuestProgram, program_names, suite_names
from wrongpath.machine.linux_rows import ROWS, parse_linux_row
from wrongpath.machine.modes import parse_mode
from wrongpath.parameters import Profile, load_profile
from wrongpath.policies import find_policy, policy_names
from wrongpath.reports.explanation import rates_table, split_table
from wrongpath.reports.overview import print_results
from wrongpath.reports.report import write_report
from wrongpath.reports.sheets import FIRST_SEED_ONLY
from wrongpath.reports.terminal import print_table
from wrongpath.sampling.options import INTERVAL, MAX_K

MODES, WORKLOADS = "0,1,2,4,5,6", "syscall,pingpong,compile"
ATTACKS = "user-kernel,cross-process,same-process"
# The axes have options that take lists, and a matrix's timing is always detailed.
NOT_IN_COMMON = (*AXES, "detailed")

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
        metavar="A,B|suite|all|none",
        help="Folders with a manifest, command lines in quotes, or names, each with an optional "
        f":ITERATIONS. `all` is {', '.join(program_names('workload'))}. `suite` is the real "
        f"programs: {', '.join(suite_names())}.",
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
    list[str] | None,
    Option(metavar="KEY=A,B,C", help="Values to try of a parameter, of policy.OPTION, or of seed."),
]
Seeds = Annotated[
    int, Option(metavar="N", help="Run each workload under N seeds, for confidence intervals.")
]


@dataclass(frozen=True)
class _Asked:
    """The options of both commands, besides those that `Setup` and `Job` declare."""

    cpus: Cpus = "skylake"
    modes: Modes = MODES
    pti: Pti = "off"
    workloads: Workloads = WORKLOADS
    attacks: Attacks = ATTACKS
    overrides: options.Overrides = None
    native_topology: NativeTopology = False
    sample: options.Sample = None
    interval: options.Interval = str(INTERVAL)
    max_k: options.MaxK = str(MAX_K)
    jobs: options.Jobs = None
    scheduler: Scheduler = None
    folder: options.Folder = options.OUTPUT
    linux: Linux = "none"
    explain: Explain = False
    policies: Policies = None
    firmness: Firmness = True
    seeds: Seeds = 1


@simulates(without=NOT_IN_COMMON)
@gathers("asked", _Asked)
def matrix(context: typer.Context, given: Given, asked: _Asked) -> None:
    """Measure each IBRS and IBPB mode: its cost, and what leaks."""
    experiment = _invocation(context).experiment or Matrix.run
    _run_and_report(context, functools.partial(experiment, _plan(context, given)), asked)


@simulates(without=NOT_IN_COMMON)
@gathers("asked", _Asked)
def sweep(context: typer.Context, given: Given, asked: _Asked, vary: Vary = None) -> None:
    """Run the matrix over a grid of parameters and seeds.

    Cells already in DIR are kept.
    """
    _run_and_report(context, Sweep(_plan(context, given), parse_grid(vary or [])).run, asked)


def _invocation(context: typer.Context) -> Invocation:
    return context.find_object(Invocation) or Invocation(own_command())


def _plan(context: typer.Context, given: Given) -> Matrix:
    """From the options that both commands have. In a script's plan, only those typed count."""
    own, base = context.params, _invocation(context).plan
    names = typed(context) if base else set(own)
    common = {**(base.common if base else {}), **given.fields(only=names)}
    # Another kernel cannot be built again with other options.
    rows = [name for name, row in ROWS.items() if not (row.without and common.get("kernel"))]
    rows = [name for name in rows if common.get("virtual") or not ROWS[name].for_machines]
    readers: dict[str, Callable[[Any], object]] = {
        "modes": lambda text: _list_or_none("--modes", text, parse_mode),
        "linux": lambda text: _list_or_none("--linux", _or_all(text, rows), parse_linux_row),
        "pti": lambda text: options.parse_list("--pti", text, options.parse_pti),
        "workloads": lambda text: [] if _is_none(text) else parse_workloads(text),
        "attacks": _attacks,
        "seeds": int,
        "policies": lambda texts: list(dict.fromkeys(map(find_policy, texts or ["builtin"]))),
        "native_topology": bool,
        "firmness": bool,
    }
    cpus: Sequence[str | Profile] = base.profiles if base else []
    if "cpus" in names:
        cpus = options.parse_list("--cpu", own["cpus"], load_profile)
    chosen: dict[str, Any] = {
        "profiles": [options.profile_with(cpu, own["overrides"]) for cpu in cpus],
        **{name: read(own[name]) for name, read in readers.items() if name in names},
        **{each.name: common.pop(each.name) for each in fields(Matrix) if each.name in common},
        "common": common,
    }
    return replace(base, **chosen) if base else Matrix(**chosen)


def _attacks(text: str) -> list[GuestProgram]:
    names = _or_all(text, all_of("attack"))
    return _list_or_none("--attacks", names, lambda word: options.program_named("attack", word))


def _is_none(text: str) -> bool:
    return text.strip().lower() == "none"


def _or_all(text: str, everything: Iterable[str]) -> str:
    return ",".join(everything) if text.strip().lower() == "all" else text


def _list_or_none(option: str, text: str, parse: Callable[[str], Item]) -> list[Item]:
    return [] if _is_none(text) else options.parse_list(option, text, parse)


def _run_and_report(context: typer.Context, run: Callable[..., Results], asked: _Asked) -> NoReturn:
    """The folder stays locked until its report is written."""
    folder = asked.folder
    sampling = options.parse_sampling(asked.sample, asked.interval, asked.max_k)
    with locked(folder):
        with progress_bar() as progress:
            results = run(
                folder,
                jobs=asked.jobs,
                progress=progress,
                scheduler=asked.scheduler,
                sampling=sampling,
            )
        write_provenance(folder, _invocation(context).command)
        try:
            _print(results, asked.explain)
        finally:  # even if nobody reads what is printed
            where = f"see {write_report(folder)} and results.json"
    if results.cells and not asked.explain:
        where += "; --explain splits each loss by cause"
    options.say(where)
    raise typer.Exit(1 if results.failures else 0)


def _print(results: Results, explain: bool) -> None:
    console = Console()
    print_results(results, console)
    first = results.first_seed()
    for table in (split_table(first), rates_table(first)) if explain else ():
        if table.rows:
            console.print()
            print_table(table, console)
            if results.seeds > 1:
                console.print(FIRST_SEED_ONLY)
