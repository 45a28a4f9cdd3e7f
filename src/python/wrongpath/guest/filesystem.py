"""The guest's root file system, as a tree in memory that becomes a cpio archive."""

import itertools
import os
import posixpath
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from wrongpath import forward_moved_names, ledger
from wrongpath.errors import RequestError
from wrongpath.guest import elf

# 10 January 2018, the day of DragonFly's measurements. Our own files bear this time.
EPOCH = 1_515_542_400
MOST_BYTES = 2**30
MOST_LINKS = 40
KERNEL_FOLDERS = ("proc", "sys", "dev")


@dataclass(frozen=True)
class Node:
    mode: int
    content: bytes = b""  # of a file, or the target of a link
    mtime: int = EPOCH
    device: tuple[int, int] = (0, 0)


def _results_in(folder: Path) -> set[Path]:
    """If it is an output folder: our files there, and each folder that holds nothing else."""
    if folder.is_symlink() or not ledger.is_output(folder):
        return set()
    ours = {folder / name for name in ledger.all_ours(folder)}
    above = {parent for path in ours for parent in path.parents if parent.is_relative_to(folder)}
    for parent in sorted(above, reverse=True):
        if ours.issuperset(parent.iterdir()):
            ours.add(parent)
    return ours


def _leads_only_to_results(folder: Path) -> bool:
    """As `a` does after `-d a/b`."""
    children = list(folder.iterdir()) if folder.is_dir() and not folder.is_symlink() else []
    return bool(children) and all(
        child in _results_in(child) or _leads_only_to_results(child) for child in children
    )


class FileSystem:
    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._size = 0
        self.programs: list[Path] = []  # the ELF files copied from the host
        self.executables: list[Path] = []  # the host's files and links that can be run
        self.libraries: set[Path] = set()  # as the host's loader found them

    def __contains__(self, path: str) -> bool:
        return self._place(path) in self._nodes

    @property
    def newest_mtime(self) -> int:
        return max(node.mtime for node in self._nodes.values())

    def add(self, path: str, node: Node) -> None:
        place = self._place(path)
        for parent in itertools.accumulate(f"/{part}" for part in place.split("/")[1:-1]):
            self._nodes.setdefault(parent, Node(stat.S_IFDIR | 0o755))
        self._size += len(node.content) - len(self._nodes.get(place, Node(0)).content)
        self._nodes[place] = node

    def add_file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        self.add(path, Node(stat.S_IFREG | mode, content))

    def add_folder(self, path: str, mode: int = 0o755) -> None:
        if path != "/" and path not in self:
            self.add(path, Node(stat.S_IFDIR | mode))

    def add_link(self, path: str, target: str) -> None:
        self.add(path, Node(stat.S_IFLNK | 0o777, os.fsencode(target)))

    def substitute(self, old: bytes, new: bytes) -> None:
        """Gives each file that holds `old` the content `new`."""
        for path, node in list(self._nodes.items()):
            if node.content == old:
                self.add(path, replace(node, content=new))

    def mirror_links(self, path: Path, depth: int = 0) -> Path:
        """Adds each symbolic link on the host's way to `path`, and returns where they lead."""
        if depth > MOST_LINKS:
            raise RequestError(f"{path}: too many levels of symbolic links")
        current = Path("/")
        for part in path.absolute().parts[1:]:
            if part == "..":
                self.add_folder(str(current))
            current = current.parent if part == ".." else current / part
            if current.is_symlink():
                self.add_link(str(current), str(current.readlink()))
                current = self.mirror_links(current.parent / current.readlink(), depth + 1)
        return current

    def copy_from_host(self, path: Path) -> list[Path]:
        """Copies a file or a whole folder to the same path. Returns the files that were new.

        Our results in the working folder, and in those below `path`, are left out.
        """
        real = self.mirror_links(path)
        if len(real.parts) < 2 or (real.parts[1] in KERNEL_FOLDERS and real.parts[2:3] != ("shm",)):
            raise RequestError(f"{path} cannot be copied: the guest has its own")
        try:
            self._note_executable(path.absolute())
            return self._copy(real, _results_in(real) if real == Path.cwd() else set())
        except OSError as error:
            raise RequestError(f"{error.filename}: {error.strerror}") from None

    def _note_executable(self, path: Path) -> None:
        if os.access(path, os.X_OK) and path.is_file():
            self.executables.append(path)

    def _copy(self, path: Path, results: set[Path]) -> list[Path]:
        status = path.lstat()
        mtime = min(max(int(status.st_mtime), 0), 2**31 - 2**20)
        if stat.S_ISLNK(status.st_mode):
            self.add_link(str(path), str(path.readlink()))
            # A link to a file brings that file. One to a folder could bring the whole disk.
            wanted = path.is_file() and path.resolve().parts[1] not in KERNEL_FOLDERS
            return self.copy_from_host(path) if wanted else []
        if stat.S_ISDIR(status.st_mode):
            self.add(str(path), Node(status.st_mode))
            copied = []
            for child in sorted(path.iterdir()):
                below = results | found if (found := _results_in(child)) else results
                if child not in below and not _leads_only_to_results(child):
                    self._note_executable(child)
                    copied += self._copy(child, below)
            return copied
        if not stat.S_ISREG(status.st_mode) or str(path) in self:
            return []
        if self._size + status.st_size > MOST_BYTES:
            raise RequestError(f"{path}: the files to copy exceed {MOST_BYTES >> 20} MiB")
        content = path.read_bytes()
        self.add(str(path), Node(status.st_mode, content, mtime))
        if content.startswith(elf.MAGIC):
            self.programs.append(path)
        return [path]

    def _place(self, path: str) -> str:
        """`path` with the links among its folders resolved."""
        place = "/"
        for part in path.split("/"):
            if part in ("", "."):
                continue
            for _ in range(MOST_LINKS):
                node = self._nodes.get(place)
                if not node or not stat.S_ISLNK(node.mode):
                    break
                target = posixpath.join(posixpath.dirname(place), os.fsdecode(node.content))
                place = self._place(posixpath.normpath(target))
            place = f"{place.rstrip('/')}/{part}"
        return place

    def to_cpio(self) -> bytes:
        """In the "newc" format, which Linux unpacks as its initramfs."""
        named = [(os.fsencode(path)[1:], node) for path, node in self._nodes.items()]
        pieces = []
        for inode, (name, node) in enumerate([*named, (b"TRAILER!!!", Node(0))], start=1):
            size = len(node.content)
            fields = (inode, node.mode, 0, 0, 1, node.mtime, size, 0, 0, *node.device)
            header = b"070701" + b"%08x" * 13 % (*fields, len(name) + 1, 0) + name + b"\0"
            pieces += [header, bytes(-len(header) % 4), node.content, bytes(-size % 4)]
        return b"".join(pieces)


forward_moved_names(__name__)
