"""A built guest in one file, for machines that cannot or should not build it."""

import hashlib
import json
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from wrongpath import __version__
from wrongpath.errors import RequestError
from wrongpath.files import atomically, check_format, make_folder, validated
from wrongpath.guest import elf
from wrongpath.guest.busybox import applets, busybox
from wrongpath.guest.cache import cache_root, cached_as
from wrongpath.guest.kernel import PATCHES, imported_guest, patched_kernel, recipe

FORMAT = 1
INDEX = "bundle.json"
PARTS = ("vmlinux", "config", "busybox", "applets")
LARGEST_PART = 512 * 2**20


class Index(BaseModel):
    format: int = FORMAT
    version: str = __version__
    recipe: str = Field(pattern=r"^[0-9a-f]{20}$")
    sha256: dict[Literal["vmlinux", "config", "busybox", "applets"], str] = Field(
        min_length=len(PARTS)
    )


def export_guest(path: Path, kernel_source: Path | None = None) -> None:
    """A zip file. It also holds our patches, as the kernel's licence asks."""
    kernel = patched_kernel(source=kernel_source)
    parts = {
        "vmlinux": kernel.read_bytes(),
        "config": kernel.with_name("config").read_bytes(),
        "busybox": busybox().read_bytes(),
        "applets": "\n".join(applets()).encode(),
    }
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}
    index = Index.model_validate({"recipe": recipe(), "sha256": hashes})
    parts[INDEX] = index.model_dump_json(indent=2).encode()
    parts |= {f"patches/{patch.name}": patch.read_bytes() for patch in PATCHES}
    if path.exists() and not _is_bundle(path):
        raise RequestError(f"{path} exists and is not a bundle; choose another name")
    make_folder(path.absolute().parent)
    with atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_bundle(path: Path) -> tuple[Index, dict[str, bytes]]:
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(_member(archive, INDEX, 2**16))
            check_format(path, data.get("format") if isinstance(data, dict) else None, FORMAT)
            index = validated(path, Index, data)
            parts = {name: _member(archive, name, LARGEST_PART) for name in PARTS}
    except OSError as error:
        raise RequestError(f"{path}: {error.strerror or error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        KeyError,
        ValueError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise RequestError(f"{path} is damaged, or is not a guest bundle: {error}") from None
    for name, expected in index.sha256.items():
        if hashlib.sha256(parts[name]).hexdigest() != expected:
            raise RequestError(f"{path} is damaged: the checksum of {name} does not match")
    if not all(parts[name].startswith(elf.MAGIC) for name in ("vmlinux", "busybox")):
        raise RequestError(f"{path} is damaged: its kernel or its busybox is not an ELF file")
    return index, parts


def import_guest(path: Path) -> tuple[Path, bool]:
    """Returns its vmlinux, and whether that is now the default."""
    index, parts = read_bundle(path)

    def unpack(folder: Path) -> None:
        for name, content in parts.items():
            (folder / name).write_bytes(content)

    folder = cached_as(cache_root() / f"imported-{index.recipe}", unpack, again=True)
    return folder / "vmlinux", folder == imported_guest()


def _member(archive: zipfile.ZipFile, name: str, largest: int) -> bytes:
    with archive.open(name) as member:
        if len(content := member.read(largest + 1)) > largest:
            raise ValueError(f"{name} exceeds {largest:,} bytes")
    return content


def _is_bundle(path: Path) -> bool:
    try:
        read_bundle(path)
    except RequestError:
        return False
    return True
