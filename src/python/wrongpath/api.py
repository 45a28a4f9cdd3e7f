"""All that the command line does, for scripts and notebooks. docs/python.md is the manual."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wrongpath.auditing.audit import examine
from wrongpath.auditing.steering import try_steering
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments.alone import Halt, run_alone
from wrongpath.experiments.matrix import Matrix, run_together
from wrongpath.experiments.packing import pack
from wrongpath.experiments.replaying import replay
from wrongpath.experiments.results import Cell, Firmness, Flip, Leak, Results, read_results
from wrongpath.experiments.sweep import Sweep
from wrongpath.explaining.explain import explain
from wrongpath.guest.bundle import export_guest, import_guest
from wrongpath.guest.checkup import missing_tools
from wrongpath.guest.image import Job
from wrongpath.guest.inventory import clear as clear_cache
from wrongpath.guest.inventory import entries as cache_entries
from wrongpath.guest.kernel import patched_kernel
from wrongpath.guest.programs import (
    GuestProgram,
    command_line,
    find_program,
    program_names,
    suite_names,
)
from wrongpath.hunting.findings import Hunt, read_hunt
from wrongpath.hunting.search import hunt
from wrongpath.labs.catalogue import start_lab
from wrongpath.labs.checking import check_lab
from wrongpath.labs.explaining import explain_lab
from wrongpath.labs.grading import grade_class
from wrongpath.labs.marks import CheckOptions
from wrongpath.machine.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from wrongpath.machine.power_on import booted
from wrongpath.machine.restoring import changed
from wrongpath.machine.setup import Setup
from wrongpath.machine.streams import Streams
from wrongpath.parameters import Profile, cpu_names, load_profile
from wrongpath.policies import PolicyError, find_policy, policy_names
from wrongpath.recording.subject import Subject
from wrongpath.reports.changes import compare
from wrongpath.reports.curves import crossings, curves
from wrongpath.reports.means import row_means
from wrongpath.reports.overview import mispredictions, normalised_times
from wrongpath.reports.report import write_report
from wrongpath.reports.tables import leak_grid, loss_matrices, loss_split, ranking
from wrongpath.sampling.clustering import find_simpoints
from wrongpath.sampling.options import Sampling
from wrongpath.tracing.export import export_traces
from wrongpath.tracing.window import Window
from wrongpath.validation.comparisons import Bench
from wrongpath.validation.experiments import run_experiment

__all__ = [
    "Bench",
    "Cell",
    "CheckOptions",
    "Firmness",
    "Flip",
    "GuestProgram",
    "Hunt",
    "Job",
    "Leak",
    "Matrix",
    "PolicyError",
    "Profile",
    "RequestError",
    "Results",
    "Run",
    "Sampling",
    "Setup",
    "Subject",
    "Sweep",
    "Window",
    "WrongpathError",
    "attack",
    "booted",
    "cache_entries",
    "check_lab",
    "clear_cache",
    "command",
    "compare",
    "cpu",
    "cpu_names",
    "crossings",
    "curves",
    "examine",
    "explain",
    "explain_lab",
    "export_guest",
    "export_traces",
    "find_policy",
    "find_simpoints",
    "grade_class",
    "host_program",
    "hunt",
    "import_guest",
    "leak_grid",
    "load_checkpoint",
    "loss_matrices",
    "loss_split",
    "mispredictions",
    "missing_tools",
    "normalised_times",
    "pack",
    "patched_kernel",
    "policy_names",
    "program_names",
    "ranking",
    "read_hunt",
    "read_results",
    "replay",
    "restore",
    "row_means",
    "run",
    "run_experiment",
    "run_together",
    "save_checkpoint",
    "start_lab",
    "suite",
    "try_steering",
    "workload",
    "write_report",
]


def cpu(name: str | Path = "skylake", changes: Mapping[str, object] | None = None) -> Profile:
    """A profile by name or .toml file, with what --set would change."""
    return load_profile(str(name)).changed(changes or {})


def workload(name: str | Path, iterations: int | None = None) -> GuestProgram:
    """By name, or from a folder with a manifest."""
    found = find_program("workload", _named(name))
    return found if iterations is None else found.changed(iterations=iterations)


def suite() -> list[GuestProgram]:
    """The shipped real programs."""
    return [workload(name) for name in suite_names()]


def command(line: str) -> GuestProgram:
    """A workload from a command line, which gets the files that its arguments name."""
    return command_line(line, Path())


def attack(name: str | Path, arguments: Sequence[str] | None = None) -> GuestProgram:
    """By name, or from a folder with a manifest."""
    found = find_program("attack", _named(name))
    return found if arguments is None else found.changed(arguments=arguments)


def _named(name: str | Path) -> str:
    return name if isinstance(name, str) else str(name.absolute())


def host_program(*command: str | Path, copies: Iterable[str | Path] = ()) -> Job:
    """One of this machine's programs with its arguments, as `wrongpath run` takes it."""
    return Job.of_host(command).extended({"copies": tuple(map(Path, copies))})


@dataclass(frozen=True)
class Run:
    cell: Cell  # with the status, the exit status and the figures
    stdout: bytes
    stderr: bytes


def run(
    setup: Setup,
    folder: str | Path = "m5out",
    stdin: bytes = b"",
    checkpoint_at: Iterable[int] = (),
) -> Run:
    """Boots, and times the setup's job. To go step by step, use booted()."""
    return _captured(setup, Path(folder), stdin, checkpoint_at, None)


def restore(
    path: str | Path,
    folder: str | Path = "m5out",
    stdin: bytes = b"",
    checkpoint_at: Iterable[int] = (),
    **changes: object,
) -> Run:
    """Goes on from a checkpoint. `changes` are to Setup's fields, such as its profile."""
    checkpoint = load_checkpoint(Path(path))
    setup = changed(checkpoint.setup(), changes)
    return _captured(setup, Path(folder), stdin, checkpoint_at, checkpoint)


def _captured(
    setup: Setup, folder: Path, stdin: bytes, positions: Iterable[int], start: Checkpoint | None
) -> Run:
    stdout, stderr = io.BytesIO(), io.BytesIO()
    streams = Streams(io.BytesIO(stdin).read, stdout, stderr)
    finished = run_alone(setup, folder, streams, list(map(Halt, positions)), start)
    return Run(Cell(**finished.cell), stdout.getvalue(), stderr.getvalue())
