"""The tables in which firmware describes the machine: Intel's MP table, and ACPI.

Our own kernel reads the first, and distribution kernels the second.
"""

import struct

from wrongpath._engine import COM1_IRQ, COM1_PORT, IO_APIC, LOCAL_APIC

IO_APIC_ID = 8  # in a space of its own, apart from the CPUs'
MP_TABLE = 0x9FC00
ACPI_TABLES = 0xE0000
MAKER = b"WRONGP"


def _with_checksum(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([-sum(data) % 256]) + data[at + 1 :]


def mp_table(cpus: int) -> bytes:
    """To be placed at MP_TABLE."""
    enabled, bootstrap = 1, 2
    entries = [
        struct.pack("<4B16x", 0, cpu, 0x15, enabled | (bootstrap if cpu == 0 else 0))
        for cpu in range(cpus)
    ]
    entries += [
        struct.pack("<2B6s", 1, 0, b"ISA   "),
        struct.pack("<4BI", 2, IO_APIC_ID, 0x11, enabled, IO_APIC),
        struct.pack("<2BH4B", 3, 0, 0, 0, COM1_IRQ, IO_APIC_ID, COM1_IRQ),
    ]
    body = b"".join(entries)
    header = struct.pack(
        "<4sH2B20s6xHI4x", b"PCMP", 44 + len(body), 4, 0, MAKER.ljust(20), len(entries), LOCAL_APIC
    )
    pointer = struct.pack("<4sI3B5x", b"_MP_", MP_TABLE + 16, 1, 4, 0)
    return _with_checksum(pointer, 10) + _with_checksum(header + body, 7)


def acpi_tables(cpus: int) -> bytes:
    """To be placed at ACPI_TABLES: the RSDP, then the tables that it leads to."""
    blob = bytearray(64)

    def place(signature: bytes, revision: int, body: bytes) -> int:
        header = struct.pack(
            "<4sI2B6s8sI4sI", signature, 36 + len(body), revision, 0, MAKER, MAKER, 1, b"WPTH", 1
        )
        address = ACPI_TABLES + len(blob)
        blob.extend(_with_checksum(header + body, 9) + bytes(-(36 + len(body)) % 16))
        return address

    fadt = place(b"FACP", 6, _fadt(place(b"DSDT", 2, _dsdt())))
    madt = place(b"APIC", 4, _madt(cpus))
    xsdt = place(b"XSDT", 1, struct.pack("<2Q", fadt, madt))
    first = _with_checksum(struct.pack("<8sB6sBI", b"RSD PTR ", 0, MAKER, 2, 0), 8)
    blob[:36] = _with_checksum(first + struct.pack("<IQ4x", 36, xsdt), 32)
    return bytes(blob)


def _fadt(dsdt: int) -> bytes:
    """Hardware-reduced, so that Linux looks for no PM timer, PIT or PIC."""
    no_vga, no_msi = 1 << 2, 1 << 3
    no_buttons, hardware_reduced = 3 << 4, 1 << 20
    table = bytearray(276)
    struct.pack_into("<H", table, 109, no_vga | no_msi)
    struct.pack_into("<I", table, 112, no_buttons | hardware_reduced)
    struct.pack_into("<Q", table, 140, dsdt)
    return bytes(table[36:])


def _madt(cpus: int) -> bytes:
    processors = b"".join(struct.pack("<4BI", 0, 8, cpu, cpu, 1) for cpu in range(cpus))
    io_apic = struct.pack("<4B2I", 1, 12, IO_APIC_ID, 0, IO_APIC, 0)
    return struct.pack("<2I", LOCAL_APIC, 0) + processors + io_apic


def _dsdt() -> bytes:
    """Device (\\_SB.COM1) with its port and its interrupt, in AML."""

    def package(opcode: bytes, content: bytes) -> bytes:
        assert len(content) < 63, "a longer package needs a longer length field"
        return opcode + bytes([len(content) + 1]) + content

    name, byte, dword = b"\x08", b"\x0a", b"\x0c"
    resources = (
        struct.pack("<2B2H2B", 0x47, 1, COM1_PORT, COM1_PORT, 1, 8)
        + struct.pack("<BH2BI", 0x89, 6, 3, 1, COM1_IRQ)  # consumer, edge, active high
        + b"\x79\0"
    )
    serial_port = name + b"_HID" + dword + bytes.fromhex("41d00501")  # PNP0501
    current = name + b"_CRS" + package(b"\x11", byte + bytes([len(resources)]) + resources)
    return package(b"\x5b\x82", b"\\\x2e_SB_COM1" + serial_port + current)
