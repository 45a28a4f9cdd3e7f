"""Loads a Linux kernel by its 64-bit boot protocol."""

import contextlib
import io
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from wrongpath.errors import RequestError
from wrongpath.files import read_bytes
from wrongpath.guest import elf
from wrongpath.machine import firmware
from wrongpath.machine.memory import physical_ranges
from wrongpath.parameters.schema import MIB

GDT, ZERO_PAGE, SETUP_DATA, COMMAND_LINE, PAGE_TABLES = 0x500, 0x7000, 0x8000, 0x9000, 0x10000
LOAD_ADDRESS = 16 * MIB
LONGEST_COMMAND_LINE = 2047
LARGEST_KERNEL = 2**31
HEADER = 0x1F1
RSI = 6


class Machine(Protocol):
    """A real one, or a virtual one."""

    def write(self, address: int, data: bytes, /) -> None: ...
    def start(self, rip: int, page_tables: int, gdt: int, gdt_limit: int, /) -> None: ...
    def set_register(self, number: int, value: int, /) -> None: ...


@dataclass(frozen=True)
class Kernel:
    pieces: list[tuple[int, bytes]]  # by physical address
    entry: int
    end: int  # of the memory that it claims
    setup_header: bytes = b""

    def contents(self) -> list[bytes]:
        return [self.setup_header, *(piece for _, piece in self.pieces)]


def read_kernel(path: Path) -> Kernel:
    """A vmlinux or a bzImage."""
    try:
        with _opened(path) as file:
            start = file.read(0x206)
            if start.startswith(elf.MAGIC):
                return _from_elf(elf.Elf(file))
            if start[0x202:] == b"HdrS":
                return _from_bzimage(start + file.read())
    except (ValueError, struct.error) as error:
        raise RequestError(f"{path} cannot be booted: {error}") from None
    raise RequestError(f"{path} is neither a vmlinux nor a bzImage")


def _opened(path: Path) -> BinaryIO:
    """Much of a vmlinux is never loaded, so a plain file is not read as a whole."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= LARGEST_KERNEL:
            return path.open("rb")
    return io.BytesIO(read_bytes(path, LARGEST_KERNEL))


def _from_elf(file: elf.Elf) -> Kernel:
    segments = file.segments(elf.LOAD)
    if file.kind != elf.EXECUTABLE or min((s.physical for s in segments), default=0) < MIB:
        raise ValueError("it is not a kernel")
    return Kernel(
        [(segment.physical, file.content(segment)) for segment in segments],
        file.entry,
        max(s.physical + max(s.size_in_memory, s.size) for s in segments),
    )


def _from_bzimage(data: bytes) -> Kernel:
    (paragraphs,) = struct.unpack_from("<I", data, 0x1F4)
    (version,) = struct.unpack_from("<H", data, 0x206)
    (load_flags,) = struct.unpack_from("<H", data, 0x236)
    (unpacked_size,) = struct.unpack_from("<I", data, 0x260)
    if version < 0x20C or not load_flags & 1:
        raise ValueError("it has no 64-bit entry point")
    payload = data[((data[HEADER] or 4) + 1) * 512 :]
    if len(payload) + 15 < paragraphs * 16:
        raise ValueError("the file is cut short")
    end = LOAD_ADDRESS + max(unpacked_size, len(payload))
    header = data[HEADER : 0x202 + data[0x201]]
    return Kernel([(LOAD_ADDRESS, payload)], LOAD_ADDRESS + 0x200, end, header)


def memory_needed(kernel: Kernel, initramfs: bytes, late_bytes: int = 0) -> int:
    """The archive and its unpacked files exist side by side, and the files may fill only half.

    Late files come once the archive is gone, and may fill nine tenths.
    """
    files = max(3 * len(initramfs), (len(initramfs) + late_bytes) * 10 // 9)
    return kernel.end + files + 32 * MIB


def boot(
    machine: Machine,
    kernel: Kernel,
    *,
    memory: int,
    cpus: int,
    initramfs: bytes,
    command_line: str,
    entropy: bytes,
    late_bytes: int = 0,
) -> None:
    """Prepares `machine` to run the kernel's first instruction."""
    text = os.fsencode(command_line)
    if len(text) > LONGEST_COMMAND_LINE:
        raise RequestError(f"the kernel's command line exceeds {LONGEST_COMMAND_LINE} bytes")
    if memory < (needed := memory_needed(kernel, initramfs, late_bytes)):
        raise RequestError(
            f"the kernel and files need system.memory={needed // MIB + 1}MiB or more"
        )
    initramfs_at = (physical_ranges(memory)[0].stop - max(len(initramfs), 1)) // 4096 * 4096
    rng_seed = 9

    for address, piece in kernel.pieces:
        machine.write(address, piece)
    machine.write(initramfs_at, initramfs)
    machine.write(COMMAND_LINE, text + b"\0")
    machine.write(SETUP_DATA, struct.pack("<Q2I", 0, rng_seed, len(entropy)) + entropy)
    machine.write(ZERO_PAGE, _zero_page(kernel, memory, initramfs_at, len(initramfs)))
    machine.write(firmware.MP_TABLE, firmware.mp_table(cpus))
    machine.write(firmware.ACPI_TABLES, firmware.acpi_tables(cpus))
    enter_long_mode(machine, kernel.entry)
    machine.set_register(RSI, ZERO_PAGE)


def enter_long_mode(machine: Machine, entry: int) -> None:
    """Starts the first CPU at `entry`, in ring 0, with the low 4 GiB mapped to themselves."""
    present_and_writable, large = 0x3, 0x80
    gigabytes = [gigabyte << 30 | large | present_and_writable for gigabyte in range(4)]
    machine.write(PAGE_TABLES, struct.pack("<Q", PAGE_TABLES + 4096 | present_and_writable))
    machine.write(PAGE_TABLES + 4096, struct.pack("<4Q", *gigabytes))
    machine.write(GDT, struct.pack("<4Q", 0, 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF))
    machine.start(entry, PAGE_TABLES, GDT, 31)


def _zero_page(kernel: Kernel, memory: int, initramfs_at: int, initramfs_size: int) -> bytes:
    page = bytearray(4096)
    struct.pack_into("<H2x4sH", page, 0x1FE, 0xAA55, b"HdrS", 0x20F)
    page[HEADER : HEADER + len(kernel.setup_header)] = kernel.setup_header
    page[0x210] = 0xFF  # an unregistered boot loader
    struct.pack_into("<2I", page, 0x218, initramfs_at, initramfs_size)
    struct.pack_into("<I", page, 0x228, COMMAND_LINE)
    struct.pack_into("<Q", page, 0x250, SETUP_DATA)
    usable, reserved = 1, 2
    memory_map = [
        (0, firmware.MP_TABLE, usable),
        (firmware.MP_TABLE, MIB - firmware.MP_TABLE, reserved),
        *(
            (max(part.start, MIB), part.stop - max(part.start, MIB), usable)
            for part in physical_ranges(memory)
        ),
    ]
    page[0x1E8] = len(memory_map)
    for n, region in enumerate(memory_map):
        struct.pack_into("<2QI", page, 0x2D0 + 20 * n, *region)
    return bytes(page)
