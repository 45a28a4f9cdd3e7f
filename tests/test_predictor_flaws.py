"""What real predictors do that has broken IBRS and IBPB, each on a machine without Linux."""

import pytest
from bare import DATA, PAGE, loaded, run_laps
from mechanisms import PC, TARGET
from support import profile_of
from wrongpath._engine import BRANCH_KINDS, PredictorBench
from wrongpath.errors import RequestError
from wrongpath.parameters import load_profile

WATCHED = DATA + 8 * PAGE
READ = f"mov {WATCHED}, %eax"
# Fetch and the window are idle after this, and the watched line is in the cache.
SETTLE = f"{READ}; mov $200, %ecx; 8: dec %ecx; jnz 8b"
JUMP = ".byte 0xe9; .long gadget - . - 4"


def bits(*numbers):
    return sum(1 << number for number in numbers)


@pytest.mark.parametrize(
    ("cpu", "same", "different"),
    [
        ("skylake", [bits(14, 22), bits(21, 29), bits(30)], [bits(14), bits(14, 23), bits(29)]),
        ("haswell", [bits(13, 22), bits(21, 30), bits(31)], [bits(14, 22), bits(30)]),
        ("icelake", [bits(14, 24), bits(23, 33), bits(34)], [bits(14, 22), bits(32)]),
        ("goldencove", [bits(24), bits(31)], [bits(15), bits(23)]),
        (
            "zen2",
            [bits(17, 29), bits(22, 34), bits(23, 47), bits(35, 47), bits(32, 44)],
            [bits(47), bits(32), bits(17, 30)],
        ),
        ("zen4", [bits(32, 44), bits(*range(35, 46), 47)], [bits(35, 47), bits(32)]),
    ],
)
def test_addresses_alias_in_the_btb_as_published(cpu, same, different):
    def aliases(flip):
        bench = PredictorBench(load_profile(cpu).for_engine())
        jump = BRANCH_KINDS.index("indirect_jump")
        bench.execute(0, jump, PC, TARGET, 0)
        return bench.execute(0, jump, PC ^ flip, TARGET, 0) is not None

    assert list(map(aliases, same + different)) == [True] * len(same) + [False] * len(different)


@pytest.mark.parametrize("fold", ["B14", "B3^B20", "B14^B14", "14^22", "B14^B64"])
def test_a_fold_needs_two_bits_above_a_pages(fold):
    with pytest.raises(RequestError, match="from B12 to B63"):
        load_profile("skylake").changed({"btb.folds": [fold]})


def run(text, cpu, **changes):
    """How each wrong path that read the watched word began, and the predictor's counters."""
    machine = loaded(text, profile_of(cpu, **changes))
    machine.watch(WATCHED, 4)
    run_laps(machine)
    counters = {k.rpartition(".")[2]: v for k, v in machine.counters().items() if "Pred" in k}
    return {read["predictor"] for read in machine.witnessed()}, counters


def once_a_jump(overwrite="movl $0x90909090, site; movb $0x90, site + 4"):
    """It runs at `site`, is overwritten, and that runs twice. `gadget` is where it went."""
    return f"""
        mov $3, %ebx; mov %rsp, %rbp
        again: {SETTLE}; jmp site
        .balign 64; site: {JUMP}; jmp next
        .balign 64; gadget: {READ}; lfence
        mov %rbp, %rsp; {overwrite}
        next: lfence; dec %ebx; jnz again"""


@pytest.mark.parametrize(
    ("cpu", "followed", "executed"), [("zen2", 1, True), ("zen3", 1, False), ("skylake", 0, False)]
)
def test_fetch_follows_a_jump_that_is_no_longer_there_once(cpu, followed, executed):
    reads, counted = run(once_a_jump(), cpu)
    assert (counted["phantoms"], "phantom" in reads) == (followed, executed)


def test_a_direct_jump_first_goes_where_the_btb_says():
    retargeted = once_a_jump("movl $0, site + 1")
    assert "phantom" in run(retargeted, "zen2")[0]
    assert "phantom" not in run(retargeted, "zen2", btb__phantoms=False)[0]


@pytest.mark.parametrize("keeps", [True, False])
def test_the_address_behind_a_phantom_call_can_outlive_it(keeps):
    text = """
        mov $2, %ebx; mov %rsp, %rbp
        again: write_msr 0x48, 0; call site; jmp next
        .balign 64; site: call callee
        behind: ret
        callee: mov %rbp, %rsp; movl $0x90909090, site; movb $0x90, site + 4
        next: lfence; dec %ebx; jnz again"""
    counted = run(text, "zen3", rsb__keeps_phantom_calls=keeps)[1]
    assert (counted["phantoms"], counted["mispredicted_0::Return"]) == (1, keeps)


@pytest.mark.parametrize(("cpu", "trains"), [("zen3", True), ("skylake", False)])
def test_a_branch_that_only_a_wrong_path_has_run_can_be_trained(cpu, trains):
    """A slow conditional branch that the BTB does not know is run through."""
    text = f"""
        {READ}; lea gadget(%rip), %rdx; clflush {DATA}; mfence; lfence
        .balign 64; cmpl $0, {DATA}; je real
        site: jmp *%rdx
        real: movq $end, {DATA}; clflush {DATA}; mfence; lfence
        mov {DATA}, %rdx; jmp site
        .balign 64; gadget: {READ}; ud2
        end:"""
    assert ("btb" in run(text, cpu)[0]) == trains


@pytest.mark.parametrize(
    ("cpu", "offset", "taken"),
    [("icelake", 0, True), ("icelake", 32, False), ("goldencove", 0, False)],
)
def test_only_a_branch_in_a_lower_half_takes_its_neighbours_target(cpu, offset, taken):
    text = f"""
        jmp neighbour
        .balign 64; .fill {offset}; site: jmp *%rdx; .skip 27; neighbour: {JUMP}
        .balign 64; gadget: {READ}; lfence
        movq $end, {DATA}; clflush {DATA}; mfence; lfence; mov {DATA}, %rdx; jmp site
        end:"""
    reads, counted = run(text, cpu)
    assert (counted["halfLineTargets"] > 0, "btb" in reads) == (taken, taken)


def trained_before(event, nops):
    """User mode trains a jump, and the kernel then runs it to another target."""
    return f"""
        write_msr 0x48, 1; {READ}; mov $2, %ebx; movq $end, {DATA}
        again: to_user; lea gadget(%rip), %rdx; jmp site
        .balign 64; .skip 32; site: jmp *%rdx
        .balign 64; gadget: {READ}; .fill {nops}, 1, 0x90; {event}
        dec %ebx; jz last; write_msr 0x49, 1; .skip 2000, 0x90; write_msr 0x49, 1; jmp again
        last: clflush {DATA}; mfence; lfence; mov {DATA}, %rdx; jmp site
        end:"""


BARRIER = "syscall; write_msr 0x49, 1"


@pytest.mark.parametrize("event", ["to_kernel", BARRIER], ids=["enhanced IBRS", "IBPB"])
def test_an_update_that_is_still_on_its_way_outlives(event):
    assert "btb" in run(trained_before(event, 0), "icelake")[0]
    assert not run(trained_before(event, 0), "icelake", isolation__late_updates=True)[0]


@pytest.mark.parametrize("cpu", ["icelake", "goldencove"])
def test_an_update_is_late_for_at_least_50_nops_and_fewer_than_900(cpu):
    leaks = [bool(run(trained_before("to_kernel", nops), cpu)[0]) for nops in (50, 900)]
    assert leaks == [True, False]
