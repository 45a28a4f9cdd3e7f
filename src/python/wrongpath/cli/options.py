"""Options that several commands share, and reading their values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from typer import Option

from wrongpath.cli import say as say
from wrongpath.cli.shared import Given, annotated
from wrongpath.errors import RequestError, choose
from wrongpath.guest.job import COPY, Job
from wrongpath.machine import setup_options as declared
from wrongpath.machine.setup import Setup
from wrongpath.machine.setup_options import parse_pti as parse_pti
from wrongpath.machine.setup_options import parse_timing as parse_timing
from wrongpath.parameters.counts import parse_count as parse_count
from wrongpath.parameters.profile import profile_with as profile_with
from wrongpath.sampling.options import INTERVAL, MAX_K, Sampling

if TYPE_CHECKING:  # `wrongpath run` does not wait for pydantic
    from wrongpath.guest.programs import GuestProgram

Item = TypeVar("Item")
OUTPUT = Path("m5out")
MOST_JOBS = 1024


def _check_jobs(jobs: int | None) -> int | None:
    if jobs is not None and jobs < 1:
        raise RequestError(f"--jobs must be at least 1, not {jobs}")
    if jobs is not None and jobs > MOST_JOBS:
        raise RequestError(f"--jobs must be at most {MOST_JOBS:,}, not {jobs:,}")
    return jobs


# For a command that takes one of a setup's options by itself.
if TYPE_CHECKING:
    KernelSource: TypeAlias = Path | None
    Overrides: TypeAlias = list[str] | None
else:
    KernelSource, Overrides = annotated(declared.KERNEL_SOURCE), annotated(declared.SET)
Cpu, Mode, Pti = map(annotated, (declared.CPU, declared.MODE, declared.PTI))
Timing, Cores, Threads = map(annotated, (declared.TIMING, declared.CORES, declared.THREADS))
Cmdline, Linux, Policy = map(annotated, (declared.CMDLINE, declared.LINUX, declared.POLICY))
Kernel, Copies, Seed = map(annotated, (declared.KERNEL, COPY, declared.SEED))

Jobs = Annotated[
    int | None,
    Option(
        metavar="N", callback=_check_jobs, help="Simulations at once. [default: the host's CPUs]"
    ),
]
Sample = Annotated[str | None, Option(metavar="simpoint", help="Estimate from a few intervals.")]
Interval = Annotated[str, Option(metavar="N", help="User instructions in a sampled interval.")]
MaxK = Annotated[str, Option(metavar="N", help="The most clusters of intervals.")]
Folder = Annotated[Path, Option("-d", "--outdir", metavar="DIR", help="Where results go.")]


def parse_list(option: str, text: str, parse: Callable[[str], Item]) -> list[Item]:
    """Items separated by commas, each once. One that ends in :NUMBER may have commas in that."""
    words = re.findall(r"[^,]*:\s*\d+(?:,\d[\w.]*(?=\s*(?:,|$)))+|[^,]+", text)
    items = [parse(word.strip()) for word in words if word.strip()]
    if not items:
        raise RequestError(f"{option} needs at least one value")
    return list(dict.fromkeys(items))


def parse_sampling(
    method: str | None, interval: str, max_k: str, points: Path | None = None
) -> Sampling | None:
    if method is None:
        if points:
            raise RequestError("--simpoints needs --sample simpoint")
        if (interval, max_k) != (str(INTERVAL), str(MAX_K)):
            say("--interval and --max-k have no effect without --sample simpoint")
        return None
    choose("sampling method", method, ["simpoint"])
    return Sampling(
        parse_count("--interval", interval, 10_000), parse_count("--max-k", max_k), points
    )


def program_named(kind: str, word: str) -> "GuestProgram":
    """A workload may have :ITERATIONS after its name, or be a command line."""
    from wrongpath.guest.programs import find_program, workload_named

    return workload_named(word) if kind == "workload" else find_program(kind, word)


def setup_from(given: Mapping[str, Any], job: Job) -> Setup:
    """From the options of a command that runs one machine. The job is left as it is."""
    return replace(Given({"max_insts": None, **given}).setup(job), job=job)
