"""Options that several commands share, and reading their values."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from wrongpath.errors import RequestError, choose
from wrongpath.experiments.modes import parse_mode
from wrongpath.guest.image import Job
from wrongpath.machine.setup import AS_NEEDED, Setup
from wrongpath.parameters import Profile, load_profile, parse_overrides
from wrongpath.parameters.kinds import COUNTS, Integer
from wrongpath.policies.source import BUILT_IN, find_policy
from wrongpath.sampling.options import Sampling
from wrongpath.text import printable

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


def _use_kernel_source(source: Path | None) -> Path | None:
    if source:
        os.environ["WRONGPATH_KERNEL_SOURCE"] = str(source)
    return source


KernelSource = Annotated[
    Path | None,
    Option(
        metavar="TARBALL", callback=_use_kernel_source, help="Build the guest from this Linux 6.1."
    ),
]
Cpu = Annotated[str, Option(metavar="NAME", help="A CPU profile's name, or a .toml file.")]
Mode = Annotated[str, Option(metavar="N", help="machdep.spectre_mitigation: 0, 1, 2, 4, 5 or 6.")]
Pti = Annotated[str, Option(metavar="on|off", help="Page-table isolation.")]
Timing = Annotated[str, Option(metavar="fast|detailed", help="fast is one cycle an instruction.")]
Cores = Annotated[int, Option(metavar="N", help="Cores.")]
Threads = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Hardware threads in each core: 1 or 2. "
        "[default: 1, or the CPU's own where Linux chooses mitigations]",
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a parameter, such as core.rob_entries=96."),
]
Cmdline = Annotated[str, Option(metavar="TEXT", help="More options for the guest kernel.")]
Linux = Annotated[
    str | None, Option(metavar="ROW", help="Boot with one of the rows of `matrix --linux`.")
]
Policy = Annotated[
    str,
    Option(
        metavar="NAME|FILE", help="A mitigation of your own, .py or .cc, with any :OPTION=VALUE."
    ),
]
Kernel = Annotated[
    Path | None, Option(metavar="FILE", help="A bzImage or vmlinux to boot instead of ours.")
]
Copies = Annotated[
    list[Path] | None,
    Option("--copy", metavar="PATH", help="Copy a file or folder to the same path in the guest."),
]
Seed = Annotated[int, Option(metavar="N", help="Decides the guest's entropy and the secrets.")]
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


def say(message: str) -> None:
    print(f"wrongpath: {printable(message)}", file=sys.stderr)


def parse_list(option: str, text: str, parse: Callable[[str], Item]) -> list[Item]:
    """Items separated by commas, each once."""
    items = [parse(word.strip()) for word in text.split(",") if word.strip()]
    if not items:
        raise RequestError(f"{option} needs at least one value")
    return list(dict.fromkeys(items))


def parse_pti(text: str) -> bool:
    return choose("PTI setting", text, ["off", "on"]) == "on"


def parse_timing(text: str) -> bool:
    """Whether it is detailed."""
    return choose("timing", text, ["fast", "detailed"]) == "detailed"


def parse_count(option: str, text: str, least: int = 1) -> int:
    """Such as 2500000, 2,500,000, 2.5e6 or 2.5M."""
    kind = Integer(least, 10**15, COUNTS)
    try:
        return kind.parse(text.replace(",", ""))
    except ValueError:
        raise RequestError(f"{option} must be {kind.expected}, not {text!r}") from None


def parse_sampling(
    method: str | None, interval: str, max_k: str, points: Path | None = None
) -> Sampling | None:
    if method is None:
        if points:
            raise RequestError("--simpoints needs --sample simpoint")
        return None
    choose("sampling method", method, ["simpoint"])
    return Sampling(
        parse_count("--interval", interval, 10_000), parse_count("--max-k", max_k), points
    )


def profile_with(cpu: str, overrides: list[str] | None) -> Profile:
    return load_profile(cpu).changed(parse_overrides(overrides or []))


def program_named(kind: str, word: str) -> "GuestProgram":
    """A workload may have :ITERATIONS after its name."""
    from wrongpath.guest.programs import find_program

    if kind == "workload" and (match := re.fullmatch(r"(.*):([^/]*)", word)):
        return find_program(kind, match[1]).changed(iterations=parse_count("iterations", match[2]))
    return find_program(kind, word)


def parse_threads(given: int | None) -> int:
    if given not in (None, 1, 2):
        raise RequestError(f"a core has 1 or 2 threads, not {given}")
    return given or AS_NEEDED


def setup_from(given: Mapping[str, Any], job: Job) -> Setup:
    """From the options of a command that runs one machine."""
    limit = given.get("max_insts")
    return Setup(
        profile_with(given["cpu"], given["overrides"]),
        job,
        mode=parse_mode(given["mode"]),
        pti=parse_pti(given["pti"]),
        cmdline=given["cmdline"],
        linux=given["linux"],
        policy=find_policy(given["policy"] or BUILT_IN),
        kernel=Path(given["kernel"]) if given.get("kernel") else None,
        cores=given["cores"],
        threads=parse_threads(given["threads"]),
        detailed=parse_timing(given.get("timing", "detailed")),
        seed=given["seed"],
        max_instructions=parse_count("--max-insts", limit) if limit is not None else 2**62,
    )
