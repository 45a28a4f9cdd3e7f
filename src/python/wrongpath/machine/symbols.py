"""Names for the guest's code addresses.

A user page is recognised by its contents, among the pages of the programs and libraries that went
into the guest. That needs no help from the kernel, and address randomisation does not matter.
"""

import bisect
import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from wrongpath.machine.memory import PAGE

EXECUTABLE = 1


class Symbols:
    def __init__(self, kernel: Path | None, programs: Iterable[Path]) -> None:
        self._kernel = kernel
        self._programs = list(programs)

    def name(self, address: int, page: bytes) -> str:
        """Such as "main+0x1c (a.out)", given the page's contents. Empty if nothing is known."""
        if address >> 63:
            return _nearest(self._kernel, address) if self._kernel else ""
        if page not in self._pages:
            return ""
        path, linked_at = self._pages[page]
        linked = linked_at + address % PAGE
        return f"{_nearest(path, linked) or hex(linked)} ({path.name})"

    @functools.cached_property
    def _pages(self) -> dict[bytes, tuple[Path, int]]:
        pages = {}
        for path in self._programs:
            with contextlib.suppress(ELFError, OSError), path.open("rb") as file:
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
    return f"{name}+{address - start:#x}" if size == 0 or address < start + size else ""


@functools.cache
def _functions(path: Path) -> list[tuple[int, int, str]]:
    with contextlib.suppress(ELFError, OSError), path.open("rb") as file:
        return sorted(
            (symbol["st_value"], symbol["st_size"], symbol.name)
            for section in ELFFile(file).iter_sections()
            if isinstance(section, SymbolTableSection)
            for symbol in section.iter_symbols()
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_NOTYPE", "STT_LOOS")
            and isinstance(symbol["st_shndx"], int)
            and symbol.name.isprintable()
        )
    return []
