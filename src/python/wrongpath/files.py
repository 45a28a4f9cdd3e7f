"""Where the project's own data lives, and how files are read and written safely."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from wrongpath.errors import RequestError, hint_for

if TYPE_CHECKING:  # `wrongpath --help` does not wait for it
    from pydantic import BaseModel

_PACKAGE = Path(__file__).resolve().parent
# An installed package holds a copy of the checkout's data folders.
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[2]
LARGEST_TEXT, LARGEST_SOURCE = 256 * 2**20, 2**20

Model = TypeVar("Model", bound="BaseModel")


def read_bytes(path: Path, largest: int = 2**31) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            largest = largest if size else min(largest, LARGEST_TEXT)  # a pipe has no size
            data = b"" if size > largest else file.read(size or largest + 1)
    except (OSError, ValueError) as error:
        raise RequestError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if max(size, len(data)) > largest:
        raise RequestError(f"{path} is too large: the limit is {largest:,} bytes")
    return data


def read_text(path: Path, largest: int = LARGEST_TEXT) -> str:
    """A text file as people save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    data = read_bytes(path, largest)
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RequestError(f"{path}: line {line} is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, newest_format: int, whole_numbers: bool = False) -> dict[str, Any]:
    """A versioned TOML file, without its `format` key. One that has none is format 1."""

    def number(text: str) -> float:
        if whole_numbers and (match := re.fullmatch(r"([1-9][0-9]{0,2})\.000", text)):
            raise RequestError(f"{path}: {text} is ambiguous: write {match[1]}000 or {match[1]}")
        return float(text)

    try:
        data = tomllib.loads(read_text(path, LARGEST_SOURCE), parse_float=number)
    except tomllib.TOMLDecodeError as error:
        raise RequestError(f"{path}: {error}") from None
    except (ValueError, RecursionError):
        raise RequestError(
            f"{path}: a number is too long, or lists are nested too deeply"
        ) from None
    check_format(path, data.pop("format", 1), newest_format)
    return data


def read_json(
    path: Path, model: type[Model], newest_format: int, largest: int = LARGEST_TEXT
) -> Model:
    """A versioned JSON file that wrongpath wrote."""
    try:
        data = json.loads(read_text(path, largest))
    except json.JSONDecodeError as error:
        raise RequestError(f"{path}: line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise RequestError(f"{path} is not JSON that wrongpath wrote") from None
    check_format(path, data.get("format") if isinstance(data, dict) else None, newest_format)
    return validated(path, model, data)


def validated(path: Path, model: type[Model], data: object) -> Model:
    """What was read from `path`, or an error that names the first field at fault."""
    from pydantic import ValidationError

    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden" and len(first["loc"]) == 1:
            known = [each.alias or name for name, each in model.model_fields.items()]
            problem += hint_for(field, known)
        said = (str(path), field, problem[:1].lower() + problem[1:])
        raise RequestError(": ".join(filter(None, said))) from None


def check_format(path: Path, version: object, newest: int) -> None:
    if str(version) not in map(str, range(1, newest + 1)):
        raise RequestError(f"{path}: format is {version!r}; this version reads {newest}")


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """Afterwards `path` holds either all that was written or what it held before."""
    partial = path.with_name(f".{path.name[:200]}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        error.filename = str(path) if error.filename in (None, str(partial)) else error.filename
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, *pieces: bytes) -> None:
    with atomically(path) as file:
        file.writelines(pieces)


def write_json(path: Path, model: "BaseModel") -> None:
    write_atomically(path, model.model_dump_json(indent=2).encode(), b"\n")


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


def append(path: Path, data: bytes) -> None:
    """All of it or none, so that a full disk leaves no half of a record."""
    with path.open("ab", buffering=0) as file:
        before = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError as error:
            file.truncate(before)
            error.filename = str(path)
            raise
