"""A sample must be what a full run would have timed there, whatever it took to reach it."""

import functools
import hashlib
import io
from dataclasses import replace

import pytest
from support import booted, program_job, shell_job, simulate, skylake
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.machine.streams import Streams
from wrongpath.sampling import choice, passes, sampler, timing
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.sampler import sample
from wrongpath.sampling.switching import RSP, switch_by_helper, switch_in_place
from wrongpath.workers import run_all


def run_for(simulation, user_instructions):
    end = simulation.machine.user_instructions + user_instructions
    while (left := end - simulation.machine.user_instructions) > 0:
        simulation.advance(most_user=left)


def test_a_switch_of_mode_leaves_the_same_process_running(tmp_path):
    simulation = booted(tmp_path, replace(program_job("rivals"), switchable=True), detailed=False)
    simulation.run_to(0)

    def afterwards(switch):
        if switch:
            switch(simulation, 2)
        run_for(simulation, 20_000)
        machine = simulation.machine
        ibrs_set = simulation.meter.read().total("writesIbrsSet") > 0
        return (
            machine.rip,
            machine.register(RSP),
            machine.address_space,
        ), ibrs_set

    helper_changed_process = False
    for _ in range(6):  # Linux does not choose the other process at every point of a time slice
        run_for(simulation, 3_000_000)
        ways = (None, switch_in_place, switch_by_helper)
        found = dict(run_all([(way, functools.partial(afterwards, way)) for way in ways], 1))
        (undisturbed, _), (by_helper, _) = found[None], found[switch_by_helper]
        assert [found[way][1] for way in ways] == [False, True, True]
        assert found[switch_in_place][0] == undisturbed
        helper_changed_process |= by_helper[2] != undisturbed[2]
    assert helper_changed_process


def test_the_loss_of_two_processes_that_share_the_cpu_is_that_of_the_full_run(tmp_path):
    job, stated = program_job("rivals"), []
    for seed in range(3):  # the error that twelve samples state is itself a matter of chance
        full = (simulate(tmp_path, job, mode=mode, seed=seed) for mode in (0, 2))
        plain, slowed = (run.outcome.region.cycles for run in full)
        results = sample(Setup(skylake(), job, seed=seed), [0, 2], Sampling(100_000), tmp_path, 1)
        ratio = results[2].outcome.region.cycles / results[0].outcome.region.cycles
        assert slowed / plain > 2
        assert abs(ratio - slowed / plain) <= results[2].ratio_error(results[0])
        assert abs(results[0].outcome.region.cycles / plain - 1) <= results[0].error
        stated.append(results[2].ratio_error(results[0]) / ratio)
    assert sum(stated) / len(stated) < 0.1


def test_a_process_that_is_not_root_has_its_mode_switched_by_the_helper(tmp_path):
    setup = Setup(skylake(), program_job("unprivileged"))
    results = sample(setup, [0, 4], Sampling(100_000), tmp_path, 1)
    assert results[0].outcome.region.total("ibpbs") == 0
    assert results[4].outcome.region.total("ibpbs") == pytest.approx(3000, rel=0.05)


@pytest.mark.parametrize("program", ["phases", "unprivileged"])
def test_a_mode_that_the_cpu_lacks_is_unsupported(tmp_path, program):
    setup = Setup(skylake(spec_ctrl__ibrs="absent"), program_job(program))
    results = sample(setup, [0, 2], Sampling(100_000), tmp_path, 1)
    assert results[0].outcome.status == Status.OK
    assert results[2].outcome.status == Status.UNSUPPORTED
    assert "lacks the MSRs" in results[2].outcome.message


def test_other_software_disturbs_the_predictors_during_warming_too(tmp_path):
    simulation = booted(tmp_path, program_job("rivals"), detailed=False)
    simulation.run_to(0)
    simulation.machine.start_warming()
    region = simulation.run().region
    period = skylake().number("noise.predictor_cycles")
    assert region.total("disturbances") == pytest.approx(region.cycles / period, rel=0.3)


def test_a_table_that_takes_longer_to_visit_than_warming_does_is_in_the_l3(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "WARMING", 600_000)
    monkeypatch.setattr(choice, "HEAD", 1)
    job = program_job("large_table")
    full = simulate(tmp_path, job).outcome.region
    (result,) = sample(Setup(skylake(), job), [0], Sampling(100_000), tmp_path, 1).values()
    assert result.outcome.region.cycles == pytest.approx(full.cycles, rel=0.03)


def test_the_region_begins_where_the_program_resets_the_statistics(tmp_path):
    job = shell_job("seq 30000 | md5sum; m5 resetstats; seq 3000 | md5sum")
    full = simulate(tmp_path, job, detailed=False).outcome.region
    (result,) = sample(Setup(skylake(), job), [0], Sampling(100_000), tmp_path, 1).values()
    assert result.outcome.region.instructions == pytest.approx(full.instructions, rel=0.05)


@pytest.fixture
def boots(monkeypatch):
    """Makes a short run count as a long one, and lists the machines that are booted for it."""
    monkeypatch.setattr(choice, "HEAD", 1)
    monkeypatch.setattr(choice, "SPACING", 10_000)
    monkeypatch.setattr(timing, "WARMING", 600_000)
    monkeypatch.setattr(timing, "SETTLING", 100_000)
    monkeypatch.setattr(choice, "DETAILED_SHARE", 0.5)
    booted, folders = passes.booted, []
    monkeypatch.setattr(passes, "booted", lambda *a: folders.append(a[1]) or booted(*a))
    return folders


def test_a_long_run_takes_one_pass_and_its_forks_leave_no_trace(tmp_path, boots, monkeypatch):
    monkeypatch.setattr(sampler, "CONVINCING_SAMPLES", 12)
    monkeypatch.setattr(choice.Choice, "fill_gaps", lambda self, labels: None)
    job = shell_job("for n in $(seq 24); do seq 500 | md5sum; done")
    full = simulate(tmp_path, job)
    figures = []
    for jobs in (1, 2):
        with (tmp_path / "output").open("wb") as output:
            setup, streams = Setup(skylake(), job), Streams(stdout=output)
            (result,) = sample(
                setup, [0], Sampling(100_000), tmp_path, jobs, streams, cycles_goal=1
            ).values()
        assert (tmp_path / "output").read_text() == full.output
        figures.append((result.outcome.region.cycles, result.error))
    assert len(boots) == 2
    assert figures[0] == figures[1]
    assert abs(figures[0][0] / full.outcome.region.cycles - 1) <= figures[0][1] < 0.25


def test_samples_are_added_while_the_error_is_above_its_goal(tmp_path, boots, monkeypatch):
    monkeypatch.setattr(sampler, "TRIAL_SAMPLES", 15)
    monkeypatch.setattr(choice, "HEAD", 10**9)
    setup = Setup(skylake(), shell_job("for n in $(seq 16); do seq 1000 | md5sum; done"))
    easy, hard = (
        sample(setup, [0], Sampling(20_000), tmp_path, 1, cycles_goal=goal)[0] for goal in (1, 1e-4)
    )
    assert easy.samples + 12 <= hard.samples
    assert hard.error < easy.error


def test_a_fork_does_not_take_input_from_the_first_pass(tmp_path, boots):
    data, output = bytes(range(256)) * 4000, io.BytesIO()
    (tmp_path / "input").write_bytes(data)
    with (tmp_path / "input").open("rb", buffering=0) as source:
        streams = Streams(stdin=source.read, stdout=output)
        setup = Setup(skylake(), shell_job("sha256sum | cut -c-64"))
        (result,) = sample(setup, [0], Sampling(200_000), tmp_path, 1, streams).values()
    assert output.getvalue().decode().strip() == hashlib.sha256(data).hexdigest()
    assert result.samples >= choice.FEWEST_SAMPLES
