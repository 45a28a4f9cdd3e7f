"""Names for the guest's code addresses.

A user page is recognised by its contents, among the pages of the programs and libraries that went
into the guest. That needs no help from the kernel, and address randomisation does not matter.
"""

import bisect
import contextlib
import functools
import struct
from collections.abc import Iterable
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from wrongpath.machine.memory import PAGE

EXECUTABLE = 1
KERNEL_MAP = 0xFFFF_FFFF_8000_0000  # where a kernel sees physical address 0


class Symbols:
    def __init__(
        self, kernel: Path | None, programs: Iterable[Path], host: Path | None = None
    ) -> None:
        """With a `host`, the kernel is in a virtual machine of that one's."""
        self._kernel, self._host = kernel, host
        self._programs = list(programs)

    def name(self, address: int, page: bytes, anchor: int | None = None, physical: int = 0) -> str:
        """Such as "main+0x1c (a.out)". Empty if nothing is known.

        `page` holds the address, or else `anchor`, which is in the same program. Only a host's
        kernel lies at the `physical` address that it was linked for.
        """
        if self._host and address >> 63 and (anchor or address) - KERNEL_MAP == physical:
            return (name := _nearest(self._host, address)) and f"{name} (host)"
        if address >> 63:
            return _nearest(self._kernel, address) if self._kernel else ""
        if not (found := self.locate(address if anchor is None else anchor, page)):
            return ""
        path, moved_by = found
        if name := _nearest(path, address - moved_by):
            return f"{name} ({path.name})"
        return f"{address - moved_by:#x} ({path.name})" if anchor in (None, address) else ""

    def locate(self, address: int, page: bytes) -> tuple[Path, int] | None:
        """The file that a user page comes from, and how far the loader has moved that."""
        path, linked_at = self._pages.get(page, (None, 0))
        return (path, address - address % PAGE - linked_at) if path else None

    def find(self, name: str) -> list[tuple[Path | None, int, int]]:
        """The file, linked address and size of each such symbol. The kernel's file is None."""
        files = [(path, path) for path in dict.fromkeys(self._programs)]
        return [
            (shown, start, size)
            for shown, path in [*files, (None, self._kernel)]
            for start, size, known, _ in (_symbols(path) if path else ())
            if known == name
        ]

    def find_in_host(self, name: str) -> list[tuple[Path | None, int, int]]:
        return Symbols(self._host, ()).find(name)

    @functools.cached_property
    def _pages(self) -> dict[bytes, tuple[Path, int]]:
        pages = {}
        for path in self._programs:
            with contextlib.suppress(ELFError, OSError, ValueError), path.open("rb") as file:
                for segment in list(ELFFile(file).iter_segments("PT_LOAD")):
                    if not segment["p_flags"] & EXECUTABLE:
                        continue
                    skew = segment["p_offset"] % PAGE
                    file.seek(segment["p_offset"] - skew)
                    for done in range(0, segment["p_filesz"] + skew, PAGE):
                        if not (page := file.read(PAGE)):
                            break
                        pages[page.ljust(PAGE, b"\0")] = (path, segment["p_vaddr"] - skew + done)
        return pages


def _nearest(path: Path, address: int) -> str:
    table = _functions(path)
    position = bisect.bisect_right(table, address, key=lambda function: function[0])
    if position == 0:
        return ""
    start, size, name = table[position - 1]
    return f"{name}+{address - start:#x}" if address < start + (size or PAGE) else ""


@functools.cache
def _functions(path: Path) -> list[tuple[int, int, str]]:
    """Linux also names each array of thunks, which would hide the first of them."""
    return sorted(
        (start, size, name)
        for start, size, name, code in _symbols(path)
        if code and not name.endswith("_thunk_array")
    )


@functools.cache
def _symbols(path: Path) -> list[tuple[int, int, str, bool]]:
    """Unpacked in bulk: one by one, a kernel's would take pyelftools several seconds."""
    no_type, data, function, indirect_function, special_sections = 0, 1, 2, 10, 0xFF00
    found = []
    with contextlib.suppress(ELFError, OSError, ValueError, struct.error), path.open("rb") as file:
        for table in list(ELFFile(file).iter_sections()):
            if not isinstance(table, SymbolTableSection):
                continue
            names = table.stringtable.data()
            for at, info, _, section, start, size in struct.iter_unpack("<IBBHQQ", table.data()):
                name, kind = names[at : names.find(b"\0", at)].decode(errors="replace"), info & 15
                known = kind in (no_type, data, function, indirect_function)
                if known and 0 < section < special_sections and name and name.isprintable():
                    found.append((start, size, name, kind != data))
    return list(dict.fromkeys(found))
