"""wrongpath probe and wrongpath validate"""

from typing import Annotated

from rich.console import Console
from typer import Option

from wrongpath.cli import options
from wrongpath.cli.progress import progress_bar
from wrongpath.errors import choose
from wrongpath.folder import replacing
from wrongpath.reports.terminal import print_table
from wrongpath.validation import host
from wrongpath.validation.comparisons import Bench, compare, microbenchmarks
from wrongpath.validation.experiments import NAMES, run_experiment
from wrongpath.validation.probe import CORE_HZ, host_profile
from wrongpath.validation.table import FILES, Comparison, Validation, comparison_table, summary

ALL = ",".join(NAMES)

Cpu = Annotated[
    str | None,
    Option(metavar="NAME", help="A profile's name or file. [default: the host's, or skylake]"),
]
Programs = Annotated[
    bool, Option("--programs", help="Also compare four whole programs, which takes minutes.")
]
Only = Annotated[str, Option(metavar="A,B", help="The experiments to run.")]


def probe(
    cpu: Cpu = None,
    overrides: options.Overrides = None,
    programs: Programs = False,
    jobs: options.Jobs = None,
    folder: options.Folder = options.OUTPUT,
) -> None:
    """Compare microbenchmarks on this machine and in the guest."""
    own = host_profile()
    profile = options.profile_with(cpu or (own.name if own else "skylake"), overrides)
    with progress_bar() as progress:
        bench = Bench(folder, jobs, progress)
        figures = microbenchmarks(bench, [profile])
        against_host = host.compare_probes(profile, figures)
        whole = host.compare_programs(bench, profile) if programs else []
    shown = {CORE_HZ, *(each.name for each in against_host)}
    others = [c for c in compare("micro", figures) if c.hardware or c.name not in shown]
    with replacing(folder, *FILES):
        Validation(comparisons=[*against_host, *whole, *others]).write(folder)
    _show("This machine and the guest, in cycles or entries", against_host)
    _show("Whole programs", whole)
    _show("Published figures, and what only the guest can run", others)
    if not own or own["identity.model"] != profile["identity.model"]:
        options.say(f"this machine is no {profile.name}, so the errors against it mean little")


def validate(
    only: Only = ALL, jobs: options.Jobs = None, folder: options.Folder = options.OUTPUT
) -> None:
    """Rerun every comparison with hardware, and print the errors."""
    chosen = options.parse_list("--only", only, lambda w: choose("experiment", w, NAMES))
    validation = Validation()
    with replacing(folder, *FILES):
        for experiment in chosen:
            with progress_bar(experiment) as progress:
                comparisons = run_experiment(experiment, Bench(folder, jobs, progress))
            validation.comparisons += comparisons
            validation.write(folder)
            _show(experiment, comparisons)
    if len(chosen) > 1:
        print(f"In all\n{summary(validation.comparisons)}")
    options.say(f"the table is in {folder / 'validation.json'} and validation.md")


def _show(title: str, comparisons: list[Comparison]) -> None:
    if comparisons:
        print_table(comparison_table(title, comparisons), Console())
        print(summary(comparisons), end="\n\n", flush=True)
