"""Every parameter key of version 0.2.0 still has its effect, in --set and in a whole profile."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from bare import SUPERVISOR, laps
from mechanisms import (
    IBRS,
    KIB,
    PC,
    PRED_CMD,
    SPEC_CTRL,
    TARGET,
    Experiment,
    after_paths,
    beside_a_writer,
    chase,
    conditional,
    counted,
    cpuid,
    cycles,
    flushed,
    ibpb,
    in_user_mode,
    indirect,
    jumps,
    looped,
    mispredictions,
    nested_calls,
    on_the_sibling,
    result,
    spec_ctrl,
    times,
)
from support import RELEASED, write
from wrongpath.parameters import Profile, load_profile, parse_overrides

WHOLE = RELEASED / "0.2.0.toml"
Make = Callable[[dict[str, Any]], Profile]

NOPS = cycles(times(120, "nop"))
MULTIPLIES = times(12, "imul $3, %rbx, %rax")
ONE_MISS = "clflush (%rsi); mfence; lfence; mov (%rsi), %rax"
# The return is predicted to go to the text, and goes past it after a miss.
WRONG_PATH = (
    "clflush 4096(%rsi); mfence; lfence; call 1f; {}; 0: lfence; jmp 0b\n"
    "1: mov 4096(%rsi), %rax; add $2f, %rax; mov %rax, (%rsp); ret; 2:"
)
MISPREDICTION = cycles("call 1f; int3; 1: movq $2f, (%rsp); ret; 2:")
LONG_CODE = cycles(times(6 * KIB, "nopl 0x100(%rax, %rax)"), rounds=2)  # 48 KiB
CODE_PAGES = cycles(times(32, "jmp 1f; .space 4096 + 64 - 5; 1:"))
CODE_IN_ONE_SET = cycles(jumps(6, 32 * KIB))
DECODED_JUMPS = cycles(jumps(32))
SPARSE_MISSES = flushed("mov (%rdi), %eax", 16, 17 * 4096 + 64)
INDIRECT_JUMP = "mov $1f, %eax; jmp *%rax; 1:"
LATE_STORE = times(4, "imul $0, %rdx, %rax; mov %r8, 16(%rsi, %rax); mov 32(%rsi), %rdx")
HANDLER = """
    jmp 2f; 3: addq $2, (%rsp); iretq; 4: .word 4095; .quad 0x3000; 2: lidt 4b
    mov $3b, %eax; mov %ax, 0x3060; movl $0x8e000010, 0x3062; shr $16, %eax; mov %ax, 0x3066"""
AWHILE = f"{times(100, 'imul %rbx, %rbx')}; lfence"
APIC_TICKS = f"""
    mov $0xfee00000, %esi; movl $11, 0x3e0(%rsi); movl $-1, 0x380(%rsi)
    {AWHILE}; mov 0x390(%rsi), %eax; not %eax"""
REVISION = result("mov $0x8b, %ecx; rdmsr; mov %edx, %eax")
TWO_DIRECTIONS = [conditional(PC, True), conditional(PC, False)]
TWO_TARGETS = [indirect(), indirect(target=TARGET + 64)]
MANY_TARGETS = mispredictions(*after_paths(*(indirect(target=TARGET + 64 * n) for n in range(8))))
MANY_JUMPS = mispredictions(*(indirect(PC + 40 * n, TARGET + n) for n in range(64)))
NO_HISTORY = {"indirect.entries": 1, "indirect.ways": 1}
NO_OP_CACHE = {"decode.cache_lines": 0}

# A key, two of its values, an experiment whose number the second raises, and other settings.
EFFECTS: list[tuple[str, Any, Any, Experiment, dict[str, Any]]] = [
    ("core.fetch_width", 6, 1, NOPS, {}),
    (
        "core.fetch_queue_entries",
        256,
        1,
        cycles(f"{times(40, 'imul %rax, %rax')}; lfence; {jumps(40)}"),
        {},
    ),
    ("core.taken_branch_cycles", 1, 4, cycles(jumps(16)), {}),
    ("core.lookahead_cycles", 100, 0, LONG_CODE, {}),
    ("core.call_cycles", 1, 8, cycles(times(8, "call 1f; nop; 1: pop %rax")), {}),
    ("core.rename_width", 4, 2, NOPS, {}),
    ("core.retire_width", 4, 2, NOPS, {}),
    ("core.rob_entries", 224, 4, SPARSE_MISSES, {}),
    ("core.load_queue_entries", 72, 2, SPARSE_MISSES, {}),
    ("core.store_queue_entries", 56, 1, cycles(times(16, "mov %eax, 8(%rsi)")), {}),
    ("core.load_ports", [2, 3], [2], cycles(times(16, "mov (%rsi), %eax")), {}),
    ("core.store_ports", [4], [1], cycles(f"{MULTIPLIES}; {times(12, 'mov %ebx, 8(%rsi)')}"), {}),
    ("core.forward_cycles", 0, 3, cycles(times(8, "mov %al, 8(%rsi); movzbl 8(%rsi), %eax")), {}),
    ("core.store_bypass", "perfect", "never", cycles(LATE_STORE), {}),
    ("core.fill_buffers", 10, 1, SPARSE_MISSES, {}),
    ("core.mispredict_cycles", 16, 30, MISPREDICTION, {}),
    (
        "core.unpredicted_falls_through",
        True,
        False,
        cycles(INDIRECT_JUMP, f"write_msr {SPEC_CTRL}, {IBRS}"),
        {},
    ),
    ("core.prefetch_lines", 8, 0, flushed("imul $0, (%rdi), %rax; add %rax, %rdi", 64, 64), {}),
    (
        "core.string_line_cycles",
        2,
        8,
        cycles("lea 4096(%rsi), %rdi; mov $2048, %ecx; rep stosb"),
        {},
    ),
    ("core.interrupt_cycles", 300, 600, cycles("ud2", HANDLER), {}),
    ("decode.cache_lines", 512, 8, cycles(jumps(64, 64)), {"decode.branch_cycles": 4}),
    ("decode.width", 4, 1, NOPS, NO_OP_CACHE),
    (
        "decode.start_cycles",
        0,
        40,
        MISPREDICTION,
        NO_OP_CACHE,
    ),
    ("decode.branch_cycles", 2, 6, DECODED_JUMPS, NO_OP_CACHE),
    ("l1i.size", 64 * KIB, 16 * KIB, LONG_CODE, {"core.lookahead_cycles": 0}),
    ("l1i.ways", 8, 2, CODE_IN_ONE_SET, {}),
    ("l1i.latency", 10, 1, LONG_CODE, {"core.lookahead_cycles": 0}),  # what an L2 hit adds to it
    ("l1d.size", 32 * KIB, 8 * KIB, chase(256), {}),
    ("l1d.ways", 8, 2, chase(4, 32 * KIB), {}),
    ("l1d.latency", 4, 6, chase(16), {}),
    ("l2.size", 256 * KIB, 32 * KIB, chase(2048), {}),
    ("l2.ways", 16, 2, chase(16, 256 * KIB), {}),
    ("l2.latency", 12, 20, chase(1024), {}),
    ("l3.size", 6144 * KIB, 96 * KIB, chase(8192), {}),
    ("l3.ways", 16, 2, chase(16, 1024 * KIB), {"l3.size": 1024 * KIB}),
    ("l3.latency", 44, 80, chase(2048), {"l2.size": 32 * KIB}),
    ("l3.inclusive", False, True, chase(2048), {"l3.size": 48 * KIB}),
    ("dram.latency", 220, 400, cycles(ONE_MISS), {}),
    ("dram.line_cycles", 8, 200, SPARSE_MISSES, {}),
    (
        "dram.snoop_latency",
        70,
        200,
        beside_a_writer("mov 0x9000, %eax; lfence"),
        {"sim.quantum_cycles": 8},
    ),
    ("itlb.entries", 128, 8, CODE_PAGES, {}),
    ("itlb.ways", 8, 1, cycles(jumps(4, 512 * KIB)), {}),
    ("dtlb.entries", 64, 8, chase(32, 4096 + 64), {}),
    ("dtlb.ways", 4, 1, chase(4, 256 * KIB), {}),
    ("stlb.entries", 1536, 12, chase(128, 4096 + 64), {}),
    ("stlb.ways", 8, 1, chase(8, 512 * KIB), {"stlb.entries": 128}),
    ("stlb.latency", 9, 20, chase(128, 4096 + 64), {}),
    (
        "history.footprint",
        ["B3"] * 16,
        ["B20"] * 16,
        mispredictions(*after_paths(*TWO_DIRECTIONS)),
        {},
    ),
    (
        "direction.history_bits",
        [22, 186],
        [22],
        mispredictions(*after_paths(*TWO_DIRECTIONS, distance=40)),
        {},
    ),
    (
        "direction.sets",
        512,
        1,
        mispredictions(*after_paths(*(conditional(PC, n % 2 == 0) for n in range(64)))),
        {},
    ),
    (
        "direction.address_bits",
        20,
        4,
        mispredictions(
            *(s for n in range(2) for s in after_paths(conditional(PC + 256 * n, n == 0)))
        ),
        {"direction.base_entries": 1},
    ),
    (
        "direction.base_entries",
        8192,
        1,
        mispredictions(*(conditional(PC + 6 * n, n % 2 == 0) for n in range(16))),
        {"direction.history_bits": []},
    ),
    ("btb.entries", 4096, 16, MANY_JUMPS, NO_HISTORY),
    ("btb.ways", 8, 1, MANY_JUMPS, NO_HISTORY | {"btb.entries": 64}),
    (
        "btb.address_bits",
        31,
        20,
        mispredictions(indirect(), indirect(PC + 2**24, TARGET + 2**24 + 64)),
        NO_HISTORY,
    ),
    ("btb.tag_bits", 14, 1, MANY_JUMPS, NO_HISTORY | {"btb.entries": 64, "btb.ways": 64}),
    (
        "btb.target_bits",  # an alias far away gets a target near itself, if only low bits are kept
        32,
        64,
        mispredictions(indirect(), indirect(PC + 2**40, TARGET + 2**40)),
        NO_HISTORY,
    ),
    ("btb.miss_cycles", 8, 20, cycles(jumps(64)), {"btb.entries": 8}),
    ("btb.level_entries", [128], [8], cycles(jumps(32, 32)), {"btb.level_cycles": [4]}),
    ("btb.level_cycles", [2], [6], cycles(jumps(32, 32)), {"btb.level_entries": [8]}),
    ("indirect.entries", 1024, 2, MANY_TARGETS, {}),
    ("indirect.ways", 8, 1, MANY_TARGETS, {"indirect.entries": 8}),
    (
        "indirect.address_bits",
        20,
        4,
        mispredictions(
            *(
                s
                for n in range(2)
                for s in after_paths(indirect(PC + 4 + 2**19 * n, TARGET + 64 * n))
            )
        ),
        {"btb.address_bits": 8},
    ),
    ("indirect.tag_bits", 11, 1, MANY_TARGETS, {"indirect.entries": 8, "indirect.ways": 8}),
    ("indirect.history_bits", 58, 8, mispredictions(*after_paths(*TWO_TARGETS, distance=20)), {}),
    ("rsb.entries", 16, 4, mispredictions(*nested_calls(12, 12)), {"rsb.underflow": "stall"}),
    ("rsb.underflow", "wrap", "stall", mispredictions(*nested_calls(24, 1)), {}),
    (
        "rsb.repair",
        "full",
        "pointer",
        counted(
            "branchPred.mispredicted_0::Return",
            f"call 3f; jmp 4f; 3: {WRONG_PATH.format('ret')}; ret; 4: call 5f; 5: pop %rax",
        ),
        {},
    ),
    (
        "rsb.btb_overrides",
        False,
        True,
        mispredictions(indirect(TARGET + 8, PC + 4096), *nested_calls(1, 1)),
        {},
    ),
    (
        "isolation.faulting_loads",
        True,
        False,
        counted(
            "wrongPath.fills",
            f"mov {SUPERVISOR}, %eax; clflush 8192(%rsi); to_user\n"
            + WRONG_PATH.format(f"mov {SUPERVISOR}, %eax; mov 8192(%rsi, %rax), %eax")
            + "; to_kernel",
        ),
        {},
    ),
    (
        "isolation.privilege_tags",
        False,
        True,
        mispredictions(in_user_mode(True), indirect(), in_user_mode(False), indirect()),
        NO_HISTORY,
    ),
    (
        "isolation.thread_tags",
        False,
        True,
        mispredictions(on_the_sibling(indirect()), indirect()),
        NO_HISTORY,
    ),
    ("spec_ctrl.ibrs", "enhanced", "legacy", mispredictions(spec_ctrl(IBRS), indirect()), {}),
    (
        "spec_ctrl.ibrs_erases",
        False,
        True,
        mispredictions(spec_ctrl(IBRS), spec_ctrl(0), indirect()),
        {},
    ),
    (
        "spec_ctrl.ibrs_stops_returns",
        False,
        True,
        mispredictions(spec_ctrl(IBRS), *nested_calls(1, 1)),
        {},
    ),
    (
        "spec_ctrl.ibrs_stops_sibling",
        False,
        True,
        mispredictions(spec_ctrl(IBRS, thread=1), indirect()),
        {},
    ),
    (
        "spec_ctrl.ibrs_stall_cycles",
        0,
        20,
        cycles(INDIRECT_JUMP, f"write_msr {SPEC_CTRL}, {IBRS}"),
        {},
    ),
    ("spec_ctrl.write_cycles", 100, 200, cycles(f"write_msr {SPEC_CTRL}, 0"), {}),
    ("spec_ctrl.ibpb_cycles", 100, 200, cycles(f"write_msr {PRED_CMD}, 1"), {}),
    (
        "spec_ctrl.ibpb_flushes_rsb",
        False,
        True,
        mispredictions(("call", PC, TARGET), ibpb, ("return", TARGET, PC + 1)),
        {},
    ),
    (
        "spec_ctrl.ibpb_flushes_direct",
        False,
        True,
        cycles(f"write_msr {PRED_CMD}, 1; {jumps(32)}"),
        {"spec_ctrl.ibpb_cycles": 0},
    ),
    (
        "noise.refetch_per_mille",
        1000,
        0,
        cycles(f"clflush (%rsi); mfence; {AWHILE}; mov (%rsi), %eax; lfence"),
        {},
    ),
    ("noise.timer_per_mille", 0, 500, cycles("rdtsc"), {}),
    ("sim.speculation", "off", "on", counted("wrongPath.walks", WRONG_PATH.format("nop")), {}),
    ("sim.instruction_clock", True, False, cycles(ONE_MISS), {}),
    ("sim.quantum_cycles", 10_000, 8, beside_a_writer("mov 0x9000, %eax; lfence"), {}),
    ("clock.tsc_hz", "1GHz", "2GHz", result(f"{AWHILE}; rdtsc"), {}),
    ("clock.core_hz", "4GHz", "2GHz", result(f"{AWHILE}; rdtsc"), {}),
    ("clock.crystal_hz", "24MHz", "100MHz", result(APIC_TICKS), {}),
    ("system.memory", "16MiB", "64MiB", result("movl $1, 1 << 25; cmpl $1, 1 << 25; sete %al"), {}),
    ("identity.vendor", "GenuineIntel", "AuthenticAMD", cpuid(0, "ebx", "movzbl %ah, %eax"), {}),
    ("identity.brand", "A", "Z", cpuid(0x80000002, "eax"), {}),
    ("identity.family", 6, 15, cpuid(1, "eax", "and $0xf00, %eax"), {}),
    ("identity.model", 1, 2, cpuid(1, "eax", "and $0xf0, %eax"), {}),
    ("identity.stepping", 1, 2, cpuid(1, "eax", "and $0xf, %eax"), {}),
    ("identity.features", ["fsgsbase"], ["fsgsbase", "smap"], cpuid(7, "ebx"), {}),
    ("identity.arch_capabilities", 4, 8, result("mov $0x10a, %ecx; rdmsr"), {}),
    ("identity.microcode", 1, 2, REVISION, {}),
    ("identity.microcode_updated", False, True, cpuid(7, "edx"), {}),
    ("identity.original_microcode", 1, 2, REVISION, {"identity.microcode_updated": False}),
]
# These reach no experiment on a bare machine.
TESTED_ELSEWHERE = {
    "history.bits",  # below
    "topology.cores",  # in test_one_way_ibpb.py
    "topology.threads",
    "sim.shortcuts",  # which change no result: see test_speculation.py
    "sim.decode_cache",
    "sim.idle_limit_seconds",  # by the test of a deadlocked guest
}

RETURN_TO_KERNEL = "mov %rsp, %rax; push $0x18; push %rax; pushf; push $0x10; push $1f; iretq; 1:"
# For each class in `units`: instructions that 0.2.0 had in it.
MEMBERS = {
    "none": ["mov (%rsi), %rax", "push %rax; pop %rax", "movaps (%rsi), %xmm0"],
    "move": ["mov %rbx, %rax", "movaps %xmm1, %xmm0"],
    "alu": ["add %rbx, %rax", "xor 8(%rsi), %eax", "mov $1, %eax", "movzbl %bl, %eax"],
    "shift": ["shl $3, %rax", "cmovz %rbx, %rax", "setz %al"],
    "shift_by_cl": ["shl %cl, %rax"],
    "lea": ["lea 8(%rbx), %rax", "bswap %eax"],
    "complex_lea": ["lea 8(%rbx, %rcx), %rax"],
    "branch": ["jo 1f; 1:"],
    "multiply": ["imul %rbx, %rax", "mul %rbx"],
    "bit_count": ["popcnt %rbx, %rax", "bsr %rbx, %rax", "crc32 %rbx, %rax"],
    "vector_alu": ["paddd %xmm1, %xmm0"],
    "vector_shuffle": ["pshufd $1, %xmm1, %xmm0"],
    "vector_multiply": ["pmulld %xmm1, %xmm0"],
    "vector_to_integer": ["pmovmskb %xmm1, %eax"],
    "vector_string": ["pcmpistri $0, %xmm1, %xmm0"],
    "float": ["addsd %xmm1, %xmm0", "cvtsi2sd %rbx, %xmm0"],
    "x87": ["fadd %st(1), %st"],
    "microcode": ["cmpxchg %rbx, %rcx", "rcl $3, %rax"],
    "divide": ["xor %edx, %edx; mov $9, %eax; div %esi"],
    "divide64": ["xor %edx, %edx; mov $9, %eax; div %rsi"],
    "float_divide": ["sqrtpd %xmm1, %xmm0", "divsd %xmm1, %xmm0"],
    "x87_function": ["fsin"],
    "prefetch": ["prefetcht0 (%rsi)"],
    "flush": ["clflush 64(%rsi)"],
    "atomic": ["lock add %eax, 8(%rsi)", "xchg %eax, 8(%rsi)"],
    "string": ["lea 64(%rsi), %rdi; mov $64, %ecx; rep stosb"],
    "save_state": ["fxsave 512(%rsi)"],
    "pause": ["pause"],
    "rdtsc": ["rdtsc"],
    "control_flag": ["cld", "cli", "clac"],
    "rdtscp": ["rdtscp"],
    "lfence": ["lfence"],
    "mfence": ["mfence"],
    "segment_base": ["swapgs", "wrfsbase %rsi"],
    "syscall": ["syscall"],
    "sysret": ["to_user; syscall"],
    "iret": [RETURN_TO_KERNEL],
    "page_tables": ["invlpg 4096(%rsi)", "mov %cr3, %rax; mov %rax, %cr3"],
    "msr": ["mov $0xc0000100, %ecx; rdmsr"],
    "verw": ["verw 8(%rsi)"],
    "io": ["out %al, $0x80"],
    "system": ["xor %eax, %eax; cpuid"],
}
# In 0.2.0 these fields of the other classes had no effect.
WITH_PORTS = list(MEMBERS)[: list(MEMBERS).index("divide")]
WITH_OCCUPANCY = ["divide", "divide64", "float_divide", "x87_function", "flush", "save_state"]
WITH_OCCUPANCY += ["pause", "rdtsc", "rdtscp", "control_flag"]
WITH_LATENCY = [unit for unit in MEMBERS if unit != "prefetch"]


def with_set(cpu: str) -> Make:
    def make(values: dict[str, Any]) -> Profile:
        typed = (f"{key}={json.dumps(value).strip(chr(34))}" for key, value in values.items())
        return shipped.changed(parse_overrides(typed))

    shipped = load_profile(cpu)
    return make


def in_a_whole_profile(folder: Path) -> Make:
    def make(values: dict[str, Any]) -> Profile:
        lines = [line for line in WHOLE.read_text().splitlines() if line.split()[0] not in values]
        lines += [f"{key} = {json.dumps(value)}" for key, value in values.items()]
        return load_profile(str(write(folder / "whole.toml", "\n".join(lines))))

    return make


@pytest.fixture
def make(request, tmp_path) -> Make:
    return in_a_whole_profile(tmp_path) if request.param == "whole" else with_set(request.param)


def test_no_key_is_left_out():
    keys = {line.split()[0] for line in WHOLE.read_text().splitlines()[3:]}
    fields = ("latency", "ports", "uops", "occupancy")
    units = {f"units.{unit}.{field}" for unit in MEMBERS for field in fields}
    assert keys == {key for key, *_ in EFFECTS} | TESTED_ELSEWHERE | units


@pytest.mark.parametrize("make", ["skylake", "whole"], indirect=True)
def test_each_key_moves_an_experiment_its_way(make):
    numbers = {
        key: [experiment(make(others | {key: value})) for value in (low, high)]
        for key, low, high, experiment, others in EFFECTS
    }
    assert {key: pair for key, pair in numbers.items() if not pair[1] > 1.1 * pair[0]} == {}


@pytest.mark.parametrize("make", ["skylake", "whole"], indirect=True)
def test_a_longer_history_register_lets_a_predictor_see_further(make):
    far = mispredictions(*after_paths(*TWO_TARGETS, distance=98))
    assert far(make({"indirect.history_bits": 186})) == 2
    assert far(make({"indirect.history_bits": 200, "history.bits": 200})) == 0


def costs(cpu: Profile, unit: str, pattern: str) -> list[float]:
    """The cycles for each member, in a loop that repeats `pattern` with the member for its {}."""
    loops = [
        looped(times(8, pattern.format(text)), "fninit; fld1; fld1", 4) for text in MEMBERS[unit]
    ]
    return [lap / 32 for lap in laps("\n".join(loops), cpu)[2::4]]


def gains(make: Make, unit: str, field: str, values: list[Any], pattern: str, **others: Any):
    """For each member, the cycles that the second value adds. The class is otherwise quick."""
    others |= {f"units.{unit}.latency": 0, f"units.{unit}.uops": 1}
    before, after = (
        costs(make(others | {f"units.{unit}.{field}": value}), unit, pattern) for value in values
    )
    return {text: b - a for text, a, b in zip(MEMBERS[unit], before, after, strict=True)}


@pytest.mark.parametrize("make", ["skylake", "zen3", "whole"], indirect=True)
class TestAFieldOfAClassReachesItsMembersWhateverTheTableOfMicroOpsSays:
    def test_latency(self, make):
        for unit in WITH_LATENCY:
            found = gains(make, unit, "latency", [300, 400], "{}; mfence; lfence")
            assert min(found.values()) > 95, found

    def test_occupancy(self, make):
        for unit in WITH_OCCUPANCY:
            found = gains(make, unit, "occupancy", [300, 400], "{}; mfence")
            assert min(found.values()) > 95, found

    def test_uops(self, make):
        width = make({}).number("core.rename_width")
        for unit in MEMBERS:
            found = gains(make, unit, "uops", [800, 1000], "{}")
            assert min(found.values()) > 0.95 * 200 / width, found

    def test_ports(self, make):
        """A member that moves to the port of a busy rival takes a cycle from it."""
        for unit in WITH_PORTS:
            rival = "multiply" if unit == "vector_shuffle" else "vector_shuffle"
            pattern = f"{{}}; {times(30, MEMBERS[rival][0])}"
            others = {f"units.{rival}.ports": [10], f"units.{rival}.latency": 0}
            found = gains(make, unit, "ports", [[11], [10]], pattern, **others)
            assert min(found.values()) > 0.8, found
