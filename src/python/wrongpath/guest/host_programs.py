"""Finds what one of the host's programs needs in order to run in the guest."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.guest import elf
from wrongpath.guest.filesystem import FileSystem

LOADER = Path("/lib64/ld-linux-x86-64.so.2")
LOADER_CACHE = Path("/etc/ld.so.cache")
MOST_INTERPRETERS = 4


def locate(program: str) -> Path:
    """Searches PATH for a name without a slash, as a shell does."""
    found = program if "/" in program else shutil.which(program)
    if not found or not Path(found).exists():
        raise RequestError(f"{program}: no such program")
    if not Path(found).is_file() or not os.access(found, os.X_OK):
        raise RequestError(f"{program} is not an executable file")
    return Path(found).absolute()


def copy_program(files: FileSystem, program: Path, depth: int = 0) -> list[Path]:
    """Copies a program with its libraries, or a script with its interpreter.

    Returns the program, followed by its interpreters.
    """
    files.copy_from_host(program)
    with program.open("rb") as file:
        start = file.read(256)
    if start.startswith(elf.MAGIC):
        _copy_libraries(files, program, required=True)
        return [program]
    words = os.fsdecode(start[2:].partition(b"\n")[0]).split(maxsplit=1)
    if not start.startswith(b"#!") or not words or depth == MOST_INTERPRETERS:
        raise RequestError(f"{program} is neither an x86-64 ELF program nor a script with #!")
    if b"\r" in start.partition(b"\n")[0]:
        raise RequestError(f"{program}: its #! line ends in a carriage return")

    interpreters = [words[0]]
    if Path(words[0]).name == "env" and len(words) == 2:
        names = [word for word in shlex.split(words[1]) if re.match(r"[^-=][^=]*$", word)]
        interpreters += names[:1]
    try:
        located = [locate(name) for name in interpreters]
    except RequestError as error:
        raise RequestError(f"{program}: its interpreter {error}") from None
    return [program] + [p for each in located for p in copy_program(files, each, depth + 1)]


def copy_path(files: FileSystem, path: Path) -> None:
    """Copies a file or folder, with the libraries of the programs and plug-ins in it."""
    for copied in files.copy_from_host(path):
        if os.access(copied, os.X_OK) or ".so" in copied.suffixes:
            _copy_libraries(files, copied, required=False)


def _copy_libraries(files: FileSystem, path: Path, required: bool) -> None:
    try:
        with path.open("rb") as file:
            headers = elf.Elf(file)
            dynamic, named = headers.segments(elf.DYNAMIC), headers.interpreters()
    except (ValueError, OSError) as error:
        if required:
            raise RequestError(f"{path} {_objection(path, error)}") from None
        return
    if not dynamic or (required and not named):
        return

    # The host's own loader lists the libraries, without running any of the program's code.
    listing = subprocess.run(
        [LOADER, path.resolve()],
        env={"LD_TRACE_LOADED_OBJECTS": "1", **library_path()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    ).stdout
    if required and (missing := re.search(rb"(\S+) => not found", listing)):
        raise RequestError(f"{path} needs {os.fsdecode(missing[1])}, which this machine lacks")
    libraries = re.findall(rb"^\t(?:.*? => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE)
    for library in (*map(Path, named), *(Path(os.fsdecode(name)) for name in libraries)):
        if required or library.exists():
            files.copy_from_host(library)
            files.libraries.add(library)
    # Without its time, so that installing a package on the host changes no result.
    if LOADER_CACHE.exists() and str(LOADER_CACHE) not in files:
        files.add_file(str(LOADER_CACHE), LOADER_CACHE.read_bytes())
    # glibc opens this by name when a thread exits or is cancelled.
    for library in libraries:
        unwinder = Path(os.fsdecode(library)).with_name("libgcc_s.so.1")
        if library.endswith(b"/libc.so.6") and unwinder.exists():
            files.copy_from_host(unwinder)


def _objection(path: Path, error: Exception) -> str:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    if isinstance(error, elf.ForeignElf):
        with contextlib.suppress(ELFError, OverflowError, ValueError), path.open("rb") as file:
            foreign = ELFFile(file)
            kind = f"{foreign.elfclass}-bit {foreign.get_machine_arch()}"
            return f"is a {kind} program; the guest is x86-64"
    return f"is a damaged ELF file: {error}"


def library_path() -> dict[str, str]:
    """The part of the host's environment that decides which libraries a program gets."""
    if not (given := os.environ.get("LD_LIBRARY_PATH")):
        return {}
    # The guest may work in another folder. An entry with $ORIGIN is left to the loader.
    entries = re.split("[:;]", given)
    folders = (entry if "$" in entry else str(Path(entry).absolute()) for entry in entries)
    return {"LD_LIBRARY_PATH": ":".join(folders)}


def needed_library_path(files: FileSystem) -> dict[str, str]:
    """The same, but only if it has led to one of the copied libraries."""
    folders = ":".join(library_path().values()).split(":")
    used = {library.parent for library in files.libraries}
    leads = any("$" in folder or Path(folder) in used for folder in folders)
    return library_path() if leads and used else {}


def program_folders(files: FileSystem) -> list[str]:
    """Those on the host's PATH, in its order, from which a program has been copied."""
    used = {path.parent for path in files.executables}
    return [folder for folder in os.get_exec_path() if Path(folder) in used]
