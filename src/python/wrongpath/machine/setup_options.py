"""The options that give `Setup`'s fields on the command line, and how their values are read."""

from pathlib import Path

from wrongpath.errors import RequestError, choose
from wrongpath.parameters.counts import parse_count
from wrongpath.policies.source import BUILT_IN, PolicySource, find_policy
from wrongpath.traits import Option

DEFAULT_MAX_INSTRUCTIONS = 50 * 10**9
NO_LIMIT = 2**62
AS_NEEDED = 0

CPU = Option("cpu", str, "skylake", "NAME", "A CPU profile's name, or a .toml file.")
SET = Option(
    "overrides",
    list[str] | None,
    None,
    "KEY=VALUE",
    "Change a parameter, such as core.rob_entries=96.",
    flag="--set",
)
MODE = Option("mode", str, "0", "N", "machdep.spectre_mitigation: 0, 1, 2, 4, 5 or 6.")
PTI = Option("pti", str, "off", "on|off", "Page-table isolation.")
CMDLINE = Option("cmdline", str, "", "TEXT", "More options for the guest kernel.")
KERNEL = Option(
    "kernel", Path | None, None, "FILE", "A bzImage or vmlinux to boot instead of ours."
)
KERNEL_SOURCE = Option(
    "kernel_source", Path | None, None, "TARBALL", "Build the guest from this Linux 6.12 or 6.1."
)
CORES = Option("cores", int, 1, "N", "Cores.")
THREADS = Option(
    "threads",
    int | None,
    None,
    "N",
    "Hardware threads in each core: 1 or 2. "
    "[default: 1, or the CPU's own where Linux chooses mitigations]",
)
TIMING = Option("timing", str, "detailed", "fast|detailed", "fast is one cycle an instruction.")
SEED = Option("seed", int, 0, "N", "Decides the guest's entropy and the secrets.")
MAX_INSTS = Option(
    "max_insts",
    str | None,
    str(DEFAULT_MAX_INSTRUCTIONS),
    "N",
    "Stop a program that is still running after N instructions.",
)
LINUX = Option("linux", str | None, None, "ROW", "Boot with one of the rows of `matrix --linux`.")
POLICY = Option(
    "policy",
    str,
    BUILT_IN,
    "NAME|FILE",
    "A mitigation of your own, .py or .cc, with any :OPTION=VALUE.",
)

VIRTUAL = Option("virtual", bool, False, "", "Run in a virtual machine, under Linux's KVM.")
HOST_CMDLINE = Option(
    "host_cmdline", str, "", "TEXT", "With --virtual, more options for the host's kernel."
)


def parse_pti(text: str) -> bool:
    return choose("PTI setting", text, ["off", "on"]) == "on"


def parse_timing(text: str) -> bool:
    """Whether it is detailed."""
    return choose("timing", text, ["fast", "detailed"]) == "detailed"


def parse_threads(given: int | None) -> int:
    if given not in (None, 1, 2):
        raise RequestError(f"a core has 1 or 2 threads, not {given}")
    return given or AS_NEEDED


def parse_limit(text: str | None) -> int:
    return NO_LIMIT if text is None else parse_count(MAX_INSTS.spelled, text)


def parse_file(given: str | Path | None) -> Path | None:
    return Path(given) if given else None


def parse_policy(text: str) -> PolicySource | None:
    return find_policy(text or BUILT_IN)
