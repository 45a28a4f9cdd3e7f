"""Lists what a class has handed in, through folders and archives.

No archive is ever unpacked to disk, so the names in it lead nowhere. Only wanted files are read.
"""

import functools
import gzip
import io
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wrongpath.errors import RequestError
from wrongpath.files import LARGEST_SOURCE

Parts = tuple[str, ...]
Opener = Callable[[], IO[bytes]]
MIB = 2**20
ARCHIVE = re.compile(r"\.(zip|tar|tar\.gz|tgz)$", re.IGNORECASE)
OTHER_ARCHIVE = re.compile(r"\.(rar|7z|xz|bz2|zst|gz)$", re.IGNORECASE)
DEEPEST_ARCHIVE, DEEPEST_FOLDER = 4, 32
LARGEST_INNER_ARCHIVE = 64 * MIB
NOT_PLAIN = "is a link, or is not a plain file"
# What the standard library raises for a damaged archive.
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)
MORE_DAMAGE = (
    ValueError,
    NotImplementedError,
    OverflowError,
    RecursionError,
    IndexError,
    MemoryError,
)


@dataclass(frozen=True)
class Upload:
    """A file, or a folder with nothing to list. An archive counts as a folder."""

    parts: Parts
    content: bytes | None = None  # of a wanted file
    problem: str = ""  # why it was not read
    is_folder: bool = False
    is_clutter: bool = False  # nobody meant to hand it in


class _OverLimit(Exception):
    """It ends the archive whose limit it is, and with it those inside."""

    def __init__(self, limits: "_Limits", problem: str) -> None:
        super().__init__(problem)
        self.limits = limits


class _Limits:
    """What an archive may hold, with all the archives within it."""

    OUTERMOST = (100_000, 4096 * MIB, 256 * MIB)
    INNER = (20_000, 256 * MIB, 32 * MIB)
    UNITS = ("files", "bytes when unpacked", "bytes in the labs' files")

    def __init__(self, outer: "_Limits | None") -> None:
        self._outer, self._used = outer, [0, 0, 0]
        self._most = self.INNER if outer else self.OUTERMOST
        self.depth: int = outer.depth + 1 if outer else 1

    def spend(self, files: int = 0, unpacked: int = 0, kept: int = 0) -> None:
        for n, amount in enumerate((files, unpacked, kept)):
            self._used[n] += amount
            if self._used[n] > self._most[n]:
                raise _OverLimit(self, f"holds more than {self._most[n]:,} {self.UNITS[n]}")
        if self._outer:
            self._outer.spend(files, unpacked, kept)


class Lister:
    def __init__(self, wanted: Callable[[str], bool], output: Path | None = None) -> None:
        """`wanted` is asked about each file's name. `output` is a folder to leave out."""
        self._wanted, self._output = wanted, output and output.resolve()

    def of_class(self, path: Path) -> list[Upload]:
        """From a folder or an archive. The parts are those below it."""
        if path.is_dir():
            found = list(self._folder(path, ()))
        elif path.is_file() and ARCHIVE.search(path.name):
            found = self._archive(path.name, (), _opener(path), None)
        else:
            raise RequestError(f"{path} is not a folder, nor a .zip or .tar.gz file")
        if problems := [each.problem for each in found if each.problem and not each.parts]:
            raise RequestError(f"{path} {problems[0]}")
        return list(dict.fromkeys(each for each in found if each.parts))

    def _folder(self, folder: Path, parts: Parts) -> Iterator[Upload]:
        try:
            children = sorted(folder.iterdir())
        except OSError as error:
            yield Upload(parts, problem=f"cannot be read: {error.strerror}", is_folder=True)
            return
        if not children:
            yield Upload(parts, is_folder=True)
        for path in children:
            inner = (*parts, path.name)
            if left_out := _left_out(inner):
                yield left_out
            elif path.is_symlink() or not (path.is_dir() or path.is_file()):
                yield Upload(inner, problem=NOT_PLAIN, is_folder=path.is_dir())
            elif path.is_file():
                yield from self._file(inner, _opener(path), None)
            elif path.resolve() == self._output:
                yield Upload(inner, None, "is where the marks go", True, is_clutter=True)
            else:
                yield from self._folder(path, inner)

    def _file(self, parts: Parts, opener: Opener, limits: _Limits | None) -> list[Upload]:
        if ARCHIVE.search(parts[-1]):
            return self._archive(parts[-1], parts, opener, limits)
        if not self._wanted(parts[-1]):
            other = OTHER_ARCHIVE.search(parts[-1])
            return [Upload(parts, problem="is an archive, but no .zip or .tar.gz" * bool(other))]
        try:
            content = _read(opener, LARGEST_SOURCE, limits)
        except (*DAMAGE, *MORE_DAMAGE) as error:
            return [Upload(parts, problem=_cannot(error))]
        if limits:
            limits.spend(kept=len(content))
        return [Upload(parts, content)]

    def _archive(
        self, name: str, parts: Parts, opener: Opener, outer: _Limits | None
    ) -> list[Upload]:
        """All of it, or else only what is wrong with it."""
        limits, found = _Limits(outer), []
        members = _in_zip if name.lower().endswith(".zip") else _in_tar
        try:
            if limits.depth > DEEPEST_ARCHIVE:
                raise _OverLimit(limits, f"lies within more than {DEEPEST_ARCHIVE - 1} archives")
            with (
                io.BytesIO(_read(opener, LARGEST_INNER_ARCHIVE, outer)) if outer else opener() as f
            ):
                for path, member in members(f, name, limits):
                    found += self._member(parts, path, member, limits)
            return found or [Upload(parts, is_folder=True)]
        except _OverLimit as error:
            if error.limits is not limits:
                raise
            problem = str(error)
        except (*DAMAGE, *MORE_DAMAGE) as error:
            problem = _cannot(error)
        return [Upload(parts, problem=problem, is_folder=True)]

    def _member(
        self, archive: Parts, path: str, member: Opener | str | None, limits: _Limits
    ) -> list[Upload]:
        """A member is a file, or why it cannot be read, or None for a folder."""
        own = tuple(part for part in re.split(r"[/\\]", path) if part not in ("", "."))
        parts = (*archive, *own)
        if ".." in own:
            return [Upload((*archive, path), problem="leads out of its archive")]
        for length in range(len(archive) + 1, len(parts) + 1):
            if left_out := _left_out(parts[:length]):
                return [left_out]
        if member is None or not own:
            return [Upload(parts, is_folder=True)]
        if isinstance(member, str):
            return [Upload(parts, problem=member)]
        return self._file(parts, member, limits)


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


def _left_out(parts: Parts) -> Upload | None:
    name = parts[-1]
    if name.startswith(".") or name.lower() in ("__macosx", "__pycache__", "thumbs.db"):
        return Upload(parts, problem="is hidden, or was added by a tool", is_clutter=True)
    if len(parts) > DEEPEST_FOLDER:
        return Upload(parts, problem=f"lies more than {DEEPEST_FOLDER} folders deep")
    return None


def _cannot(error: Exception) -> str:
    return f"cannot be read: {getattr(error, 'strerror', None) or error or 'it is cut short'}"


def _read(opener: Opener, largest: int, limits: _Limits | None) -> bytes:
    with opener() as file:
        content = file.read(largest + 1)
    if limits:
        limits.spend(unpacked=len(content))
    if len(content) > largest:
        raise ValueError(f"it is larger than {largest // MIB} MiB")
    return content


Members = Iterator[tuple[str, Opener | str | None]]


def _in_zip(file: IO[bytes], name: str, limits: _Limits) -> Members:
    with zipfile.ZipFile(file) as archive:
        limits.spend(files=len(archive.infolist()))
        for info in archive.infolist():
            if info.filename.endswith(("/", "\\")):
                yield info.filename, None
            elif stat.S_ISLNK(info.external_attr >> 16):
                yield info.filename, NOT_PLAIN
            elif info.flag_bits & 1:
                yield info.filename, "needs a password"
            elif info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # Python unpacks the other methods without any limit on the size.
                yield info.filename, "is packed by an unusual method; use plain zip"
            else:
                yield info.filename, functools.partial(archive.open, info)


def _in_tar(file: IO[bytes], name: str, limits: _Limits) -> Members:
    """Unpacked first, since tarfile would believe whatever size a header states."""
    plain = file if name.lower().endswith(".tar") else gzip.GzipFile(fileobj=file)
    content = _read(lambda: plain, LARGEST_INNER_ARCHIVE, limits)  # type: ignore[arg-type,return-value]
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        for info in archive:
            limits.spend(files=1)
            if info.isfile() and not info.issparse():
                body = content[info.offset_data : info.offset_data + info.size]
                yield info.name, functools.partial(io.BytesIO, body)
            else:
                yield info.name, None if info.isdir() else NOT_PLAIN
