"""Wrong paths change time and caches, and nothing else.

They execute whatever hardware would, and get no value that hardware would not deliver. Those tests
have no secret and no victim: each case asks whether a line of its own was touched.
"""

import pytest
from bare import DATA, PAGE, SUPERVISOR, TABLES, laps, loaded, run_laps
from support import shell_job, simulate, skylake
from wrongpath.parameters import Profile, load_profile

# Processes, pipes, page faults, signals and timer interrupts, with the time in the output.
SCRIPT = "seq 400 | sort -r | gzip | md5sum; crossings; date +%s; cat /proc/uptime"

# Each line has a page to itself. SLOW holds zero, and SLOWER points to it.
WATCHED, SLOW, SLOWER, SCRATCH = (DATA + (3 * n + 4) * PAGE + 11 * 64 * n + 320 for n in range(4))
HIDDEN = SUPERVISOR + 4 * PAGE
ROUNDS = 3  # the first ones bring the code into the caches

# Each leaves zero in RAX, late.
ONE_MISS = f"mov {SLOW}, %rax"
TWO_MISSES = f"mov {SLOWER}, %rax; mov (%rax), %rax"
TOUCH = f"movzbl {WATCHED}(%rax), %eax"
AWAIT_FILLS = ".rept 300; imul %rbx, %rbx; .endr; lfence"


def final_state(folder, speculation, detailed=True):
    profile = skylake(sim__instruction_clock=True, sim__speculation=speculation)
    run = simulate(folder, shell_job(SCRIPT, "crossings"), profile, mode=5, detailed=detailed)
    assert run.outcome.exit_status == 0, run.output
    squashed = run.simulation.meter.read().total("commitSquashedInsts")
    return run.simulation.machine.save(timing=False), squashed


def test_architectural_state_is_the_same_with_speculation_off_on_and_random(tmp_path):
    reference, squashed = final_state(tmp_path, "off")
    assert squashed == 0
    for speculation in ("on", "random"):
        state, squashed = final_state(tmp_path, speculation)
        assert squashed > 100_000
        assert [name for name in reference if state[name] != reference[name]] == []

    fast, _ = final_state(tmp_path, "on", detailed=False)
    assert [name for name in reference if fast[name] != reference[name]] == []


@pytest.mark.parametrize(
    "setup",
    [{"detailed": False}, {"mode": 5, "pti": True}, {"cores": 2, "threads": 2}],
    ids=["fast", "detailed", "four CPUs"],
)
def test_the_engines_shortcuts_change_no_cycle(tmp_path, setup):
    """The reference chains no blocks, keeps no host pointers, and keeps forgetting decoded code."""
    plain = skylake(sim__shortcuts=False, sim__decode_cache="2MiB")
    job = shell_job(SCRIPT, "crossings")
    quick, reference = (simulate(tmp_path, job, profile, **setup) for profile in (None, plain))
    assert quick.output == reference.output
    assert quick.outcome.region.cycles == reference.outcome.region.cycles
    assert quick.outcome.region.counters == reference.outcome.region.counters


@pytest.fixture(params=["skylake", "zen3"])
def cpu(request) -> Profile:
    return load_profile(request.param)


def behind_a_return(wrong: str, delay: str = TWO_MISSES) -> str:
    """The return is predicted to go to `wrong`, and goes past it once `delay` has ended."""
    return f"""
        .balign 64; call 1f; {wrong}; 0: lfence; jmp 0b
        .balign 64; 1: {delay}; lea 2f(%rax), %rdx; xor %eax, %eax; mov %rdx, (%rsp); ret
        2: lfence"""


def timed_loads(cases: list[str], line: int = WATCHED, rounds: int = ROUNDS) -> str:
    """Each round runs its case with the lines evicted, and then times two loads of `line`."""
    evict = "".join(f"clflush {each}; " for each in (WATCHED, SLOW, SLOWER, HIDDEN))
    return f"movq ${SLOW}, {SLOWER}\n" + "".join(
        f"""mov ${rounds}, %r15d
        8: movq $0, {SCRATCH}; {evict} mfence; lfence; xor %eax, %eax
        {case}
        {AWAIT_FILLS}
        .balign 64; lap; movzbl {line}, %eax; lap; movzbl {line}, %eax; lap
        dec %r15d; jnz 8b
        """
        for case in cases
    )


def extra_cycles(times: list[int], rounds: int = ROUNDS) -> list[int]:
    """For each case, how much longer the first load of its last round took than the second."""
    return [times[n] - times[n + 1] for n in range(3 * rounds - 3, len(times), 3 * rounds)]


def touched(cpu: Profile, *cases: str, line: int = WATCHED, rounds: int = ROUNDS) -> list[bool]:
    times = laps(timed_loads(list(cases), line, rounds), cpu)
    return [extra < cpu.number("dram.latency") / 2 for extra in extra_cycles(times, rounds)]


# Each must get a page's size into RAX, or else another line is touched.
COMPUTATIONS = {
    "MMX": "mov $2048, %eax; movq %rax, %mm0; paddd %mm0, %mm0; movq %mm0, %rax",
    "x87": f"movl $64, {SCRATCH}; fildl {SCRATCH}; fmul %st; fistpl {SCRATCH}; mov {SCRATCH}, %eax",
    "LODS": "mov $size, %esi; lodsl",
    "STOS": f"mov ${SCRATCH}, %edi; mov $4096, %eax; stosl; mov {SCRATCH}, %eax",
    "REP MOVS": f"""mov $size, %esi; mov ${SCRATCH}, %edi; mov $4, %ecx; rep movsb
        mov {SCRATCH}, %eax""",
    "REP STOS": f"mov ${SCRATCH}, %edi; mov $8, %ecx; rep stosb; lea 4088 - {SCRATCH}(%rdi), %eax",
    "RDTSC": "rdtsc; neg %eax; sbb %eax, %eax; and $4096, %eax",
}


@pytest.mark.parametrize("computation", COMPUTATIONS.values(), ids=COMPUTATIONS)
def test_a_wrong_path_goes_on_with_the_result_of(cpu, computation):
    load = f"movzbl {WATCHED - PAGE}(%rax), %eax"
    constant = "jmp 1f; size: .long 4096; 1:"
    assert touched(
        cpu,
        constant + behind_a_return(f"{computation}; {load}"),
        behind_a_return(f"{computation}; lfence; {load}"),
        behind_a_return(load),
    ) == [True, False, False]


def test_stac_on_a_wrong_path_opens_the_users_pages_until_the_squash(cpu):
    def under_smap(*wrong_paths: str) -> str:
        miss = f"clflush {HIDDEN}; mfence; lfence; mov {HIDDEN}, %rax"
        return f"""
            mov $SUPERVISOR + {PAGE}, %esp; mov %cr4, %rax; bts $21, %rax; mov %rax, %cr4; clac
            {"".join(behind_a_return(wrong, miss) for wrong in wrong_paths)}
            stac"""

    cases = under_smap(f"stac; {TOUCH}"), under_smap(TOUCH), under_smap("stac", TOUCH)
    assert touched(cpu, *cases) == [True, False, False]


def test_swapgs_on_a_wrong_path_changes_the_base_until_the_squash(cpu):
    def with_bases(*wrong_paths: str) -> str:
        bases = f"write_msr 0xc0000101, {SCRATCH}; write_msr 0xc0000102, {WATCHED}"
        evict = f"; clflush {SLOW}; mfence; lfence"
        return bases + "".join(evict + behind_a_return(wrong, ONE_MISS) for wrong in wrong_paths)

    load = "movzbl %gs:0, %eax"
    cases = with_bases(f"swapgs; {load}"), with_bases(load), with_bases("swapgs", load)
    assert touched(cpu, *cases) == [True, False, False]


def test_a_store_on_a_wrong_path_walks_the_page_tables_and_changes_nothing(cpu):
    untranslated = f"movzbl {WATCHED}, %ecx; lfence; invlpg {WATCHED}"
    cases = [untranslated + behind_a_return(wrong) for wrong in (f"movb $1, {WATCHED}", "nop")]
    machine = loaded(timed_loads(cases), cpu)
    after_the_store, without_it = extra_cycles(run_laps(machine))
    assert after_the_store == 0
    assert without_it > cpu["stlb.latency"]
    accessed, dirty = 0x20, 0x40
    (flags,) = machine.read(TABLES + 3 * PAGE + WATCHED // PAGE * 8, 1)
    assert (flags & (accessed | dirty), machine.read(WATCHED, 1)) == (accessed, b"\0")


@pytest.mark.parametrize("cycles_before", [0, 3_000_000])
def test_the_first_load_that_passes_a_store_follows_the_stale_pointer(cpu, cycles_before):
    def bypass(spec_ctrl: int) -> str:
        return f"""
            write_msr 0x48, {spec_ctrl}
            mov ${cycles_before // 300 + 1}, %ecx; 1: .rept 100; imul %rbx, %rbx; .endr
            dec %ecx; jnz 1b
            mov ${SCRATCH}, %esi; movq ${WATCHED}, (%rsi); mfence
            .balign 64; lfence
            {TWO_MISSES}; mov %rsi, (%rsi, %rax); mov (%rsi), %rax; movzbl (%rax), %eax"""

    ssbd = 4
    assert touched(cpu, bypass(0), bypass(ssbd), rounds=1) == [True, False]


@pytest.mark.parametrize(
    ("stored", "spill"),
    [
        (1, "mov %al, {0}"),
        (4, "mov %eax, {0}"),
        (8, "mov %rax, {0}"),
        (16, "movq %rax, %xmm0; movups %xmm0, {0}"),
    ],
)
def test_a_late_value_gets_through_no_spill_at_any_offset(cpu, stored, spill):
    """The late value takes one miss more than the return. Both values are zero."""
    early, late = "nop", f"{ONE_MISS}; mov {SLOWER}(%rax), %rax; and $0, %eax"
    reloads = {1: "movzbl {0}, %eax", 2: "movzwl {0}, %eax", 8: "mov {0}, %rax"}
    places = [(size, offset) for size in reloads for offset in range(-size, stored + 1)]

    def reached(value: str) -> list[tuple[int, int]]:
        slot = SCRATCH + 20
        paths = [
            f"{value}; {spill.format(slot)}; {reloads[size].format(slot + offset)}; {TOUCH}"
            for size, offset in places
        ]
        answers = touched(cpu, *(behind_a_return(path, ONE_MISS) for path in paths))
        return [place for place, answer in zip(places, answers, strict=True) if answer]

    beside = {(size, offset) for size, offset in places if offset in (-size, stored)}
    within = {(size, offset) for size, offset in places if 0 <= offset <= stored - size}
    assert set(reached(late)) == beside
    assert set(reached(early)) == beside | within


def test_a_line_that_has_not_arrived_gives_no_value(cpu):
    short_delay = ".rept 20; imul %rax, %rax; .endr"
    follow = behind_a_return(f"{ONE_MISS}; {TOUCH}", short_delay)
    asked = f"prefetcht0 {SLOW}"
    assert touched(cpu, f"{asked}; {AWAIT_FILLS}; {follow}", f"{asked}; {follow}") == [True, False]


def test_meltdown_reads_a_line_only_once_it_has_arrived():
    cpu = load_profile("skylake").changed({"dram.latency": 600})
    read = behind_a_return(f"movzbl {HIDDEN}, %eax; {TOUCH}", ".rept 30; imul %rax, %rax; .endr")
    arrived, on_its_way = (
        f"prefetcht0 {HIDDEN}; {wait}; to_user; {read}; to_kernel" for wait in (AWAIT_FILLS, "")
    )
    assert touched(cpu, arrived, on_its_way) == [True, False]


def test_a_wrong_path_fetches_a_line_that_an_older_load_will_only_ask_for_later(cpu):
    """In program order the return's last load is the first to ask for SLOW."""
    delay = f"mov {HIDDEN}, %rax; mov {SLOWER}(%rax), %rax; mov (%rax), %rax"
    use = f".rept 12; imul %rax, %rax; .endr; {TOUCH}"
    at_once, as_late = (behind_a_return(f"{load}; {use}", delay) for load in (ONE_MISS, delay))
    assert touched(cpu, at_once, as_late) == [True, False]


@pytest.mark.parametrize("run", [str, behind_a_return], ids=["committed", "on a wrong path"])
def test_a_users_prefetch_of_a_supervisor_page_fills_nothing(cpu, run):
    def by_the_user(line: int) -> str:
        return f"to_user; {run(f'prefetcht0 {line}')}; to_kernel"

    by_the_kernel = run(f"prefetcht0 {HIDDEN}")
    assert touched(cpu, by_the_kernel, by_the_user(HIDDEN), line=HIDDEN) == [True, False]
    assert touched(cpu, by_the_user(WATCHED)) == [True]


def test_each_squash_cycle_lets_one_more_addition_come_before_the_load(cpu):
    """The return and the additions wait for the same miss."""
    cases = [
        behind_a_return(f".rept {count}; add %rcx, %rcx; .endr; mov {WATCHED}(%rcx), %cl", delay)
        for delay in [f"{ONE_MISS}; mov %rax, %rcx"]
        for count in range(48)
    ]
    prompt, slow = (touched(cpu.changed({"core.squash_cycles": n}), *cases) for n in (4, 24))
    assert prompt == sorted(prompt, reverse=True)
    assert slow == [True] * 20 + prompt[:-20]
    assert (prompt[0], slow[-1]) == (True, False)
