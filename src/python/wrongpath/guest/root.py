"""Takes the guest's user space from a root file system: a folder, or a tar archive.

An archive is read into memory, and nothing of it is ever written to the host.
"""

import contextlib
import io
import lzma
import os
import stat
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.guest.elf import Elf
from wrongpath.guest.filesystem import KERNEL_FOLDERS, FileSystem, Node, file_time
from wrongpath.guest.late_files import LateFile

# The guest has its own, and so a link of that name cannot lead our files elsewhere.
LEFT_OUT = (*KERNEL_FOLDERS, "init", "wrongpath")
# What tarfile raises for an impossible number in a header.
BAD_NUMBERS = (ValueError, OverflowError, IndexError, RecursionError)
LONGEST_NAME, LARGEST_OWNER = 4095, 2**32 - 2


def add_root(files: FileSystem, root: Path) -> None:
    try:
        if root.is_dir():
            _add_folder(files, root, "", root.stat(), {})
        else:
            _add_archive(files, root)
    except OSError as error:
        raise RequestError(f"{error.filename or root}: {error.strerror or error}") from None
    except MemoryError:
        raise RequestError(
            f"{root} is damaged, or is too large for this machine's memory"
        ) from None
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, *BAD_NUMBERS):
        raise RequestError(
            f"{root} is damaged, or is no tar archive: plain, or with gzip, bzip2 or xz"
        ) from None
    if "/manifest.json" in files and "/bin" not in files:
        raise RequestError(f"{root} has an image's layers; make it with `docker export`")


def find_program(files: FileSystem, name: str, folder: str, search_path: Sequence[str]) -> str:
    """As a shell in that folder of the guest would."""
    for place in [folder] if "/" in name else search_path:
        path = str(Path(place, name))
        if (node := files.node(path, follow=True)) and stat.S_ISREG(node.mode):
            _require_loader(files, name, node)
            return path
    raise RequestError(
        f"{name}: no such program in the root file system, whose top should hold bin or usr; "
        "for one of our own busybox's, put `busybox` before it"
    )


def _require_loader(files: FileSystem, name: str, program: Node) -> None:
    """Without it, Linux would say that the program itself is not there."""
    with contextlib.suppress(ValueError):
        for loader in Elf(io.BytesIO(program.content)).interpreters():
            if not files.node(loader, follow=True):
                raise RequestError(f"{name} needs {loader}, which the root file system lacks")


def _add_folder(
    files: FileSystem, folder: Path, at: str, top: os.stat_result, seen: dict[int, str]
) -> None:
    """What belongs to the folder's own owner belongs to root. Mounts below it are left out."""
    for path in sorted(folder.iterdir()):
        name, status = f"{at}/{path.name}", path.lstat()
        if name[1:] in LEFT_OUT or (stat.S_ISDIR(status.st_mode) and status.st_dev != top.st_dev):
            continue
        owner = (
            status.st_uid * (status.st_uid != top.st_uid),
            status.st_gid * (status.st_gid != top.st_gid),
        )
        node = Node(status.st_mode, mtime=file_time(status.st_mtime), owner=owner)
        if stat.S_ISDIR(status.st_mode):
            files.add(name, node)
            _add_folder(files, path, name, top, seen)
        elif stat.S_ISLNK(status.st_mode):
            files.add(name, replace(node, content=bytes(path.readlink())))
        elif not stat.S_ISREG(status.st_mode):
            continue
        elif status.st_nlink > 1 and seen.setdefault(status.st_ino, name) != name:
            files.add_hard_link(name, seen[status.st_ino])
        elif files.must_be_late(path, status.st_size):
            files.add(name, replace(node, late=LateFile(path, status.st_size, status.st_mtime_ns)))
        else:
            files.add(name, replace(node, content=path.read_bytes()))


def _add_archive(files: FileSystem, root: Path) -> None:
    with tarfile.open(root) as archive:
        for entry in archive:
            name = _inside(root, entry.name)
            if name == "/" or files.place(name).split("/")[1] in LEFT_OUT:
                continue
            if not all(0 <= number <= LARGEST_OWNER for number in (entry.uid, entry.gid)):
                raise RequestError(f"{root}: the owner of {entry.name!r} is out of range")
            late = files.must_be_late(root, entry.size)
            mode, old = entry.mode & 0o7777, files.node(name)
            node = Node(mode, mtime=file_time(entry.mtime), owner=(entry.uid, entry.gid))
            if old and stat.S_ISDIR(old.mode) and not entry.isdir():
                raise RequestError(f"{root}: {entry.name!r} is both a folder and a file")
            if entry.isdir():
                if not old or not stat.S_ISLNK(old.mode):
                    files.add(name, replace(node, mode=stat.S_IFDIR | mode))
            elif entry.issym():
                target = os.fsencode(entry.linkname)
                files.add(name, replace(node, mode=stat.S_IFLNK | 0o777, content=target))
            elif entry.islnk():
                _link(files, root, name, _inside(root, entry.linkname))
            elif entry.isreg() and (file := archive.extractfile(entry)):
                node, data = replace(node, mode=stat.S_IFREG | mode), file.read()
                files.add(
                    name,
                    replace(node, late=LateFile(data, len(data)))
                    if late
                    else replace(node, content=data),
                )


def _inside(root: Path, name: str) -> str:
    if ".." in name.split("/") or "\0" in name or len(os.fsencode(name)) > LONGEST_NAME:
        raise RequestError(f"{root}: the entry {name[:200]!r} is no path within the root")
    return os.path.normpath(f"/{name.lstrip('/')}")


def _link(files: FileSystem, root: Path, name: str, existing: str) -> None:
    node = files.node(existing)
    if not node or stat.S_ISDIR(node.mode):
        raise RequestError(f"{root}: {name!r} is a hard link to {existing!r}, which is no file")
    if stat.S_ISLNK(node.mode):
        files.add(name, node)
    elif files.place(name) != files.place(existing):
        files.add_hard_link(name, existing)
