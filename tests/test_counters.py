"""The guest's performance counters tell what stats.txt does."""

import pytest
from support import program_job, results_in, simulate, wrongpath
from wrongpath.parameters import load_profile

STATISTICS = ["numCycles", "numInsts", "committed_0::total", "mispredicted_0::total"]


@pytest.mark.parametrize("cpu", ["haswell", "skylake", "goldencove", "excavator", "zen3"])
def test_reads_and_rdpmc_agree_with_the_statistics(tmp_path, cpu):
    profile = load_profile(cpu)
    run = simulate(tmp_path, program_job("counted"), profile)
    assert (run.outcome.exit_status, run.outcome.warnings) == (0, ()), run.output
    cache = "l3" if profile["identity.vendor"] == "GenuineIntel" else "l2cache"
    names = [*STATISTICS, f"{cache}.overallMisses::total"]
    for name, line in zip(names, run.output.splitlines(), strict=True):
        # Reading the other counters lies outside the region.
        for count in map(int, line.split()):
            assert run.count(name) <= count < 1.01 * run.count(name), name


def test_a_counter_that_fast_timing_cannot_serve_is_warned_of(tmp_path):
    run = simulate(tmp_path, program_job("counted"), detailed=False)
    counts = [int(line.split()[0]) for line in run.output.splitlines()]
    assert counts[1] == pytest.approx(run.count("numInsts"), rel=0.01)
    assert counts[2:] == [0, 0, 0]
    assert any("performance counter stayed at zero" in each for each in run.outcome.warnings)


def test_perf_stat_counts_a_child(tmp_path):
    script = "m5 workbegin; seq 6000 | sort -r >/dev/null; m5 workend"
    perf = ["perf", "stat", "-x,", "-e", "cycles,instructions", "busybox", "sh", "-c", script]
    done = wrongpath("run", "--", *perf, cwd=tmp_path)
    cycles, instructions = (int(line.split(b",")[0]) for line in done.stderr.splitlines()[:2])
    (cell,) = results_in(tmp_path)["cells"]
    assert instructions == pytest.approx(cell["instructions"], rel=0.05)
    assert cycles == pytest.approx(cell["cycles"], rel=0.1)
