"""The headers of an ELF file, which every run needs.

pyelftools reads all the rest. Importing it takes a tenth of the time of a short run.
"""

import io
import struct
from typing import Any, BinaryIO, NamedTuple

MAGIC = b"\x7fELF"
EXECUTABLE = 2
LOAD, DYNAMIC, INTERPRETER = 1, 2, 3
_IDENTITY = struct.Struct("<4s2B10x2H4x")  # the same in every ELF file, but for the byte order
_LAYOUT = struct.Struct("<2Q14x2H6x")
_SEGMENT = struct.Struct("<I4xQ8x3Q8x")
_WIDE, _LITTLE_ENDIAN, _X86_64 = 2, 1, 62


class ForeignElf(ValueError):
    """The file is not for x86-64."""


class Segment(NamedTuple):
    kind: int
    offset: int
    physical: int
    size: int
    size_in_memory: int


class Elf:
    """Raises ValueError where the file is damaged."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        magic, width, order, self.kind, machine = self._unpack(_IDENTITY, 0)
        if magic != MAGIC:
            raise ValueError("it is not an ELF file")
        if (width, order, machine) != (_WIDE, _LITTLE_ENDIAN, _X86_64):
            raise ForeignElf("it is not for x86-64")
        self.entry, first, stride, count = self._unpack(_LAYOUT, _IDENTITY.size)
        if count and stride < _SEGMENT.size:
            raise ValueError("its program headers overlap")
        places = (first + n * stride for n in range(count))
        self._segments = [Segment(*self._unpack(_SEGMENT, place)) for place in places]

    def segments(self, kind: int) -> list[Segment]:
        return [segment for segment in self._segments if segment.kind == kind]

    def content(self, segment: Segment) -> bytes:
        return self._read(segment.offset, segment.size)

    def interpreters(self) -> list[str]:
        """The dynamic loader, if the file names one."""
        names = map(self.content, self.segments(INTERPRETER))
        return [name.partition(b"\0")[0].decode() for name in names]

    def _unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(self._read(offset, layout.size))

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise ValueError("the file is cut short")
        self._file.seek(offset)
        return self._file.read(size)
