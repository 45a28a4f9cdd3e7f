"""The compile workload, and the untimed preparation that it has."""

import pytest
from support import results_in, skylake, write, wrongpath
from wrongpath.experiments.matrix import Matrix
from wrongpath.guest.programs import find_program
from wrongpath.machine.simulation import Simulation

# Walks a table that fits the L2 cache, and then measures one more walk if it has an argument.
WALK = """
    #include "m5ops.h"
    static volatile char table[1 << 17];
    static void walk(void) { for (unsigned n = 0; n < 2048; ++n) ++table[n * 1237 % 2048 * 64]; }
    int main(int argc, char** argv) {
        for (int n = 0; n < 100; ++n) walk();
        if (argc > 1) m5_work_begin(0, 0);
        walk();
        m5_work_end(0, 0);
    }
"""


def test_the_build_uses_the_kernel_as_much_and_as_often_as_dragonflys_did(tmp_path):
    plan = ["--workloads", "compile:2", "--attacks", "none", "--modes", "0"]
    assert wrongpath("matrix", *plan, cwd=tmp_path).returncode == 0
    (cell,) = results_in(tmp_path)["cells"]
    assert cell["iterations"] == 2
    assert 4 < cell["user_cycles"] / cell["kernel_cycles"] < 6.5
    # Its mode 1 cost 2.4 to 5%, at 488 ns for each entry.
    assert 0.024 < cell["kernel_entries_per_second"] * 488e-9 < 0.05


def walk(folder, **manifest):
    write(folder / "walk" / "walk.c", WALK)
    write(folder / "walk" / "manifest.toml", 'sources = ["walk.c"]')
    workload = find_program("workload", str(folder / "walk")).changed(**manifest)
    return Matrix([skylake()], [workload], modes=(0,)).run(folder / "out", jobs=1).cells[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_an_untimed_preparation_warms_the_caches_for_a_timed_region(tmp_path, monkeypatch, threads):
    conclude = Simulation.conclude

    def noting(simulation):
        simulation.warn_once(str(simulation.meter.read().total("numDetailedInsts")))
        return conclude(simulation)

    monkeypatch.setattr(Simulation, "conclude", noting)
    timed, untimed = (
        walk(tmp_path, iterations=1, threads=threads, untimed_preparation=each)
        for each in (False, True)
    )
    assert untimed.instructions == timed.instructions
    assert untimed.cycles == pytest.approx(timed.cycles, rel=0.05)
    assert untimed.instructions < int(untimed.warnings[0]) < int(timed.warnings[0]) / 5


def test_a_preparation_that_never_ends_fails_its_cell(tmp_path):
    cell = walk(tmp_path, untimed_preparation=True)
    assert (cell.status, "never called m5_work_begin" in cell.message) == ("failed", True)
