"""What the host must have, and the Debian packages that bring it."""

import functools
import shutil
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    what: str
    package: str
    is_met: Callable[[], bool]


def program(name: str, package: str = "") -> Need:
    return Need(name, package or name, lambda: shutil.which(name) is not None)


def _compiles(source: str, *flags: str) -> bool:
    command = ["gcc", *flags, "-x", "c", "-", "-o", "/dev/null"]
    return (
        bool(shutil.which("gcc"))
        and not subprocess.run(command, input=source, text=True, capture_output=True).returncode
    )


def install_command(needs: Iterable[Need]) -> str:
    return f"sudo apt-get install {' '.join(sorted({need.package for need in needs}))}"


GCC = program("gcc")
FOR_PROGRAMS = [
    GCC,
    program("make"),
    Need(
        "a static C library",
        "libc6-dev",
        functools.partial(_compiles, "int main(void) {}", "-static"),
    ),
]
FOR_THE_KERNEL = [
    *map(program, ("gcc", "make", "bc", "bison", "flex", "gzip", "patch", "tar")),
    program("xz", "xz-utils"),
    Need("libelf's headers", "libelf-dev", functools.partial(_compiles, "#include <gelf.h>", "-E")),
]
OPTIONAL = {
    "policies in C++": [program("g++"), program("addr2line", "binutils")],
    "wrongpath lab grade": [program("bwrap", "bubblewrap")],
}
