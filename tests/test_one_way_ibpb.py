"""A task's own choice of IBPB, and the workloads that make it."""

import pytest
from support import program_job, simulate, skylake
from wrongpath.experiments.matrix import Matrix
from wrongpath.guest.programs import find_program
from wrongpath.machine.simulation import Status
from wrongpath.parameters import load_profile

BARRIERS = {"pingpong": 0, "pingpong-ibpb": 2, "pingpong-sandbox": 1, "pingpong-protect": 1}


def cells(folder, profile, iterations, *names, modes=(0,), **plan):
    programs = [find_program("workload", name).changed(iterations=iterations) for name in names]
    return Matrix([profile], programs, modes=modes, **plan).run(folder, jobs=1).cells


@pytest.mark.parametrize("cpu", ["excavator", "kabylake-u"])
def test_a_round_trip_pays_for_just_the_barriers_that_the_child_chose(tmp_path, cpu):
    profile = load_profile(cpu)
    results = cells(tmp_path, profile, 200, *BARRIERS)
    assert [cell.msr_writes.ibpb for cell in results] == [200 * n for n in BARRIERS.values()]
    plain, both, *one_way = (cell.microseconds_per_iteration for cell in results)
    latency = 1e6 * profile["spec_ctrl.ibpb_cycles"] / profile["clock.core_hz"]
    assert 2 * latency < both - plain < 2.6 * latency
    assert one_way == pytest.approx([(plain + both) / 2] * 2, rel=0.06)


@pytest.mark.parametrize(
    ("option", "verdict"),
    [
        ("victim=protect", "blocked"),
        ("victim=sandbox", "leaks"),
        ("attacker=sandbox", "blocked"),
        ("attacker=protect", "leaks"),
        ("victim=both", "blocked"),
        ("attacker=both", "blocked"),
    ],
)
def test_each_choice_protects_its_own_direction_and_not_the_other(kept, option, verdict):
    attack = find_program("attack", "cross-process").changed(arguments=[option])
    (leak,) = Matrix([skylake()], attacks=[attack], modes=[0]).run(kept, jobs=1).leaks
    # Linux notes a task's wish as it switches to it, so the first switch away may have no barrier.
    assert leak.verdict == verdict
    assert leak.bytes_recovered in ((16,) if verdict == "leaks" else (0, 1))


@pytest.mark.parametrize(
    ("linux", "answers"),
    [
        (None, "ERANGE 0, ok 1, ok 2, ok 2, EPERM 2"),
        ("ibpb-always", "ERANGE 0, EPERM 0, EPERM 0, ok 0, EPERM 0"),
    ],
)
def test_the_choice_comes_before_the_opt_in_and_cannot_weaken_always_on(tmp_path, linux, answers):
    run = simulate(tmp_path, program_job("barriers"), linux=linux, detailed=False)
    assert run.output.splitlines() == answers.split(", ")


@pytest.mark.parametrize(("cpu", "topology"), [("kabylake-u", (2, 2)), ("zen3", (1, 1))])
def test_no_msr_is_written_until_a_task_opts_in_and_then_stibp_follows_it(tmp_path, cpu, topology):
    plain, opted = cells(
        tmp_path, load_profile(cpu), 100, "pingpong", "pingpong-ibpb", native_topology=cpu != "zen3"
    )
    assert (opted.cores, opted.threads) == topology
    assert set(plain.msr_writes.model_dump().values()) == {0}
    assert opted.msr_writes.ibrs_clear == (200 if opted.threads == 2 else 0)


def test_a_barrier_that_is_not_on_offer_is_unsupported(tmp_path):
    old = skylake(identity__microcode_updated=False)
    (cell,) = cells(tmp_path, old, 10, "pingpong-ibpb")
    assert cell.status == Status.UNSUPPORTED
    assert "do not offer the barrier" in cell.message


def test_the_audio_server_costs_two_barriers_a_hundred_times_a_second(tmp_path):
    opted, plain = cells(tmp_path, load_profile("excavator"), 30, "audio", "audio-plain")
    assert opted.msr_writes.ibpb == pytest.approx(200 * opted.seconds, abs=2)
    assert opted.msr_writes.ibpb >= 8 and plain.msr_writes.ibpb == 0
    assert opted.cycles - plain.cycles == pytest.approx(opted.msr_writes.ibpb * 100_000, rel=0.1)
