"""The guest's root file system, as a tree in memory that becomes a cpio archive."""

import itertools
import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from wrongpath import forward_moved_names, ledger
from wrongpath.errors import RequestError
from wrongpath.guest import elf
from wrongpath.guest.late_files import LateFile

# 10 January 2018, the day of DragonFly's measurements. Our own files bear this time.
EPOCH = 1_515_542_400
MOST_BYTES = 8 * 2**30
MOST_IN_INITRAMFS = 2**30
MOST_FILES = 10**6
MOST_LINKS = 40
KERNEL_FOLDERS = ("proc", "sys", "dev")


@dataclass(frozen=True)
class Node:
    mode: int
    content: bytes = b""  # of a file, or the target of a link
    mtime: int = EPOCH
    device: tuple[int, int] = (0, 0)
    owner: tuple[int, int] = (0, 0)
    late: LateFile | None = None  # instead of the content
    inode: int = 0  # if it is not 0, the names that share it are hard links

    @property
    def size(self) -> int:
        return self.late.size if self.late else len(self.content)


def file_time(seconds: float) -> int:
    """Within what the initramfs can hold, with room for the guest's clock to run on."""
    return int(min(max(0, seconds), 2**31 - 2**20))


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
        self._size = self._size_in_initramfs = 0
        self._inodes = itertools.count(1)
        self.programs: list[Path] = []  # the ELF files copied from the host
        self.executables: list[Path] = []  # the host's files and links that can be run
        self.libraries: set[Path] = set()  # as the host's loader found them

    def __contains__(self, path: str) -> bool:
        return self.place(path) in self._nodes

    @property
    def newest_mtime(self) -> int:
        return max(node.mtime for node in self._nodes.values())

    def add(self, path: str, node: Node) -> None:
        place = self.place(path)
        for parent in itertools.accumulate(f"/{part}" for part in place.split("/")[1:-1]):
            self._nodes.setdefault(parent, Node(stat.S_IFDIR | 0o755))
        for sign, each in (-1, self._nodes.get(place, Node(0))), (1, node):
            self._size += sign * each.size
            self._size_in_initramfs += sign * len(each.content)
        self._nodes[place] = node

    def add_hard_link(self, path: str, existing: str) -> None:
        node = self._nodes[place := self.place(existing)]
        self._nodes[place] = node = replace(node, inode=node.inode or next(self._inodes))
        self.add(path, Node(node.mode))
        self._nodes[self.place(path)] = node

    def node(self, path: str, follow: bool = False) -> Node | None:
        """With `follow`, what a link leads to."""
        return self._nodes.get(self.place(f"{path}/_")[:-2] if follow else self.place(path))

    def must_be_late(self, name: object, size: int) -> bool:
        """For one more file. It is refused if there is no room for it at all."""
        if self._size + size > MOST_BYTES:
            raise RequestError(f"{name}: the files to copy exceed {MOST_BYTES >> 20} MiB")
        if len(self._nodes) > MOST_FILES:
            raise RequestError(f"{name}: there are more than {MOST_FILES:,} files to copy")
        return self._size_in_initramfs + size > MOST_IN_INITRAMFS

    def late_files(self) -> dict[str, LateFile]:
        """By one of their paths. The initramfs has them empty."""
        return dict(
            {
                id(node): (path, node.late) for path, node in self._nodes.items() if node.late
            }.values()
        )

    def overlay(self, other: "FileSystem") -> None:
        """Its files replace ours. Its folders and links only fill gaps."""
        for path, node in other._nodes.items():
            own = self.node(path)
            if not own or (stat.S_ISREG(node.mode) and not stat.S_ISDIR(own.mode)):
                self.add(path, node)
        self.programs += other.programs
        self.executables += other.executables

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
        node = Node(status.st_mode, mtime=file_time(status.st_mtime))
        late = self.must_be_late(path, status.st_size)
        with path.open("rb") as file:
            content = file.read(len(elf.MAGIC) if late else -1)
        source = LateFile(path, status.st_size, status.st_mtime_ns)
        self.add(str(path), replace(node, late=source) if late else replace(node, content=content))
        if content.startswith(elf.MAGIC):
            self.programs.append(path)
        return [path]

    def place(self, path: str) -> str:
        """`path` with the links among its folders resolved. Nothing leads above the root."""
        ahead, place, links = path.split("/")[::-1], "", 0
        while ahead:
            part = ahead.pop()
            if part in ("", "."):
                continue
            node = self._nodes.get(place)
            if node and stat.S_ISLNK(node.mode):
                if (links := links + 1) > MOST_LINKS:
                    raise RequestError(f"{path}: too many levels of symbolic links")
                target = os.fsdecode(node.content)
                ahead += [part, *target.split("/")[::-1]]
                place = "" if target.startswith("/") else place.rpartition("/")[0]
            else:
                place = place.rpartition("/")[0] if part == ".." else f"{place}/{part}"
        return place or "/"

    def to_cpio(self) -> bytes:
        """In the "newc" format, which Linux unpacks as its initramfs."""
        named = [(os.fsencode(path)[1:], node) for path, node in self._nodes.items()]
        pieces = []
        first_names: dict[int, int] = {}
        for number, (name, node) in enumerate([*named, (b"TRAILER!!!", Node(0))], start=1):
            inode = first_names.setdefault(node.inode, number) if node.inode else number
            content = node.content if inode == number else b""
            links, size = 2 if node.inode else 1, len(content)
            fields = (inode, node.mode, *node.owner, links, node.mtime, size, 0, 0, *node.device)
            header = b"070701" + b"%08x" * 13 % (*fields, len(name) + 1, 0) + name + b"\0"
            pieces += [header, bytes(-len(header) % 4), content, bytes(-size % 4)]
        return b"".join(pieces)


forward_moved_names(__name__)
