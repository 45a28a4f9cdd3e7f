"""Runs assembly on a machine with no operating system, which takes milliseconds."""

import functools
import struct
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

from wrongpath._engine import Machine, Stop
from wrongpath.guest.image import Job
from wrongpath.machine.setup import Setup
from wrongpath.parameters import Profile

MIB, PAGE = 2**20, 4096
# The low 64 MiB are mapped to themselves in small pages. All but SUPERVISOR are the user's.
GDT, TABLES, CODE, SUPERVISOR, DATA, END = 0x500, 0x20000, MIB, 4 * MIB, 8 * MIB, 64 * MIB
LAP, FINISH = 0x23, 0x21  # the numbers of two m5ops

PROLOGUE = rf"""
    .set SUPERVISOR, {SUPERVISOR}; .set DATA, {DATA}
    .macro lap; .byte 0x0f, 0x04, {LAP}, 0; .endm
    .macro write_msr number, value
        mov $\number, %ecx; mov $\value, %rax; mov %rax, %rdx; shr $32, %rdx; wrmsr
    .endm
    .macro to_user; lea 9f(%rip), %rcx; mov $2, %r11d; sysretq; 9:
    .endm
    .macro to_kernel; syscall; lfence; .endm

    mov $DATA + {PAGE}, %esp
    mov %cr4, %rax; or $0x10600, %eax; mov %rax, %cr4  # SSE and FSGSBASE
    write_msr 0xc0000080, 0x501                        # EFER, with SYSCALL
    write_msr 0xc0000081, 0x0023001000000000           # STAR
    write_msr 0xc0000082, stay_in_kernel               # LSTAR
    fninit
    jmp start
stay_in_kernel:
    jmp *%rcx
start:
"""
ENABLE_AVX = """
    mov %cr4, %rax; bts $18, %rax; mov %rax, %cr4
    mov $7, %eax; xor %ecx, %ecx; xor %edx, %edx; xsetbv
"""


@functools.cache
def assembled(text: str) -> bytes:
    source = f"{PROLOGUE}\n{text}\n.byte 0x0f, 0x04, {FINISH}, 0\n"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["as", "-o", "code.o"], input=source, text=True, cwd=folder, check=True)
        link = ["ld", "--oformat=binary", f"-Ttext={CODE:#x}", f"-e{CODE}", "code.o", "-o", "code"]
        subprocess.run(link, cwd=folder, check=True)
        return Path(folder, "code").read_bytes()


@functools.cache
def page_tables() -> bytes:
    everyone, supervisor, large = 0x7, 0x3, 0x80  # present and writable
    leaves = [
        at | (supervisor if SUPERVISOR <= at < DATA else everyone) for at in range(0, END, PAGE)
    ]
    levels = [
        [TABLES + PAGE | everyone],
        [TABLES + 2 * PAGE | everyone, 0, 0, 3 << 30 | large | supervisor],  # for the APIC
        [TABLES + (3 + n) * PAGE | everyone for n in range(len(leaves) // 512)],
        leaves,
    ]
    return b"".join(struct.pack(f"<{len(each)}Q", *each).ljust(PAGE, b"\0") for each in levels)


def loaded(text: str, profile: Profile, **setup: Any) -> Machine:
    """A machine that is about to run `text` in ring 0."""
    machine = Setup(profile, Job("", ()), **setup).new_machine()
    kernel, user = (0x00AF9B000000FFFF, 0x00CF93000000FFFF), (0xCFF3000000FFFF, 0xAFFB000000FFFF)
    machine.write(GDT, struct.pack("<7Q", 0, 0, *kernel, 0, *user))
    machine.write(TABLES, page_tables())
    machine.write(CODE, assembled(text))
    machine.start(CODE, TABLES, GDT, 55)
    machine.detailed = True
    return machine


def run_laps(machine: Machine) -> list[int]:
    """Runs to the end, and returns the cycles from each `lap` to the next."""
    times = []
    while (stop := machine.run(10**7)) == (Stop.HYPERCALL, LAP):
        times.append(machine.cycle)
    assert stop == (Stop.HYPERCALL, FINISH), f"{stop} at {machine.rip:#x}"
    return [after - before for before, after in pairwise(times)]


def laps(text: str, profile: Profile, cores: int = 1) -> list[int]:
    return run_laps(loaded(text, profile, cores=cores))
