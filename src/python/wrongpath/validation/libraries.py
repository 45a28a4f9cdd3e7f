"""Builds guest/programs, with the host's static libraries, into one executable."""

import shutil
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT
from wrongpath.guest.cache import compiler_version, run_tool
from wrongpath.guest.compiler import FLAGS, INCLUDE, compiled
from wrongpath.guest.toolchain import Recipe

SOURCES = ROOT / "guest" / "programs"
# Debian's packages and their archives, in the linker's order.
PACKAGES = {
    "libbrotli-dev": ("brotlienc", "brotlicommon"),
    "libbz2-dev": ("bz2",),
    "libexpat1-dev": ("expat",),
    "libgmp-dev": ("gmp",),
    "libjansson-dev": ("jansson",),
    "liblua5.4-dev": ("lua5.4",),
    "liblz4-dev": ("lz4",),
    "liblzma-dev": ("lzma",),
    "libpcre2-dev": ("pcre2-8",),
    "libsqlite3-dev": ("sqlite3",),
    "libyaml-dev": ("yaml",),
    "libzstd-dev": ("zstd",),
    "zlib1g-dev": ("z",),
    "libc6-dev": ("m", "c"),
}


class MissingLibraries(RequestError):
    pass


def archives() -> list[Path]:
    found = {package: list(map(_archive, names)) for package, names in PACKAGES.items()}
    if missing := [name for name, paths in found.items() if not all(map(Path.is_absolute, paths))]:
        raise MissingLibraries(
            "the programs need static libraries that are not installed; on Debian, run: "
            f"apt-get install {' '.join(missing)}"
        )
    return [path for paths in found.values() for path in paths]


def executable() -> Path:
    sources = (*sorted(SOURCES.glob("*.c")), *archives())
    recipe = Recipe("gcc", (*FLAGS, "-Wl,--wrap=time"), sources, (INCLUDE,))
    return compiled("program", "program", recipe).path


def versions() -> dict[str, str]:
    """Of the compiler, and of each package if Debian's packages are what is installed."""
    found = {"gcc": compiler_version().splitlines()[0]}
    if not shutil.which("dpkg-query"):
        return found
    try:
        listing = run_tool(["dpkg-query", "-W", "-f", "${Package}=${Version}\n", *PACKAGES])
    except WrongpathError:
        return found
    return found | dict(line.split("=", 1) for line in listing.splitlines())


def _archive(name: str) -> Path:
    """gcc answers with the bare name if it finds no such file."""
    return Path(run_tool(["gcc", f"-print-file-name=lib{name}.a"]).strip())
