"""The split of a loss by cause."""

import pytest
from support import PROGRAMS
from wrongpath.experiments.matrix import Matrix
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
    assert sum(parts.values()) + split.remainder == split.extra_cycles
    assert 100 * split.extra_cycles / (cell.cycles - split.extra_cycles) == pytest.approx(
        cell.loss_percent, abs=0.001
    )
    assert abs(split.remainder) < 0.35 * split.extra_cycles
    assert cell.kernel_entries_per_second == pytest.approx(
        cell.kernel_entries / cell.seconds, abs=1
    )
