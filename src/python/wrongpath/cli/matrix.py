"""wrongpath matrix"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from typer import Option

from wrongpath.cli import options
from wrongpath.errors import RequestError
from wrongpath.experiments import matrix as experiment
from wrongpath.experiments.modes import parse_mode
from wrongpath.guest.programs import GuestProgram, find_program
from wrongpath.reports.terminal import print_matrix

Cpus = Annotated[str, Option("--cpu", metavar="A,B", help="CPU profiles: names or .toml files.")]
Modes = Annotated[str, Option(metavar="A,B", help="Values of machdep.spectre_mitigation.")]
Pti = Annotated[str, Option(metavar="off,on", help="Page-table isolation: either or both.")]
Programs = Annotated[str, Option(metavar="A,B|none", help="Names, or folders with a manifest.")]
NativeTopology = Annotated[
    bool, Option("--native-topology", help="Give workloads the CPU's own cores and threads.")
]
Jobs = Annotated[
    int | None, Option(metavar="N", help="Simulations at once. [default: the host's CPUs]")
]


def matrix(
    cpus: Cpus = "skylake",
    modes: Modes = "0,1,2,4,5,6",
    pti: Pti = "off",
    workloads: Programs = "syscall,pingpong",
    attacks: Programs = "user-kernel,cross-process,same-process",
    overrides: options.Overrides = None,
    cmdline: options.Cmdline = "",
    native_topology: NativeTopology = False,
    seed: options.Seed = 0,
    jobs: Jobs = None,
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Measure what each IBRS and IBPB mode costs, and whether the attacks still leak."""
    if jobs is not None and jobs < 1:
        raise RequestError(f"--jobs must be at least 1, not {jobs}")
    plan = experiment.Matrix(
        options.parse_list("--cpu", cpus, lambda cpu: options.profile_with(cpu, overrides)),
        modes=options.parse_list("--modes", modes, parse_mode),
        pti=options.parse_list("--pti", pti, options.parse_pti),
        workloads=_programs("workload", workloads),
        attacks=_programs("attack", attacks),
        cmdline=cmdline,
        native_topology=native_topology,
        seed=seed,
    )
    with progress_bar() as progress:
        results = plan.run(folder, jobs, progress)
    print_matrix(results, Console())
    options.say(f"results are in {folder / 'results.json'}")
    raise typer.Exit(1 if results.failures else 0)


def _programs(kind: str, text: str) -> list[GuestProgram]:
    if text.strip().lower() == "none":
        return []
    return options.parse_list(f"--{kind}s", text, lambda name: find_program(kind, name))


@contextmanager
def progress_bar() -> Iterator[experiment.Progress]:
    """Redrawn only when it moves, since a refreshing thread must not be forked into workers."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("simulating")

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()
        bar.refresh()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
