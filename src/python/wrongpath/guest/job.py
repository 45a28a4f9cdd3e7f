"""What the guest is to run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from wrongpath.errors import RequestError, choose
from wrongpath.guest.host_programs import locate
from wrongpath.traits import Option, Traits, fields_of


def parse_environment(settings: Iterable[str] | None) -> tuple[str, ...]:
    for setting in settings or ():
        if "=" not in setting[1:]:
            raise RequestError(f"--env takes NAME=VALUE, not {setting!r}")
    return tuple(settings or ())


def parse_fetch(paths: Iterable[Path] | None) -> tuple[str, ...]:
    return tuple(os.path.normpath(Path(path).absolute()) for path in paths or ())


def parse_root(path: Path | None) -> Path | None:
    if path and not Path(path).exists():
        raise RequestError(f"--root {path}: no such file or folder")
    return Path(path).absolute() if path else None


def wants_terminal(choice: str) -> bool:
    choice = choose("terminal setting", choice, ["auto", "on", "off"])
    return os.isatty(1) if choice == "auto" else choice == "on"


COPY = Option(
    "copies",
    list[Path] | None,
    None,
    "PATH",
    "Copy a file or folder to the same path in the guest.",
    flag="--copy",
)
ENV = Option(
    "environment", list[str] | None, None, "NAME=VALUE", "Set an environment variable.", "--env"
)
ROOT = Option(
    "root",
    Path | None,
    None,
    "FILE|DIR",
    "Take the guest's programs from this root file system, or a tar archive of one.",
)
FETCH = Option(
    "fetch",
    list[Path] | None,
    None,
    "PATH",
    "Bring a file or folder back, into DIR/files.",
    everywhere=False,
)
TERMINAL = Option(
    "terminal",
    str,
    "auto",
    "auto|on|off",
    "Give the program a terminal to print to. auto does so if our own output is one.",
    everywhere=False,
)

KVM = Option("kvm", bool, False, "", "Give the program /dev/kvm, for virtual machines of its own.")


@dataclass(frozen=True)
class Job:
    """A program for the guest to run, with all that it needs."""

    program: str
    argv: tuple[str, ...]
    from_host: bool = False  # `program` is the host's, to be copied with its libraries
    copies: Annotated[
        tuple[Path, ...], Traits((COPY,), lambda paths: tuple(map(Path, paths or ())))
    ] = ()
    tools: tuple[tuple[str, Path], ...] = ()  # static executables for the guest's PATH, by name
    folder: str = "/tmp"
    environment: Annotated[tuple[str, ...], Traits((ENV,), parse_environment)] = ()
    fetch: Annotated[tuple[str, ...], Traits((FETCH,), parse_fetch)] = ()
    on_console: bool = False
    switchable: bool = False  # the host can change the mode while the program runs
    # Its standard output is a terminal, so C's stdio writes line by line.
    terminal: Annotated[bool, Traits((TERMINAL,), wants_terminal)] = False
    # The guest's user space, instead of what its program needs of the host's.
    root: Annotated[Path | None, Traits((ROOT,), parse_root)] = None
    stdin: str = ""  # a file of the guest's, for the program to read instead of the host's input
    kvm: Annotated[bool, Traits((KVM,))] = False

    @classmethod
    def of_host(cls, command: Sequence[str | Path], root: Path | None = None) -> "Job":
        """A program of this machine's or of `root`'s, with its arguments, in the working folder."""
        if not (words := tuple(map(str, command))):
            raise RequestError("name a program to run: wrongpath run [OPTIONS] -- PROGRAM [ARG...]")
        if root:
            return cls(words[0], words, folder=str(Path.cwd()), root=parse_root(root))
        return cls(str(locate(words[0])), words, from_host=True, folder=str(Path.cwd()))

    def extended(self, values: Mapping[str, Any]) -> "Job":
        """With those of `values` that are its fields. Lists are added to its own."""
        changes: dict[str, Any] = {}
        for field in fields_of(Job):
            if field.name in values:
                own, given = field.of(self), values[field.name]
                changes[field.name] = (*own, *given) if isinstance(own, tuple) else given
        changes["kvm"] = self.kvm or changes.get("kvm", False)
        return replace(self, **changes)

    def recorded(self) -> dict[str, Any]:
        """Its arguments, and whatever an option has changed."""
        chosen = (f for f in fields_of(Job) if f.traits.options and f.of(self) != f.default)
        return {"argv": self.argv} | {field.name: field.of(self) for field in chosen}
