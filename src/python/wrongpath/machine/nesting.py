"""Boots a host whose only process, guest/virtual/monitor.c, runs the guest in a virtual machine."""

import stat
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wrongpath._engine import ABOVE_DEVICES
from wrongpath.files import ROOT
from wrongpath.guest.compiler import compile_static
from wrongpath.guest.filesystem import FileSystem, Node
from wrongpath.guest.kernel import patched_kernel
from wrongpath.machine.boot import RSI, Kernel, read_kernel
from wrongpath.machine.memory import physical_ranges

SOURCES = [ROOT / "guest" / "virtual" / name for name in ("monitor.c", "kvm.c", "serial.c")]


@dataclass(frozen=True)
class Host:
    """The software around a virtual machine."""

    kernel: Kernel
    monitor: bytes
    kernel_file: Path  # for its symbols, as is the next
    monitor_file: Path

    @classmethod
    def of(cls, kernel: Path, monitor: Path) -> "Host":
        return cls(read_kernel(kernel), monitor.read_bytes(), kernel, monitor)

    @classmethod
    def build(cls, kernel_source: Path | None) -> "Host":
        return cls.of(patched_kernel((), kernel_source, hosts=True), compile_static(SOURCES))


@dataclass
class VirtualMachine:
    """Takes what a loader would give a real machine, for the monitor to pass on."""

    cpus: int
    memory: int
    _pieces: dict[int, bytes] = field(default_factory=dict)
    _start: tuple[int, ...] = ()
    _registers: dict[int, int] = field(default_factory=dict)

    def write(self, address: int, data: bytes, /) -> None:
        self._pieces[address] = data

    def start(self, rip: int, page_tables: int, gdt: int, gdt_limit: int, /) -> None:
        self._start = rip, page_tables, gdt, gdt_limit

    def set_register(self, number: int, value: int, /) -> None:
        self._registers[number] = value

    def initramfs(self, host: Host) -> bytes:
        """The host's."""
        low = len(physical_ranges(self.memory)[0])
        sizes = self.cpus, low, ABOVE_DEVICES, self.memory - low
        files = FileSystem()
        files.add("/dev/console", Node(stat.S_IFCHR | 0o600, device=(5, 1)))
        files.add_file("/init", host.monitor, 0o755)
        layout = struct.pack("<9Q", *sizes, *self._start, self._registers[RSI])
        files.add_file("/machine/layout", layout)
        for address, data in self._pieces.items():
            files.add_file(f"/machine/memory/{address:x}", data)
        return files.to_cpio()
