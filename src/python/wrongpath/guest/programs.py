"""Workloads and attacks: a folder each, described by a manifest and compiled for the guest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from wrongpath.errors import RequestError, WrongpathError, choose
from wrongpath.files import ROOT, read_toml, validated
from wrongpath.guest.cache import cached, compiler_version, run_tool
from wrongpath.parameters.schema import MOST_CPUS

FORMAT = 1
MANIFEST = "manifest.toml"
FOLDERS = {"workload": ROOT / "workloads", "attack": ROOT / "attack-poc"}
INCLUDE = ROOT / "guest" / "include"
FLAGS = ["-O2", "-static", "-D_GNU_SOURCE", "-fcf-protection=none", "-Wall", "-Wextra"]


MOST_ITERATIONS = 10**15

# It becomes a file's name or a program's argument, and neither can hold a NUL.
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=False)

    description: str = ""
    sources: tuple[Word, ...] = Field(min_length=1)
    # A workload gets this as its first argument.
    iterations: int | None = Field(default=None, ge=1, le=MOST_ITERATIONS)
    # What an iteration is called, if its time is worth showing.
    unit: str = ""
    arguments: tuple[Word, ...] = ()
    # An attack's control leaves out the arguments that start with one of these.
    protections: tuple[str, ...] = ()
    # Programs of the host's that it runs, copied to the same paths in the guest.
    needs: tuple[Word, ...] = ()
    cores: int = Field(default=1, ge=1, le=MOST_CPUS)
    threads: int = Field(default=1, ge=1, le=2)


@dataclass(frozen=True)
class GuestProgram:
    name: str
    folder: Path
    manifest: Manifest

    def executable(self) -> Path:
        return compile_static([self.folder / source for source in self.manifest.sources])

    def arguments(self) -> list[str]:
        iterations = self.manifest.iterations
        return [*([str(iterations)] if iterations else []), *self.manifest.arguments]

    def changed(self, **fields: object) -> "GuestProgram":
        """The same program with other values in its manifest."""
        manifest = validated(self.folder, Manifest, self.manifest.model_dump() | fields)
        return GuestProgram(self.name, self.folder, manifest)


def program_names(kind: str) -> list[str]:
    return sorted(path.parent.name for path in FOLDERS[kind].glob(f"*/{MANIFEST}"))


def find_program(kind: str, name_or_folder: str) -> GuestProgram:
    """A shipped "workload" or "attack" by name, or any by a path that has a slash in it."""
    if "/" in name_or_folder:
        folder = Path(name_or_folder).resolve()
    else:
        folder = FOLDERS[kind] / choose(kind, name_or_folder, program_names(kind))
    path = folder / MANIFEST
    manifest = validated(path, Manifest, read_toml(path, FORMAT))
    for source in manifest.sources:
        if not os.path.isfile(folder / source):  # noqa: PTH113 (Path raises on a long name)
            raise RequestError(f"{path}: the source {source} does not exist")
    return GuestProgram(folder.name, folder, manifest)


def compile_static(sources: Sequence[Path], includes: Sequence[Path] = ()) -> Path:
    """A static executable. It is rebuilt when a source, or a header beside one, changes."""
    folders = sorted({INCLUDE, *includes, *(source.resolve().parent for source in sources)})
    headers = [header for folder in folders for header in sorted(folder.glob("*.h"))]
    inputs: list[bytes | str] = [compiler_version(), *FLAGS]
    inputs += [path.read_bytes() for path in (*sources, *headers)]

    def build(folder: Path) -> None:
        searched = (f"-I{each}" for each in (INCLUDE, *includes))
        try:
            run_tool(["gcc", *FLAGS, *searched, *sources, "-o", folder / "program"])
        except RequestError:
            raise
        except WrongpathError as error:
            said = str(error).partition("\n")[2]
            raise RequestError(f"{sources[0].parent} does not compile:\n{said}") from None

    return cached("program", inputs, build) / "program"
