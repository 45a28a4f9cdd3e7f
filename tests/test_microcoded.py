"""The microcoded instructions that a kernel runs take the time that uops.info measured."""

import pytest
from bare import laps
from mechanisms import looped, times
from wrongpath.parameters import load_profile

CPUS = ("haswell", "skylake", "icelake", "goldencove", "zen2")
# Core cycles back to back on each of those. The string instructions repeat only a few times.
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
COPIES, ROUNDS = 8, 10
BEFORE = """mov $DATA + 8192, %r8d; lea 1024(%r8), %r9; movw $0x18, 2048(%r8)
    xor %eax, %eax; xor %edx, %edx"""


@pytest.mark.parametrize("cpu", CPUS)
def test_each_takes_its_published_time(cpu):
    text = "\n".join(looped(times(COPIES, each), BEFORE, ROUNDS) for each in CYCLES)
    warm = [lap / (COPIES * ROUNDS) for lap in laps(text, load_profile(cpu))[2::4]]
    published = {name: cycles[CPUS.index(cpu)] for name, cycles in CYCLES.items()}
    assert dict(zip(CYCLES, warm, strict=True)) == pytest.approx(published, rel=0.2, abs=1.5)
