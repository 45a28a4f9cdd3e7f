"""Wrong paths change time and caches, and nothing else."""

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
