"""The guest's virtual memory, as the CPU that ran last sees it."""

from wrongpath._engine import ABOVE_DEVICES, DEVICES, Machine
from wrongpath._engine import PAGE as PAGE

LONGEST_TRANSFER = 2**30


class BadAddress(Exception):
    """The range is not all mapped to RAM."""


def physical_ranges(size: int) -> list[range]:
    """Where so many bytes of RAM lie."""
    both = range(min(size, DEVICES)), range(ABOVE_DEVICES, ABOVE_DEVICES + size - DEVICES)
    return [each for each in both if each]


def pieces(machine: Machine, address: int, length: int) -> list[tuple[int, int]]:
    """The physical address and the size of the range's part in each page."""
    if length > LONGEST_TRANSFER or address + length > 2**64:
        raise BadAddress
    found = []
    end = address + length
    while address < end:
        size = min(end - address, PAGE - address % PAGE)
        physical = machine.translate(address)
        if physical is None:
            raise BadAddress
        found.append((physical, size))
        address += size
    return found


def read(machine: Machine, address: int, length: int) -> bytes:
    return b"".join(machine.read(*piece) for piece in pieces(machine, address, length))


def write(machine: Machine, address: int, data: bytes) -> None:
    done = 0
    for physical, size in pieces(machine, address, len(data)):
        machine.write(physical, data[done : done + size])
        done += size


def read_some(machine: Machine, address: int, length: int) -> bytes:
    """Up to a page: as much of the range as is mapped, from its start."""
    data = b""
    try:
        data = read(machine, address, min(length, PAGE - address % PAGE))
        return data + read(machine, address + len(data), length - len(data))
    except BadAddress:
        return data
