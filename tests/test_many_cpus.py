"""Several cores, and sibling threads."""

import pytest
from support import program_job, shell_job, simulate, skylake

FIRST_THREAD = "system.cpu0.thread0.userCycles"  # without the time that ticks take
TWO_BY_TWO = {"cores": 2, "threads": 2}


def test_eight_cpus_boot_with_their_topology(tmp_path):
    job = shell_job("cat /sys/devices/system/cpu/cpu?/topology/thread_siblings_list")
    run = simulate(tmp_path, job, cores=4, threads=2)
    assert run.output.split() == ["0-1", "0-1", "2-3", "2-3", "4-5", "4-5", "6-7", "6-7"]
    assert "WARNING" not in (tmp_path / "console.log").read_text()


def test_the_same_seed_gives_the_same_run_and_another_does_not(tmp_path):
    job = shell_job("for n in 1 2 3 4; do head -c 9999 /dev/urandom | md5sum & done; wait")
    first, again, other = (simulate(tmp_path, job, seed=seed, **TWO_BY_TWO) for seed in (1, 1, 2))
    assert first.output == again.output != other.output
    assert first.outcome.region.counters == again.outcome.region.counters
    busy = [n for key, n in first.outcome.region.counters.items() if key.endswith("numUserInsts")]
    assert min(busy) > 10_000


def test_idle_cpus_execute_next_to_nothing(tmp_path):
    region = simulate(tmp_path, shell_job("sleep 10"), cores=8).outcome.region
    assert region.cycles > 10 * 3.2e9
    assert region.instructions < 5_000_000


def test_the_sysctl_writes_spec_ctrl_on_every_cpu(tmp_path):
    job = shell_job("echo 2 >/proc/sys/machdep/spectre_mitigation")
    counters = simulate(tmp_path, job, **TWO_BY_TWO).outcome.region.counters
    writes = [count for name, count in counters.items() if name.endswith("writesIbrsSet")]
    assert len(writes) == 4
    assert min(writes) >= 1


def pair(folder, test, second, *more, profile=None, **setup):
    run = simulate(
        folder, program_job("siblings", test, 0, second, *more), profile, **TWO_BY_TWO, **setup
    )
    assert run.outcome.exit_status == 0
    return run.outcome.region


def test_siblings_share_ports_and_cores_do_not(tmp_path):
    assert 100_000 < pair(tmp_path, "ports", 2).counters[FIRST_THREAD] < 120_000
    # Nothing arbitrates between siblings, so the split is between even and two to one.
    assert 180_000 < pair(tmp_path, "ports", 1).counters[FIRST_THREAD] < 300_000


def test_a_line_bounces_between_cores_but_not_between_siblings(tmp_path):
    assert pair(tmp_path, "bounce", 2).total("snoopHits") >= 2000
    assert pair(tmp_path, "bounce", 1).total("snoopHits") < 500


def test_siblings_share_predictions_until_stibp_is_set(tmp_path):
    def unpredicted(second, *more):
        region = pair(
            tmp_path, "targets", second, *more, cmdline="spectre_v2=retpoline retbleed=off"
        )
        return region.counters["system.cpu0.thread0.branchPred.unpredicted_0::IndirectUncond"]

    assert unpredicted(1) < 50
    assert unpredicted(2) >= 1000
    assert unpredicted(1, "stibp") >= 1000


def test_ssbd_makes_loads_wait_for_older_store_addresses(tmp_path):
    def cycles(**setup):
        job = program_job("timing", "late-store-address")
        return simulate(tmp_path, job, skylake(), **setup).count("userCycles") / 10_000

    assert cycles() < 2
    # The multiplication, the store's address, the waking of the load that waited, then the load.
    chain = 3 + 1 + skylake()["core.store_wait_cycles"] + 4
    assert cycles(cmdline="spec_store_bypass_disable=on") == pytest.approx(chain, rel=0.05)
