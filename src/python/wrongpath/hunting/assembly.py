"""The few instructions that generated programs are made of, and memory to put them in."""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

NOP, TRAP, RET = b"\x90", b"\xcc", b"\xc3"
PUSH_RAX, CALL_RAX, JMP_RAX, JMP_R11 = b"\x50", b"\xff\xd0", b"\xff\xe0", b"\x41\xff\xe3"
DEC_R8, DEC_R9, CLEAR_R9 = b"\x41\xff\xc8", b"\x41\xff\xc9", b"\x45\x31\xc9"
SAVE_RSP_IN_R10, RESTORE_RSP = b"\x49\x89\xe2", b"\x4c\x89\xd4"
ADD_R9_TO_RAX, ADD_ECX_TO_EAX = b"\x4c\x01\xc8", b"\x01\xc8"
SLOW_ZERO = b"\x48\x8b\x07\x83\xe0\x00"  # mov rax, [rdi]; and eax, 0
BYTE_TO_EAX, BYTE_TO_R8 = b"\x0f\xb6\x06", b"\x44\x0f\xb6\x06"  # from [rsi]
SYSCALL = b"\x0f\x05"
# Each of these takes 32 more bits: a number, or else a distance.
MOV_EAX, MOV_R8, MOV_R9 = b"\xb8", b"\x41\xb8", b"\x41\xb9"
MULTIPLY_EAX, MULTIPLY_R8, MULTIPLY_RCX_INTO_R9 = b"\x69\xc0", b"\x45\x69\xc0", b"\x4c\x69\xc9"
COMPARE_EAX, COMPARE_ECX = b"\x3d", b"\x81\xf9"
LOAD_BY_RAX, LOAD_BY_R8 = b"\x0f\xb6\x84\x02", b"\x42\x0f\xb6\x84\x02"  # from RDX plus that
JMP, CALL, JZ, JNZ = b"\xe9", b"\xe8", b"\x0f\x84", b"\x0f\x85"
LEA_RAX, LEA_R9, LEA_R11 = b"\x48\x8d\x05", b"\x4c\x8d\x0d", b"\x4c\x8d\x1d"

# Five bytes each, as Linux leaves them without thunks, in the order of attack-poc/common/device.h.
SITES = {
    "indirect call": CALL_RAX + 3 * NOP,
    "indirect jump": JMP_RAX + 3 * TRAP,
    "return": RET + 4 * TRAP,
}


class Overlap(Exception):
    """Two pieces of code want the same bytes."""


def number(opcode: bytes, value: int) -> bytes:
    return opcode + struct.pack("<i", value)


def loop(times: int) -> bytes:
    """It leaves the zero flag set."""
    return number(MOV_R9, times) + DEC_R9 + b"\x75\xfb" if times else b""


@dataclass
class Code:
    """Bytes by their offset. `here` is where the next ones go."""

    memory: dict[int, int] = field(default_factory=dict)
    sites: dict[int, str] = field(default_factory=dict)  # that Linux would patch
    labels: dict[int, str] = field(default_factory=dict)
    here: int = 0

    def add(self, *pieces: bytes) -> None:
        for byte in b"".join(pieces):
            if self.memory.setdefault(self.here, byte) != byte:
                raise Overlap
            self.here += 1

    def start(self, offset: int, label: str) -> None:
        self.here = offset
        self.labels.setdefault(offset, label)

    def refer(self, opcode: bytes, target: int) -> None:
        self.add(number(opcode, target - (self.here + len(opcode) + 4)))

    def site(self, kind: str) -> None:
        self.sites[self.here] = kind
        self.add(SITES[kind])

    def runs(self) -> Iterator[tuple[int, bytes]]:
        """Each stretch of bytes without a gap."""
        ordered = enumerate(sorted(self.memory))
        for _, run in itertools.groupby(ordered, key=lambda each: each[1] - each[0]):
            offsets = [offset for _, offset in run]
            yield offsets[0], bytes(map(self.memory.__getitem__, offsets))
