"""The split of a loss by cause."""

import pytest
from support import PROGRAMS
from wrongpath.experiments.losses import split_loss
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.results import Cell
from wrongpath.guest.programs import GuestProgram, Manifest, find_program
from wrongpath.parameters import load_profile

PINGPONG = find_program("workload", "pingpong").changed(iterations=300)


def loop(kernel):
    return GuestProgram("timing", PROGRAMS, Manifest(sources=["timing.c"], arguments=[kernel]))


@pytest.mark.parametrize(
    ("cpu", "workload", "row", "overrides", "side", "cause"),
    [
        ("skylake", PINGPONG, 1, {}, "kernel", "msr_writes"),
        ("skylake", loop("indirect"), 2, {}, "user", "indirect_predictions"),
        ("haswell", loop("return"), 2, {}, "user", "return_predictions"),
        ("skylake", PINGPONG, "retpoline", {}, "kernel", "return_predictions"),
        ("zen2", PINGPONG, 4, {"spec_ctrl.ibpb_cycles": 0}, "kernel", "retraining"),
        ("skylake", PINGPONG, "pti", {}, "kernel", "added_instructions"),
    ],
)
def test_the_largest_cause_is_the_right_one(tmp_path, cpu, workload, row, overrides, side, cause):
    plan = {"modes": [row]} if isinstance(row, int) else {"modes": [], "linux": [row]}
    matrix = Matrix([load_profile(cpu).changed(overrides)], [workload], **plan)
    (cell,) = matrix.run(tmp_path, jobs=1).cells
    split = cell.loss_split
    parts = {(s, c): cycles for s in ("user", "kernel") for c, cycles in getattr(split, s).items()}
    assert max(parts, key=parts.get) == (side, cause)
    assert 100 * split.extra_cycles / (cell.cycles - split.extra_cycles) == pytest.approx(
        cell.loss_percent, abs=0.001
    )
    assert sum(parts.values()) == pytest.approx(split.extra_cycles, rel=0.35)


def test_cycles_that_are_added_to_each_write_of_an_msr_all_go_to_that_cause(tmp_path):
    """200 rounds of five system calls, with a write at each entry and at each exit."""
    workload = find_program("workload", "syscall").changed(iterations=200)

    def cell_with(cycles):
        profile = load_profile("skylake").changed({"spec_ctrl.write_cycles": cycles})
        (cell,) = Matrix([profile], [workload], modes=[1]).run(tmp_path, jobs=1).cells
        return cell, profile["clock.core_hz"]

    (cheap, _), (dear, hz) = cell_with(100), cell_with(600)
    added = dear.loss_split.kernel["msr_writes"] - cheap.loss_split.kernel["msr_writes"]
    assert added == pytest.approx(2000 * 500, rel=0.02)
    assert abs(dear.loss_split.remainder - cheap.loss_split.remainder) < 0.02 * added
    assert dear.kernel_entries_per_second == pytest.approx(1000 * hz / dear.cycles, rel=0.02)


def test_a_split_that_is_worked_out_by_hand():
    """Two CPUs are busy, so a cycle that is lost on one counts half."""

    def cell(cycles, kernel_instructions, **stalls):
        none = dict.fromkeys(["msr", "indirect", "return", "flush", "tlb", "serialising"], 0)
        return Cell(
            cpu="any",
            mode=0,
            pti=False,
            workload="any",
            cycles=cycles,
            user_cycles=1200,
            kernel_cycles=800,
            user_instructions=600,
            instructions=600 + kernel_instructions,
            stall_cycles={"user": none | {"flush": cycles // 10}, "kernel": none | stalls},
        )

    # Apart from its stalls, each of the baseline's 300 kernel instructions takes two cycles.
    split = split_loss(cell(1600, 350, msr=400, tlb=280, serialising=20), cell(1000, 300, tlb=200))
    assert {cause: n for cause, n in split.user.items() if n} == {"retraining": 30}
    assert {cause: n for cause, n in split.kernel.items() if n} == {
        "msr_writes": 200,
        "tlb_refills": 40,
        "added_instructions": 60,
    }
    assert (split.extra_cycles, split.remainder) == (600, 270)
