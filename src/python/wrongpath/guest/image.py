"""Puts together the initramfs for one job."""

import functools
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.files import ROOT
from wrongpath.guest.busybox import BUSYBOX as BUSYBOX
from wrongpath.guest.busybox import applets, busybox
from wrongpath.guest.companions import companions, package_folders
from wrongpath.guest.compiler import compile_static
from wrongpath.guest.filesystem import EPOCH, MOST_IN_INITRAMFS, FileSystem, Node
from wrongpath.guest.host_programs import (
    copy_path,
    copy_program,
    library_path,
    needed_library_path,
    program_folders,
)
from wrongpath.guest.job import Job as Job
from wrongpath.guest.late_files import LateFile
from wrongpath.guest.shadowing import let_copies_win, warn_of_unreachable

TOOLS = "/wrongpath/bin"
SECRET = "/wrongpath/secret"
SEARCH_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin", TOOLS)
# Unless the job brings its own. The accounts are those that servers switch to on Debian.
SETTINGS = {
    "/etc/passwd": b"root:x:0:0:root:/root:/bin/sh\nwww-data:x:33:33::/:/bin/false\n"
    b"nobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": b"root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n",
    "/etc/hosts": b"127.0.0.1 localhost\n",
}


@dataclass(frozen=True)
class Image:
    initramfs: bytes
    epoch: int  # for the guest's clock: later than every file, or make would complain
    programs: list[Path]  # the host's copies of the ELF files in it
    late_files: tuple[LateFile, ...] = ()

    @property
    def late_bytes(self) -> int:
        return sum(file.size for file in self.late_files)

    def with_settings(self, mode: int, secret: bytes) -> bytes:
        """With the mode and the secret as files, for an init of your own. Ours asks the host."""
        files = FileSystem()
        files.add_file("/wrongpath/job/mode", f"{mode}\n".encode())
        if secret:
            files.add_file(SECRET, secret, 0o400)
        return self.initramfs + files.to_cpio()


@functools.cache
def own_tools() -> dict[str, Path]:
    sources = sorted((ROOT / "guest" / "tools").glob("*.c"))
    init = compile_static(sorted((ROOT / "guest" / "init").glob("*.c")))
    tools = {source.stem: compile_static([source]) for source in sources}
    return {"busybox": busybox(), "init": init} | tools


def build_image(job: Job, with_applets: bool = False) -> Image:
    """init links busybox to its names. `with_applets` is for a guest that will not run it."""
    files = FileSystem()
    programs = _add_from_root(files, job) if job.root else _add_from_host(files, job)
    _add_system(files, job)
    if not job.root:
        let_copies_win(files, {path.name for path in files.executables})
    if with_applets:
        _link_applets(files)

    # What a name finds on the host, it must find in the guest: before the applets in /bin.
    before_applets = SEARCH_PATH[: SEARCH_PATH.index("/bin") + 1]
    found_in = [*(str(path.parent) for path in programs[2:]), *program_folders(files)]
    search_path = dict.fromkeys([*(f for f in found_in if f not in before_applets), *SEARCH_PATH])
    environment = {"PATH": ":".join(search_path), "HOME": "/root", "LANG": "C"}
    environment |= library_path() if job.from_host else needed_library_path(files)
    environment |= dict(setting.split("=", 1) for setting in job.environment)
    on_path = {Path(job.folder, folder) for folder in environment["PATH"].split(":")}
    warn_of_unreachable(files, job, on_path)
    files.add_folder(job.folder)
    program = job.program
    if job.root:
        from wrongpath.guest.root import find_program

        program = find_program(files, program, job.folder, environment["PATH"].split(":"))
    files.add_file("/wrongpath/job/command", _strings([job.folder, program, *job.argv]))
    if late := files.late_files():
        if with_applets:
            most = MOST_IN_INITRAMFS >> 20
            raise RequestError(f"with an init of your own, the files may not exceed {most} MiB")
        files.add_file("/wrongpath/job/late", _strings(late))
    files.add_file("/wrongpath/job/environment", _strings(map("=".join, environment.items())))
    files.add_file("/wrongpath/job/fetch", _strings(job.fetch))
    if job.stdin:
        files.add_link("/wrongpath/job/stdin", job.stdin)
    flags = {"console": job.on_console, "switchable": job.switchable, "terminal": job.terminal}
    for flag, wanted in flags.items():
        if wanted:
            files.add_file(f"/wrongpath/job/{flag}", b"")
    programs = [*files.programs, *own_tools().values(), *(path for _, path in job.tools)]
    return Image(
        files.to_cpio(), max(EPOCH, files.newest_mtime) + 2, programs, tuple(late.values())
    )


def _add_from_host(files: FileSystem, job: Job) -> list[Path]:
    """Returns the host's program, if the job has one, followed by its interpreters."""
    for folder in ("/bin", "/sbin", "/lib", "/lib64"):
        files.add_folder(str(files.mirror_links(Path(folder))))
    files.add_folder("/tmp", 0o1777)
    programs = copy_program(files, Path(job.program)) if job.from_host else []
    for path in job.copies:
        copy_path(files, path)
    for program in (*programs, *job.copies):
        if program.resolve() == BUSYBOX.resolve():
            continue
        for path in companions(program):
            copy_path(files, path)
        for path in package_folders(program):
            files.add_folder(str(files.mirror_links(path)))
    return programs


def _add_from_root(files: FileSystem, job: Job) -> list[Path]:
    """Copies come without the host's libraries, which would replace the root's own."""
    from wrongpath.guest.root import add_root

    assert job.root
    add_root(files, job.root)
    files.add_folder("/tmp", 0o1777)
    copies = FileSystem()
    for path in (*job.copies, *([Path(job.program)] if job.from_host else [])):
        copies.copy_from_host(path)
    files.overlay(copies)
    return []


def _add_system(files: FileSystem, job: Job) -> None:
    for folder in ("/proc", "/sys", "/dev", "/root", "/run", "/bin"):
        files.add_folder(folder)
    files.add("/dev/console", Node(stat.S_IFCHR | 0o600, device=(5, 1)))
    tools = dict(own_tools())
    files.add_file("/init", tools.pop("init").read_bytes(), 0o755)
    if not job.switchable:
        del tools["switcher"]
    for name, executable in (*tools.items(), *job.tools):
        files.add_file(f"{TOOLS}/{name}", executable.read_bytes(), 0o755)
    files.add_file("/wrongpath/job/applets", _strings(applets()))
    for path, content in SETTINGS.items():
        if not (files.node(path) or Node(0)).size:  # `docker export` leaves some empty
            files.add_file(path, content)


def _link_applets(files: FileSystem) -> None:
    for applet in applets():
        for path in (f"{TOOLS}/{applet}", f"/bin/{applet}"):
            if path not in files:
                files.add_link(path, f"{TOOLS}/busybox")


def _strings(texts: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(text) + b"\0" for text in texts)
