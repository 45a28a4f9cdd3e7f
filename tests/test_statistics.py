"""Statistics have gem5's meanings, and one that is not known is never a number."""

import math
import pickle
from dataclasses import replace

import pytest
from bare import loaded, run_laps
from support import RELEASED, skylake
from wrongpath.errors import RequestError
from wrongpath.machine.checkpoint import load_checkpoint, save_checkpoint
from wrongpath.machine.gem5_files import format_stats
from wrongpath.machine.meter import Meter
from wrongpath.machine.streams import Streams

TURNS = 4000
# Each turn calls one of two functions, at random.
RANDOM_CALLS = """
    imul $1664525, %ebx; add $1013904223, %ebx
    mov $one, %eax; mov $other, %edx; test %ebx, %ebx; cmovs %edx, %eax
    call *%rax; jmp 2f
one: ret
other: ret
2:
"""


def rows_of(region, machine):
    text = format_stats(region, machine.descriptions(), 10**9, machine.cycle)
    rows = [line.split() for line in text.splitlines() if "#" in line]
    assert len({row[0] for row in rows}) == len(rows)
    return {row[0].removeprefix("system.cpu."): float(row[1]) for row in rows}


def looped(body, **overrides):
    text = f"mov ${TURNS}, %r15d; mov $DATA + 8192, %esi; lap; 1: {body}; dec %r15d; jnz 1b"
    machine = loaded(text, skylake(**overrides))
    machine.run(1000)  # to the lap
    meter = Meter(machine)
    meter.reset()
    run_laps(machine)
    return meter.since_reset(), machine


def rows(body, **overrides):
    return rows_of(*looped(body, **overrides))


def turns(count):
    return pytest.approx(count * TURNS, abs=0.02 * TURNS)


def test_cond_incorrect_counts_mispredictions_of_every_kind():
    stats = rows(RANDOM_CALLS)
    assert stats["branchPred.mispredicted_0::DirectCond"] < 20
    assert stats["branchPred.condIncorrect"] == pytest.approx(TURNS / 2, rel=0.1)
    assert stats["branchPred.condIncorrect"] == stats["commit.branchMispredicts"]


@pytest.mark.parametrize("generate_after", [0, 1])
def test_every_branch_looks_up_the_btb(generate_after):
    stats = rows(RANDOM_CALLS, sim__speculation="off", sim__generate_after=generate_after)
    for name in ("BTBLookups", "BTBHits", "lookups_0::total", "committed_0::total"):
        assert stats[f"branchPred.{name}"] == turns(4), name
    assert stats["branchPred.ras.used"] == TURNS
    never_taken = rows("test %esi, %esi; jz 1b", sim__speculation="off")
    assert never_taken["branchPred.BTBHitRatio"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("generate_after", [0, 1])
@pytest.mark.parametrize(("body", "ops"), [("add %eax, %ebx", 1), ("xchg %eax, %ebx", 3)])
def test_sim_ops_counts_the_micro_ops_of_the_cores_table(body, ops, generate_after):
    stats = rows(body, sim__generate_after=generate_after)
    assert (stats["simInsts"], stats["simOps"]) == (turns(3), turns(2 + ops))
    assert stats["commitStats0.numOps"] == stats["simOps"]


@pytest.mark.parametrize("generate_after", [0, 1])
def test_the_tlbs_tell_loads_from_stores(generate_after):
    # Only the first load of a turn goes to a page that the TLB lacks.
    body = "mov (%rsi), %eax; mov 8(%rsi), %ebx; mov %eax, DATA; add $4096, %esi"
    stats = rows(body, sim__speculation="off", sim__generate_after=generate_after)
    names = ("rdAccesses", "wrAccesses", "accesses", "rdMisses", "wrMisses", "misses")
    assert [stats[f"mmu.dtb.{name}"] for name in names] == list(map(turns, (2, 1, 3, 1, 0, 1)))
    assert stats["mmu.l2tlb.rdMisses"] == turns(1)
    assert stats["mmu.itb.wrAccesses"] == stats["mmu.itb.accesses"] > 0


def test_a_prefetch_instruction_is_no_demand():
    stats = rows("prefetcht0 (%rsi); add $4096 + 64, %esi", sim__speculation="off")
    for name in ("Accesses", "Misses"):
        assert stats[f"dcache.overall{name}::total"] - stats[f"dcache.demand{name}::total"] == TURNS
    assert stats["l2cache.demandMisses::total"] == stats["l2cache.overallMisses::total"] >= TURNS


def test_a_misspelled_statistic_is_an_error():
    region, _ = looped(RANDOM_CALLS)
    for look_up, wrong, meant in (
        (region.total, "kernelEntrys", "kernelEntries"),
        (region.total, "ras.underflow", "ras.underflows"),
        (region.total, "condIncorect", "condIncorrect"),
        (region.vector, "stalCycles.user", "stallCycles.user"),
        (region.counters.__getitem__, "system.cpu.numcycles", "system.cpu.numCycles"),
    ):
        assert look_up(meant) is not None
        with pytest.raises(RequestError, match=rf"did you mean {meant}\?") as raised:
            look_up(wrong)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_what_an_old_checkpoint_does_not_hold_is_blank_until_a_reset(tmp_path, version):
    checkpoint = load_checkpoint(RELEASED / f"{version}.cpt")
    reading = checkpoint.header.reading
    halted = replace(reading, counters=reading.counters | {"system.cpu.idleCycles": 77})
    checkpoint = replace(
        checkpoint, header=checkpoint.header.model_copy(update={"reading": halted})
    )
    for _ in range(2):  # and so it stays in a checkpoint of today's
        streams = Streams(warn=lambda text: None)
        simulation = checkpoint.restore(checkpoint.setup(), tmp_path, streams)
        simulation.run_to(30_000)
        region = simulation.meter.since_reset()
        stats = rows_of(region, simulation.machine)
        assert (stats["simInsts"], stats["quiesceCycles"]) == (30_000, 77)
        assert region.total("simInsts") == 30_000
        assert region.total("idleCycles") == region.counters["system.cpu.idleCycles"] == 77
        for name in ("simOps", "mmu.dtb.rdMisses", "branchPred.BTBHitRatio", "idleCycles"):
            assert math.isnan(stats[name]), name
        with pytest.raises(RequestError, match="BTBLookups is blank"):
            region.total("BTBLookups")
        assert bool(region.vector("stallCycles.user")) == (version != "0.1.0")
        checkpoint = load_checkpoint(save_checkpoint(simulation))

    simulation.meter.reset()
    simulation.run_to(40_000)
    assert simulation.meter.since_reset().total("numOps") >= 10_000
