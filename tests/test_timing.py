"""The core's timing follows from its parameters. Only user cycles count, to leave ticks out."""

import pytest
from support import program_job, simulate, skylake

ITERATIONS = 10_000


def cycles(folder, *kernel, mode=0, **overrides):
    run = simulate(folder, program_job("timing", *kernel), skylake(**overrides), mode=mode)
    return run.count("userCycles") / ITERATIONS


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (["dependent-adds"], 10),
        (["dependent-multiplies"], 30),
        (["independent-multiplies"], 10),  # one port
        (["nops"], 10),  # 40 slots, four in a cycle
        (["zero-idiom"], 1),
        (["forwarding"], 40),
        (["chase", 256], 4),  # 16 KiB, in the L1
        (["chase", 1024], 12),  # 64 KiB, in the L2
        (["flushed"], 220),
    ],
    ids=str,
)
def test_a_loop_costs_what_the_profile_implies(tmp_path, kernel, expected):
    assert cycles(tmp_path, *kernel) == pytest.approx(expected, rel=0.08)


def test_the_last_level_cache_and_the_second_tlb_add_up(tmp_path):
    # 2 MiB over 512 pages: seven of eight loads miss the first TLB.
    cost = cycles(tmp_path, "chase", 8192 * 4, l2__size="32KiB", core__prefetch_lines=0)
    assert cost == pytest.approx(44 + 9 * 7 / 8, rel=0.1)


def test_ibrs_costs_a_misprediction_at_each_indirect_branch(tmp_path):
    predicted = cycles(tmp_path, "indirect")
    assert predicted == pytest.approx(2, rel=0.1)
    stall = skylake()["spec_ctrl.ibrs_stall_cycles"]
    assert cycles(tmp_path, "indirect", mode=2) == pytest.approx(18 + stall, abs=1.5)
    assert cycles(tmp_path, "indirect", mode=2, spec_ctrl__ibrs="enhanced") < predicted * 1.1


def test_ibrs_leaves_returns_predicted(tmp_path):
    plain = cycles(tmp_path, "return")
    assert 1 < cycles(tmp_path, "return", mode=2) == pytest.approx(plain, abs=0.2)


def test_a_retpoline_pays_for_a_mispredicted_return(tmp_path):
    run = simulate(tmp_path, program_job("timing", "retpoline"))
    assert run.count("mispredicted_0::Return") == pytest.approx(ITERATIONS, rel=0.01)
    assert 18 < run.count("userCycles") / ITERATIONS < 32
