"""Workloads and attacks: a folder each, described by a manifest, or else a command line."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError, choose
from wrongpath.files import ROOT, read_bytes, read_toml, validated
from wrongpath.guest.cache import digest
from wrongpath.guest.compiler import FLAGS as FLAGS
from wrongpath.guest.compiler import INCLUDE as INCLUDE
from wrongpath.guest.compiler import compile_static as compile_static
from wrongpath.guest.manifest import ITERATIONS
from wrongpath.guest.manifest import MOST_ITERATIONS as MOST_ITERATIONS
from wrongpath.guest.manifest import Manifest as Manifest
from wrongpath.guest.manifest import Word as Word
from wrongpath.parameters.counts import parse_count

FORMAT = 1
MANIFEST = "manifest.toml"
FOLDERS = {"workload": ROOT / "workloads", "attack": ROOT / "attack-poc"}
SUITE = FOLDERS["workload"] / "suite"
# A program is linked with INSIDE_SOURCES if one of its own sources includes this header directly.
INSIDE = re.compile(rb'^[ \t]*#\s*include\s*["<]inside\.h[">]', re.MULTILINE)
INSIDE_SOURCES = [ROOT / "guest" / "virtual" / name for name in ("inside.c", "kvm.c")]


@dataclass(frozen=True)
class GuestProgram:
    name: str
    folder: Path
    manifest: Manifest
    # A command line has no manifest, and so its folder is only where it runs.
    has_own_folder: bool = True

    @property
    def origin(self) -> str:
        """For messages."""
        return str(self.folder / MANIFEST) if self.has_own_folder else f"the workload {self.name!r}"

    def executable(self) -> Path:
        if not self.manifest.sources:
            raise RequestError(f"{self.origin} has no sources to compile")
        sources = [self.folder / source for source in self.manifest.sources]
        names = {path.name for path in sources}
        if any(INSIDE.search(read_bytes(path)) for path in sources if path.is_file()):
            sources += [path for path in INSIDE_SOURCES if path.name not in names]
        return compile_static(sources)

    def is_shipped(self) -> bool:
        """Whether it is one of the project's own, however long it runs and on how many CPUs."""
        homes = {SUITE: "workload"} | {home: kind for kind, home in FOLDERS.items()}
        kind = homes.get(self.folder.parent) if (self.folder / MANIFEST).exists() else None
        size = self.manifest.model_dump(include={"iterations", "cores", "threads"})
        return kind is not None and self == find_program(kind, self.folder.name).changed(**size)

    def digest(self) -> str:
        """Of the manifest and the executable, and so of all that the compiler read."""
        compiled = self.executable().read_bytes() if self.manifest.sources else b""
        return digest([self.manifest.model_dump_json(), compiled])

    def arguments(self) -> list[str]:
        iterations = self.manifest.iterations
        if self.manifest.command:
            own = (word.replace(ITERATIONS, str(iterations)) for word in self.manifest.command[1:])
            return [*own, *self.manifest.arguments]
        return [*([str(iterations)] if iterations else []), *self.manifest.arguments]

    def changed(self, **fields: object) -> "GuestProgram":
        """The same program with other values in its manifest."""
        manifest = validated(self.folder, Manifest, self.manifest.fields() | fields)
        return GuestProgram(self.name, self.folder, manifest, self.has_own_folder)

    def members(self) -> list["GuestProgram"]:
        """The workloads that it runs together."""
        try:
            members = [workload_named(word, self.folder) for word in self.manifest.programs]
        except RequestError as error:
            raise RequestError(f"{self.origin}: programs: {error}") from None
        for each in members:
            if each.manifest.programs or each.manifest.has_window:
                problem = "has programs, skip or measure, so it cannot run beside another"
                raise RequestError(f"{self.origin}: {each.name} {problem}")
        return members


def program_names(kind: str) -> list[str]:
    return sorted(path.parent.name for path in FOLDERS[kind].glob(f"*/{MANIFEST}"))


def suite_names() -> list[str]:
    """The shipped real programs."""
    return sorted(path.parent.name for path in SUITE.glob(f"*/{MANIFEST}"))


def find_program(kind: str, name_or_folder: str) -> GuestProgram:
    """A shipped "workload" or "attack" by name, or any by a path that has a slash in it."""
    if "/" in name_or_folder:
        folder = Path(name_or_folder).resolve()
        folder = folder.parent if folder.name == MANIFEST else folder
    else:
        real = suite_names() if kind == "workload" else []
        name = choose(kind, name_or_folder, [*program_names(kind), *real])
        folder = (SUITE if name in real else FOLDERS[kind]) / name
    path = folder / MANIFEST
    manifest = validated(path, Manifest, read_toml(path, FORMAT, whole_numbers=True))
    for source in manifest.sources:
        if not os.path.isfile(folder / source):  # noqa: PTH113 (Path raises on a long name)
            raise RequestError(f"{path}: the source {source} does not exist")
    if kind == "attack" and (manifest.programs or manifest.has_window):
        raise RequestError(f"{path}: an attack has no programs, skip or measure")
    return GuestProgram(folder.name, folder, manifest)


def is_command_line(text: str, folder: Path = Path()) -> bool:
    """Rather than a workload's name or folder, with any :ITERATIONS."""
    named = re.sub(r":[\s\d][^/]*$", "", text)
    if os.path.isdir(folder / named) or Path(named).name == MANIFEST:  # noqa: PTH112
        return False
    first, *rest = named.split() or [""]
    is_path = "/" in first
    runs = os.path.isfile(folder / first) if is_path else shutil.which(first)  # noqa: PTH113
    return bool(runs if is_path else rest and (runs or "/" not in named))


def command_line(text: str, folder: Path) -> GuestProgram:
    """It runs in that folder, with each file that one of its arguments names."""
    manifest = validated(Path(f"the workload {text!r}"), Manifest, {"command": text})
    values = (word.partition("=")[2] if word[:1] == "-" else word for word in manifest.command[1:])
    files = [word for word in values if os.path.isfile(folder / word)]  # noqa: PTH113
    program = GuestProgram(" ".join(text.split()), folder.absolute(), manifest, False)
    return program.changed(
        copy=[word for word in files if not word.startswith(("/proc/", "/sys/"))]
    )


def workload_named(text: str, folder: Path = Path()) -> GuestProgram:
    """From a name or a folder, each with an optional :ITERATIONS, or from a command line."""
    if is_command_line(text, folder):
        return command_line(text, folder)
    match = re.fullmatch(r"(.*):([^/]*)", text)
    name = match[1] if match else text
    found = find_program("workload", str((folder / name).absolute()) if "/" in name else name)
    return found.changed(iterations=parse_count("iterations", match[2])) if match else found
