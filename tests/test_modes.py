"""The kernel patch, and what the modes cost."""

import pytest
from support import SYSCTL, TRY_MODES, program_job, shell_job, simulate, skylake
from wrongpath.experiments.matrix import Matrix
from wrongpath.guest.programs import find_program
from wrongpath.machine.simulation import Status

# For each mode: SPEC_CTRL <- 1 at entry, SPEC_CTRL <- 0 at exit, PRED_CMD <- 1 at entry.
WRITES = {0: (0, 0, 0), 1: (1, 1, 0), 2: (1, 0, 0), 4: (0, 0, 1), 5: (1, 1, 1), 6: (1, 0, 1)}
WORDS = {
    0: "IBRS=0 (disabled), IBPB=0 (disabled)",
    1: "IBRS=1 (kern-only), IBPB=0 (disabled)",
    2: "IBRS=2 (always-on), IBPB=0 (disabled)",
    4: "IBRS=0 (disabled), IBPB=1 (enabled)",
    5: "IBRS=1 (kern-only), IBPB=1 (enabled)",
    6: "IBRS=2 (always-on), IBPB=1 (enabled)",
}


def writes(run):
    return tuple(map(run.count, ("writesIbrsSet", "writesIbrsClear", "ibpbs")))


@pytest.mark.parametrize("pti", [False, True])
@pytest.mark.parametrize("mode", WRITES)
def test_each_crossing_writes_the_msrs_that_its_mode_lists(tmp_path, mode, pti):
    run = simulate(tmp_path, program_job("crossings"), mode=mode, pti=pti)
    entries = run.count("kernelEntries")
    assert entries == run.count("kernelExits") > 150
    assert run.count("interrupts") > 5
    assert writes(run) == tuple(entries * each for each in WRITES[mode])
    assert (run.count("cr3Writes") >= 2 * entries) == pti
    assert ("PTI" in run.outcome.facts["vulnerabilities/meltdown"]) == pti


def test_the_sysctl_switches_between_any_two_modes_and_logs_them(tmp_path):
    order = [mode for first in WORDS for second in WORDS for mode in (first, second)]
    script = f"for m in {' '.join(map(str, order))}; do echo $m >{SYSCTL}; cat {SYSCTL}; done"
    run = simulate(tmp_path, shell_job(script), detailed=False)
    assert run.output.split() == [str(mode) for mode in order]
    logged = (tmp_path / "console.log").read_text().split("machdep.spectre_mitigation=")[2:]
    assert [line.splitlines()[0] for line in logged] == [f"{m}: {WORDS[m]}" for m in order]


def test_leaving_mode_2_gives_indirect_prediction_back(tmp_path):
    job = shell_job(f"echo 0 >{SYSCTL}; timing indirect", "timing")
    run = simulate(tmp_path, job, mode=2)
    assert run.count("mispredicted_0::IndirectUncond") < 20
    assert writes(run) == (0, 0, 0)


def test_the_sysctl_refuses_everything_else_with_einval(tmp_path):
    script = f"for m in 3 7 8 9 -1 256 257 on; do echo $m >{SYSCTL}; done 2>&1; cat {SYSCTL}"
    lines = simulate(tmp_path, shell_job(script), mode=5, detailed=False).output.splitlines()
    assert lines == ["sh: write error: Invalid argument"] * 8 + ["5"]


def test_without_the_msrs_the_sysctl_reads_minus_one_and_is_read_only(tmp_path):
    bare = skylake(spec_ctrl__ibrs="absent", identity__features=["smep"])
    job = shell_job(f"exec 2>&1; cat {SYSCTL}; stat -c %a {SYSCTL}; echo 0 >{SYSCTL}")
    lines = simulate(tmp_path, job, bare, detailed=False).output.splitlines()
    assert lines[:2] == ["-1", "444"]
    assert lines[2].endswith("Permission denied")
    assert simulate(tmp_path, job, bare, mode=1).outcome.status == Status.UNSUPPORTED


def test_a_cpu_with_ibpb_alone_takes_modes_0_and_4(tmp_path):
    profile = skylake(spec_ctrl__ibrs="absent", identity__features=["ibpb"])
    job = shell_job(TRY_MODES)
    assert simulate(tmp_path, job, profile, detailed=False).output.split() == ["0", "4"]


def cells(folder, workload, iterations, modes, **overrides):
    program = find_program("workload", workload).changed(iterations=iterations)
    return Matrix([skylake(**overrides)], [program], modes=modes).run(folder, jobs=1).cells


def test_doubling_the_ibpb_latency_adds_what_the_count_of_ibpbs_predicts(tmp_path):
    latency = skylake()["spec_ctrl.ibpb_cycles"]
    (before,) = cells(tmp_path, "syscall", 2000, [4])
    (after,) = cells(tmp_path, "syscall", 2000, [4], spec_ctrl__ibpb_cycles=2 * latency)
    assert before.msr_writes.ibpb >= 5 * 2000
    assert after.cycles - before.cycles == pytest.approx(before.msr_writes.ibpb * latency, rel=0.01)


def beside_a_sibling(folder, sibling, mode, **overrides):
    """How many of a thread's 10,000 indirect jumps go unpredicted, while its sibling runs that."""
    job = shell_job(f"taskset 2 {sibling} & usleep 9000; taskset 1 timing indirect", "timing")
    counters = simulate(folder, job, skylake(**overrides), mode=mode, threads=2).outcome.region
    return counters.counters["system.cpu.thread0.branchPred.unpredicted_0::IndirectUncond"]


def test_a_halted_threads_ibrs_stops_its_sibling_only_if_it_does_not_rest(tmp_path):
    assert beside_a_sibling(tmp_path, "true", 1) < 100
    assert beside_a_sibling(tmp_path, "true", 1, spec_ctrl__ibrs_rests_when_halted=False) > 9000


def test_a_thread_runs_without_predictions_while_its_sibling_is_inside_a_barrier(tmp_path):
    calls = "dd if=/dev/zero of=/dev/null bs=1"
    assert beside_a_sibling(tmp_path, calls, 4) > 5000
    assert beside_a_sibling(tmp_path, calls, 4, spec_ctrl__ibpb_stops_sibling=False) < 500
    assert beside_a_sibling(tmp_path, "true", 4) < 100


@pytest.mark.parametrize("workload", ["syscall", "pingpong"])
def test_doubling_a_workload_hardly_moves_its_loss(tmp_path, workload):
    """Even from a tenth of its usual length."""
    length = find_program("workload", workload).manifest.iterations // 10
    short, long = (cells(tmp_path, workload, n, [0, 1, 6]) for n in (length, 2 * length))
    assert long[0].cycles == pytest.approx(2 * short[0].cycles, rel=0.05)
    for one, other in zip(short, long, strict=True):
        assert other.loss_percent == pytest.approx(one.loss_percent, abs=0.5, rel=0.02)
