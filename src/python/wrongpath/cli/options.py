"""Options that several commands share, and reading their values."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Option

from wrongpath.errors import RequestError, choose
from wrongpath.parameters import Profile, load_profile, parse_overrides
from wrongpath.parameters.kinds import COUNTS, Integer
from wrongpath.reports.terminal import printable
from wrongpath.sampling.options import Sampling

Item = TypeVar("Item")
OUTPUT = Path("m5out")


def _check_jobs(jobs: int | None) -> int | None:
    if jobs is not None and jobs < 1:
        raise RequestError(f"--jobs must be at least 1, not {jobs}")
    return jobs


Cpu = Annotated[str, Option(metavar="NAME", help="A CPU profile's name, or a .toml file.")]
Mode = Annotated[str, Option(metavar="N", help="machdep.spectre_mitigation: 0, 1, 2, 4, 5 or 6.")]
Pti = Annotated[str, Option(metavar="on|off", help="Page-table isolation.")]
Timing = Annotated[str, Option(metavar="fast|detailed", help="fast is one cycle an instruction.")]
Cores = Annotated[int, Option(metavar="N", help="Cores.")]
Threads = Annotated[int, Option(metavar="N", help="Hardware threads in each core: 1 or 2.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a parameter, such as core.rob_entries=96."),
]
Cmdline = Annotated[str, Option(metavar="TEXT", help="More options for the guest kernel.")]
Linux = Annotated[
    str | None, Option(metavar="ROW", help="Boot with one of the rows of `matrix --linux`.")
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
