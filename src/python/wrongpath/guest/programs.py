"""Workloads and attacks: a folder each, described by a manifest and compiled for the guest."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from wrongpath.errors import RequestError, choose
from wrongpath.files import ROOT, read_toml, validated
from wrongpath.guest.cache import digest
from wrongpath.guest.compiler import FLAGS as FLAGS
from wrongpath.guest.compiler import INCLUDE as INCLUDE
from wrongpath.guest.compiler import compile_static as compile_static
from wrongpath.parameters.schema import MOST_CPUS

FORMAT = 1
MANIFEST = "manifest.toml"
FOLDERS = {"workload": ROOT / "workloads", "attack": ROOT / "attack-poc"}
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
    # Until a workload's first m5_work_begin, caches and predictors follow but nothing is timed.
    untimed_preparation: bool = False
    cores: int = Field(default=1, ge=1, le=MOST_CPUS)
    threads: int = Field(default=1, ge=1, le=2)


@dataclass(frozen=True)
class GuestProgram:
    name: str
    folder: Path
    manifest: Manifest

    def executable(self) -> Path:
        return compile_static([self.folder / source for source in self.manifest.sources])

    def is_shipped(self) -> bool:
        """Whether it is one of the project's own, however long it runs and on how many CPUs."""
        kind = next((kind for kind, home in FOLDERS.items() if home == self.folder.parent), None)
        size = self.manifest.model_dump(include={"iterations", "cores", "threads"})
        return kind is not None and self == find_program(kind, self.folder.name).changed(**size)

    def digest(self) -> str:
        """Of the manifest and the executable, and so of all that the compiler read."""
        return digest([self.manifest.model_dump_json(), self.executable().read_bytes()])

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
    manifest = validated(path, Manifest, read_toml(path, FORMAT, whole_numbers=True))
    for source in manifest.sources:
        if not os.path.isfile(folder / source):  # noqa: PTH113 (Path raises on a long name)
            raise RequestError(f"{path}: the source {source} does not exist")
    return GuestProgram(folder.name, folder, manifest)
