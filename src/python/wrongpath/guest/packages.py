"""Finds a program's files through the Debian package that installed it."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wrongpath.files import make_folder, write_atomically
from wrongpath.guest.cache import ask_tool, cache_root, digest

DATABASE = Path("/var/lib/dpkg/status")
# What programs do not open by themselves. Other programs would also hide busybox's, and the loader
# says which shared libraries are needed.
NOT_NEEDED = re.compile(
    r"(/usr)?/(s?bin|games|include|src|lib(64|/x86_64-linux-gnu)?/[^/]*\.so[^/]*$)(/|$)"
    r"|/usr/share/(doc|doc-base|man|info|locale|lintian|bug|icons|pixmaps|applications|menu)(/|$)"
    r"|.*\.(a|jmod)$"
)
FIELDS = (
    "${db:Status-Status};${binary:Package};${source:Package};${Architecture};"
    "${Pre-Depends},${Depends};${Recommends},${Suggests}\n"
)


class Package(NamedTuple):
    status: str
    name: str
    source: str
    architecture: str
    needs: str
    suggests: str


def packaged_files(program: Path) -> list[Path]:
    """Files, links and empty folders. There are none for a program that no package has."""
    real = program.resolve()
    if not (real.is_file() and os.access(real, os.X_OK) and DATABASE.exists()):
        return []
    # Asking takes a good part of a second.
    memo = (
        cache_root()
        / "digests"
        / digest([f"{real} {DATABASE.stat().st_mtime_ns}", NOT_NEEDED.pattern])
    )
    if not memo.exists():
        make_folder(memo.parent)
        write_atomically(memo, "\n".join(_listed(real)).encode())
    return [Path(line) for line in memo.read_text().splitlines()]


def _listed(real: Path) -> list[str]:
    if not (family := sorted(_family(_owner(real)))):
        return []
    lines = ask_tool(["dpkg-query", "--listfiles", *family]).splitlines()
    paths = {line for line in lines if line.startswith("/") and line != "/."}
    parents = {path.rpartition("/")[0] for path in paths}
    return sorted(path for path in paths - parents if not NOT_NEEDED.match(path))


def _owner(real: Path) -> str:
    """Where /bin leads to /usr/bin, a package may list either."""
    names = (
        re.sub(r"[][*?\\]", r"\\\g<0>", n) for n in (str(real), str(real).removeprefix("/usr"))
    )
    found = subprocess.run(
        ["dpkg-query", "--search", *names], capture_output=True, text=True, errors="replace"
    )
    match = re.search(r"^([a-z0-9][^ ,]*)(, \S+)*: /", found.stdout, re.MULTILINE)
    return match[1] if match else ""


def _family(owner: str) -> Iterator[str]:
    """The owner, and all that it leads to.

    A package leads to those of the owner's source that it needs or suggests, and to those that it
    needs and that suit every architecture, which is how Debian ships data and scripts.
    """
    lines = (
        ask_tool(["dpkg-query", "--show", f"--showformat={FIELDS}"]).splitlines() if owner else []
    )
    installed = {
        package.name.partition(":")[0]: package
        for package in (Package(*line.split(";")) for line in lines if line.count(";") == 5)
        if package.status == "installed" and package.architecture in ("all", "amd64")
    }

    def named(relations: str) -> list[Package]:
        names = re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9+.-]+)", relations)
        return [installed[name] for name in names if name in installed]

    family = named(owner)
    for package in family:
        yield package.name
        needed = named(package.needs)
        for other in (*needed, *named(package.suggests)):
            is_data = other.architecture == "all" and other in needed
            if other not in family and (is_data or other.source == family[0].source):
                family.append(other)
