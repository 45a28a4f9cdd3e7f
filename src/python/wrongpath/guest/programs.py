"""Workloads and attacks: a folder each, described by a manifest and compiled for the guest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wrongpath.errors import RequestError, choose
from wrongpath.files import ROOT, read_toml
from wrongpath.guest.cache import cached, compiler_version, run_tool
from wrongpath.parameters.schema import MOST_CPUS

FORMAT = 1
MANIFEST = "manifest.toml"
FOLDERS = {"workload": ROOT / "workloads", "attack": ROOT / "attack-poc"}
INCLUDE = ROOT / "guest" / "include"
FLAGS = ["-O2", "-static", "-D_GNU_SOURCE", "-fcf-protection=none", "-Wall", "-Wextra"]


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=False)

    description: str = ""
    sources: tuple[str, ...] = Field(min_length=1)
    # A workload gets this as its first argument.
    iterations: int | None = Field(default=None, ge=1)
    # What an iteration is called, if its time is worth showing.
    unit: str = ""
    arguments: tuple[str, ...] = ()
    # An attack's control leaves out the arguments that start with one of these.
    protections: tuple[str, ...] = ()
    # Programs of the host's that it runs, copied to the same paths in the guest.
    needs: tuple[str, ...] = ()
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
        manifest = Manifest.model_validate(self.manifest.model_dump() | fields)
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
    try:
        manifest = Manifest.model_validate(read_toml(path, FORMAT))
    except ValidationError as error:
        first = error.errors()[0]
        raise RequestError(f"{path}: {first['loc'][0]}: {first['msg'].lower()}") from None
    for source in manifest.sources:
        if not (folder / source).is_file():
            raise RequestError(f"{path}: the source {source} does not exist")
    return GuestProgram(folder.name, folder, manifest)


def compile_static(sources: Sequence[Path]) -> Path:
    """A static executable. It is rebuilt when a source, or a header beside one, changes."""
    folders = sorted({INCLUDE, *(source.resolve().parent for source in sources)})
    headers = [header for folder in folders for header in sorted(folder.glob("*.h"))]
    inputs: list[bytes | str] = [compiler_version(), *FLAGS]
    inputs += [path.read_bytes() for path in (*sources, *headers)]

    def build(folder: Path) -> None:
        run_tool(["gcc", *FLAGS, f"-I{INCLUDE}", *sources, "-o", folder / "program"])

    return cached("program", inputs, build) / "program"
