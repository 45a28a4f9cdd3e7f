"""The job by which the guest runs a workload or an attack."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.files import ROOT
from wrongpath.guest.compiler import compile_static
from wrongpath.guest.filesystem import FileSystem
from wrongpath.guest.host_programs import copy_program, locate
from wrongpath.guest.image import TOOLS, Job
from wrongpath.guest.programs import GuestProgram

TOGETHER = ROOT / "guest" / "together" / "together.c"


def job_for(program: GuestProgram, root: Path | None = None) -> Job:
    """With a `root`, the programs that a manifest names are that root file system's."""
    return _together(program, root) if program.manifest.programs else _alone(program, root)


def _alone(program: GuestProgram, root: Path | None, tool: str = "program") -> Job:
    manifest, folder = program.manifest, program.folder
    argv = (program.name, *program.arguments())
    if manifest.sources:
        job = Job(f"{TOOLS}/{tool}", argv, tools=((tool, program.executable()),))
    elif root:
        job = Job(manifest.command[0], (manifest.command[0], *argv[1:]))
    else:
        path = _host_program(program, manifest.command[0])
        job = Job(str(path), (manifest.command[0], *argv[1:]), from_host=True)
    job = _with_files(job, program, root)
    if manifest.stdin and not os.path.isfile(folder / manifest.stdin):  # noqa: PTH113
        raise RequestError(f"{program.origin}: stdin: there is no file {manifest.stdin[:200]!r}")
    stdin = [folder / manifest.stdin] if manifest.stdin else []
    return replace(job, copies=(*job.copies, *stdin), stdin="".join(map(str, stdin)))


def _with_files(job: Job, program: GuestProgram, root: Path | None) -> Job:
    manifest = program.manifest
    own = [program.folder] if manifest.command and program.has_own_folder else []
    needs = [] if root and manifest.command else [_host_program(program, n) for n in manifest.needs]
    copies = (*job.copies, *own, *needs, *(_to_copy(program, name) for name in manifest.copies))
    has_files = manifest.command or manifest.copies or manifest.stdin
    folder = str(program.folder) if has_files else job.folder
    kvm = any(each.manifest.kvm for each in (program, *program.members()))
    return replace(job, copies=copies, environment=manifest.env, folder=folder, kvm=kvm)


def _host_program(program: GuestProgram, name: str) -> Path:
    try:
        return locate(str(program.folder / name) if "/" in name else name)
    except RequestError as error:
        packages = " ".join(program.manifest.packages)
        advice = f"; run: sudo apt-get install {packages}" if packages else ""
        if not advice and os.path.isfile(program.folder / name):  # noqa: PTH113
            advice = f"; for the one in its folder, write ./{name}" * ("/" not in name)
        raise RequestError(f"{program.origin}: {error}{advice}") from None


def _to_copy(program: GuestProgram, name: str) -> Path:
    """A path from the manifest's folder, or else a program on PATH."""
    path = program.folder / os.path.expanduser(name)  # noqa: PTH111
    if name and os.path.lexists(path):
        return path
    if found := "/" not in name and shutil.which(name):
        return Path(found).absolute()
    raise RequestError(f"{program.origin}: copy: there is no {name[:200]!r}")


def _together(program: GuestProgram, root: Path | None) -> Job:
    """guest/together/together.c reads these arguments."""
    argv = [program.name, str(program.manifest.slice_nanoseconds)]
    copies: list[Path] = []
    tools = [("program", compile_static([TOGETHER]))]
    for number, member in enumerate(program.members()):
        job = _alone(member, root, f"program{number}")
        argv += [job.folder, job.stdin or "/dev/null", job.program]
        for words in (job.environment, job.argv):
            argv += [str(len(words)), *words]
        copies += job.copies
        copies += copy_program(FileSystem(), Path(job.program)) if job.from_host else []
        tools += job.tools
    job = Job(f"{TOOLS}/program", tuple(argv), copies=tuple(copies), tools=tuple(tools))
    return _with_files(job, program, root)
