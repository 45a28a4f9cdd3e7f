"""Where the project's own data lives, and how files are read and written safely."""

import os
import tomllib
from pathlib import Path
from typing import Any

from wrongpath.errors import RequestError

ROOT = Path(__file__).resolve().parents[3]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise RequestError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """A text file as people save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    data = read_bytes(path)
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RequestError(f"{path}: line {line} is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    """A versioned TOML file, without its `format` key. One that has none is format 1."""
    try:
        data = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise RequestError(f"{path}: {error}") from None
    version = data.pop("format", 1)
    if str(version) not in map(str, range(1, newest_format + 1)):
        raise RequestError(f"{path}: format is {version!r}; this version reads {newest_format}")
    return data


def write_atomically(path: Path, *pieces: bytes) -> None:
    """Afterwards `path` holds either all of the pieces or what it held before."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RequestError(f"cannot make the folder {path}: {error.strerror}") from None


def confined(folder: Path, name: str) -> Path | None:
    """`name` below `folder`, or None if it leads anywhere else."""
    if "\0" in name:
        return None
    path = (folder / name).resolve()
    return path if folder.resolve() in path.parents else None
