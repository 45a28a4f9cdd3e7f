"""wrongpath probe and wrongpath validate"""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from wrongpath.cli import options
from wrongpath.cli.progress import progress_bar
from wrongpath.errors import RequestError, choose
from wrongpath.folder import replacing
from wrongpath.parameters import Profile, cpu_names
from wrongpath.reports.terminal import print_table
from wrongpath.validation import host, libraries
from wrongpath.validation.comparisons import Bench, compare, microbenchmarks
from wrongpath.validation.experiments import NAMES, run_experiment
from wrongpath.validation.page import Page
from wrongpath.validation.probe import GUEST_ONLY, HOST_RUNS, RECORD_RUNS, host_profile
from wrongpath.validation.record import Part, Record, record_of, shipped_records
from wrongpath.validation.table import (
    FILES,
    LEGEND,
    Comparison,
    Validation,
    comparison_table,
    summary,
)

ALL = ",".join(NAMES)

Cpu = Annotated[
    str | None,
    Option(metavar="NAME", help="A profile's name or file. [default: the host's, or skylake]"),
]
Programs = Annotated[
    bool, Option("--programs", help="Also compare real libraries, which takes a minute or two.")
]
Recorded = Annotated[
    bool, Option("--recorded", help="Compare with hardware's record, even on that hardware.")
]
Against = Annotated[
    Path | None, Option(metavar="FILE", help="Compare with a record that --record wrote.")
]
RecordTo = Annotated[
    Path | None,
    Option(metavar="FILE", help="Save this machine's figures. It implies --programs."),
]
Only = Annotated[str, Option(metavar="A,B", help="The experiments to run.")]
Cpus = Annotated[
    str, Option("--cpu", metavar="A,B", help="Run them only on these profiles. [default: all]")
]
RecordsOnly = Annotated[
    bool, Option("--recorded", help="Measure nothing on this machine, even if it has no record.")
]
Tables = Annotated[
    Path | None,
    Option(metavar="FILE", help="Write the tables into this page, which keeps its other tables."),
]


def probe(
    cpu: Cpu = None,
    overrides: options.Overrides = None,
    programs: Programs = False,
    jobs: options.Jobs = None,
    folder: options.Folder = options.OUTPUT,
    recorded: Recorded = False,
    against: Against = None,
    record: RecordTo = None,
) -> None:
    """Compare microbenchmarks on hardware and in the guest."""
    own = host_profile()
    profile = options.profile_with(cpu or (own.name if own else "skylake"), overrides)
    if sum(map(bool, (recorded, against, record))) > 1:
        raise RequestError("choose only one of --record, --recorded and --against")
    if record and record.is_dir():
        raise RequestError(f"--record needs a file, and {record} is a folder")
    programs = programs or bool(record)
    stored = None if record else _stored_record(profile, recorded, against)
    if programs and stored and not stored.programs:
        raise RequestError("the record holds no programs")
    if programs:
        libraries.archives()  # a missing one is reported before any work starts

    with progress_bar() as progress:
        bench = Bench(folder, jobs, progress)
        hardware = stored or Record(
            part=Part.of_host(),
            probes=host.measure_probes(profile, RECORD_RUNS if record else HOST_RUNS),
            programs=host.measure_programs(bench) if programs else None,
        )
        if record:
            hardware.write(record)
        figures = microbenchmarks(bench, [profile])
        probes = host.compare_probes(profile, figures, hardware.probes)
        whole = host.compare_programs(bench, profile, hardware.programs) if programs else []
    others = [c for c in compare("micro", figures) if c.hardware or c.name in GUEST_ONLY]
    with replacing(folder, *FILES):
        Validation(comparisons=[*probes, *whole, *others]).write(folder)

    real = "the recorded part" if stored else "this machine"
    timed = [each for each in probes if each.kind == "amount"]
    _show(f"{real.capitalize()} and the guest, in cycles or entries", timed)
    reached = [each for each in probes if each.kind != "amount"]
    _show("What a wrong path reaches, in percent of rounds or as a window's length", reached)
    _show("Real libraries", whole)
    _show("Published figures, and what only the guest can run", others)
    print(LEGEND, flush=True)
    if not hardware.part.is_described_by(profile):
        options.say(f"{real} is no {profile.name}, so the errors against it mean little")
    if record:
        options.say(f"this machine's figures are in {record}")


def _stored_record(profile: Profile, recorded: bool, against: Path | None) -> Record | None:
    """None if this machine is to be measured."""
    if against:
        return Record.read(against)
    if not recorded and Part.of_host().is_described_by(profile):
        return None
    if not (stored := record_of(profile)) and recorded:
        known = ", ".join(shipped_records())
        raise RequestError(f"there is no record of {profile.name}, only of {known}")
    return stored


def validate(
    only: Only = ALL,
    jobs: options.Jobs = None,
    folder: options.Folder = options.OUTPUT,
    recorded: RecordsOnly = False,
    cpus: Cpus = "",
    tables: Tables = None,
) -> None:
    """Rerun every comparison with hardware, and print the errors."""
    chosen = options.parse_list("--only", only, lambda w: choose("experiment", w, NAMES))
    parts = (
        options.parse_list("--cpu", cpus, lambda w: choose("CPU", w, cpu_names())) if cpus else []
    )
    page = Page.read(tables) if tables else None
    validation = Validation()
    with replacing(folder, *FILES):
        for experiment in chosen:
            with progress_bar(experiment) as progress:
                bench = Bench(folder, jobs, progress, parts)
                comparisons = run_experiment(experiment, bench, recorded)
            if not comparisons:
                continue
            validation.comparisons += comparisons
            validation.write(folder)
            if page:
                page.update(comparisons)
            _show(experiment, comparisons)
    if not validation.comparisons:
        raise RequestError(f"nothing to run: there is no figure of {only} for {cpus}")
    if len(chosen) > 1:
        print(f"In all\n{summary(validation.comparisons)}\n")
    print(LEGEND, flush=True)
    options.say(f"the table is in {folder / 'validation.json'} and validation.md")


def _show(title: str, comparisons: list[Comparison]) -> None:
    if comparisons:
        print_table(comparison_table(title, comparisons), Console())
        print(summary(comparisons), end="\n\n", flush=True)
