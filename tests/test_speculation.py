"""Wrong paths change time and caches, and nothing else."""

import pytest
from support import shell_job, simulate, skylake

# Processes, pipes, page faults, signals and timer interrupts, with the time in the output.
SCRIPT = "seq 400 | sort -r | gzip | md5sum; crossings; date +%s; cat /proc/uptime"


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
