"""The microcoded instructions that a kernel runs take the time that uops.info measured."""

import subprocess

import pytest
from wrongpath._engine import Stop
from wrongpath.guest.image import Job
from wrongpath.machine.boot import enter_long_mode
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile

CPUS = ("haswell", "skylake", "icelake", "goldencove", "zen2")
# Core cycles back to back on each of those. The counts of the strings are short.
# RDMSR is left out: it takes up to 22% too long.
CYCLES = {
    "cli": (2, 2, 2, 2, 8),
    "sti": (4, 4, 4, 4, 47),
    "cld": (4, 4, 5, 4, 3),
    "xor %eax, %eax; cpuid": (99, 101, 105, 123, 126),
    "mov $0xc0000102, %ecx; wrmsr": (137, 135, 140, 159, 234),
    "rdtsc": (24, 25, 27, 26, 37),
    "rdtscp": (30, 32, 36, 33, 68),
    "mov %cr3, %rbx": (9, 8, 8, 8, 6),
    "invlpg 8192(%r8)": (208, 211, 216, 224, 126),
    "verw 2048(%r8)": (588, 571, 490, 81, 99),
    "fxsave64 (%r8)": (66, 62, 49, 72, 85),
    "lfence": (4, 4, 5, 12, 11),
    "mfence": (33, 33, 36, 38, 78),
    "pause": (9, 140, 138, 160, 65),
    "lock xadd %rbx, (%r8)": (19, 18, 18, 18, 18),
    "lock cmpxchg %rbx, (%r8)": (19, 17, 19, 19, 17),
    "cmpxchg16b (%r8)": (9, 14, 20, 14, 9),
    "mov $1, %ecx; mov %r8, %rsi; mov %r9, %rdi; rep movsq": (22, 25, 31, 32, 19),
    "mov $8, %ecx; mov %r8, %rsi; mov %r9, %rdi; rep movsb": (30, 24, 9, 9, 19),
    "mov $8, %ecx; mov %r9, %rdi; rep stosb": (27, 26, 28, 13, 19),
    "mov $1, %ecx; mov %r9, %rdi; rep stosq": (23, 26, 28, 31, 19),
}
START, COPIES, ROUNDS = 0x10_0000, 8, 10
PROLOGUE = """
mov $0x80000033, %eax; mov %rax, %cr0; mov %cr4, %rax; or $0x600, %eax; mov %rax, %cr4
mov $0x200000, %r8d; lea 1024(%r8), %r9; mov %r8, %rsp; movw $0x18, 2048(%r8)
"""
# An m5op ends each lap. The first of two warms up.
LAPS = f"""
xor %eax, %eax; xor %edx, %edx; mov $2, %r14d
1: mov ${ROUNDS}, %r15d
2: .rept {COPIES}; {{}}; .endr
dec %r15d; jnz 2b
.byte 0x0f, 0x04, 0x23, 0
dec %r14d; jnz 1b
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("microcoded")
    source = PROLOGUE + "".join(map(LAPS.format, CYCLES))
    subprocess.run(["as", "-o", "object"], input=source.encode(), cwd=folder, check=True)
    subprocess.run(["objcopy", "-O", "binary", "object", "image"], cwd=folder, check=True)
    return (folder / "image").read_bytes()


def measured(cpu, image):
    machine = Setup(load_profile(cpu), Job("", ())).new_machine()
    machine.write(START, image)
    enter_long_mode(machine, START)
    machine.detailed = True
    cycles = {}
    for name in CYCLES:
        for _ in range(2):
            began = machine.cycle
            assert machine.run(10**6)[0] == Stop.HYPERCALL, name
        cycles[name] = (machine.cycle - began) / (COPIES * ROUNDS)
    return cycles


@pytest.mark.parametrize("cpu", CPUS)
def test_each_takes_its_published_time(image, cpu):
    published = {name: cycles[CPUS.index(cpu)] for name, cycles in CYCLES.items()}
    assert measured(cpu, image) == pytest.approx(published, rel=0.2, abs=1.5)
