"""Cells share a boot, and no figure shows it."""

import io
import os
import re
import shutil
import signal
from dataclasses import replace

import pytest
from support import booted, finish, program_job, shell_job, skylake, without_host_times
from wrongpath.experiments import boots, trials
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.sweep import Sweep
from wrongpath.guest.image import SECRET
from wrongpath.guest.programs import find_program
from wrongpath.machine import m5ops, power_on
from wrongpath.machine.checkpoint import load_checkpoint, save_checkpoint
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.shared_boot import (
    SEEN_BY_THE_BOOT,
    boot_key,
    started,
    take_snapshot,
    with_snapshot,
)
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy

PLANTED = trials.secret_for(0, 0)
SYSCALL = find_program("workload", "syscall").changed(iterations=100)


@pytest.fixture
def count_boots(tmp_path, monkeypatch):
    """Of all processes, since the last call."""
    log, boot = tmp_path / "boots", power_on.boot

    def logged(*arguments, **options):
        with log.open("a") as file:
            file.write(".")
        boot(*arguments, **options)

    def count():
        boots = len(log.read_text())
        log.write_text("")
        return boots

    log.touch()
    monkeypatch.setattr(power_on, "boot", logged)
    return count


def all_that_shows(setup, guest, folder):
    output = io.BytesIO()
    outcome = started(setup, folder, Streams(stdout=output), guest).run()
    assert outcome.status == "ok"
    files = {path.name: re.sub(r"\nhost.*", "", path.read_text()) for path in folder.iterdir()}
    return (
        replace(outcome, region=replace(outcome.region, host_seconds=0)),
        output.getvalue(),
        files,
    )


@pytest.mark.parametrize(
    ("cpu", "plan", "changes"),
    [
        ("skylake", {"pti": True}, {}),
        ("skylake", {"cores": 2, "threads": 2}, {"core.rob_entries": 64, "rsb.underflow": "wrap"}),
        ("zen2", {"linux": "default"}, {"noise.predictor_cycles": 20_000, "dtlb.entries": 128}),
    ],
)
def test_a_run_from_a_snapshot_is_the_run_from_power_on(tmp_path, count_boots, cpu, plan, changes):
    job = shell_job(f"crossings & xxd -p {SECRET}; wait; date +%s", "crossings")
    first = Setup(load_profile(cpu), job, **plan)
    guest = Guest.of(first)
    shared = with_snapshot(guest, take_snapshot(first, guest))
    other = replace(first, profile=first.profile.changed(changes), mode=4, secret=PLANTED)

    from_snapshot = all_that_shows(other, shared, tmp_path / "shared")
    assert count_boots() == 1
    assert from_snapshot == all_that_shows(other, guest, tmp_path / "alone")
    assert PLANTED.hex().encode() in from_snapshot[1]
    assert from_snapshot[0].region.total("ibpbs") > 100


def test_what_the_boot_is_said_not_to_see_leaves_no_trace_in_it():
    in_cpuid = re.compile(r"l(1i|1d|2|3)\.(size|ways)|spec_ctrl\.ibrs")
    changes = {
        key: value
        for key, value in load_profile("zen3").values().items()
        if key not in SEEN_BY_THE_BOOT and not in_cpuid.fullmatch(key)
    }
    changes |= {"noise.timer_per_mille": 500, "noise.predictor_cycles": 1000}
    one = Setup(skylake(), shell_job("true"), threads=2, cmdline="spectre_v2=ibrs retbleed=ibpb")
    other = replace(one, profile=one.profile.changed(changes))
    guest = Guest.of(one)
    assert len(other.profile.values().items() - one.profile.values().items()) > 100
    snapshot = take_snapshot(one, guest)
    assert snapshot
    assert snapshot == take_snapshot(other, guest)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"pti": True},
        {"cores": 2},
        {"cmdline": "quiet"},
        {"linux": "default"},
        {"job": shell_job("false")},
        {"policy": find_policy("privilege-tags")},
        {"profile": skylake(l2__size="512k")},
        {"profile": skylake(spec_ctrl__ibrs="enhanced")},
        {"profile": skylake(clock__core_hz="2GHz")},
        {"profile": skylake(system__memory="512M")},
        {"profile": skylake(sim__quantum_cycles=77)},
    ],
)
def test_a_setup_that_boots_otherwise_does_not_share(change):
    setup = Setup(skylake(), shell_job("true"))
    assert boot_key(replace(setup, **change)) != boot_key(setup)


def figures(results):
    return without_host_times(results.model_dump(mode="json"))


def test_figures_depend_neither_on_sharing_nor_on_jobs_nor_on_a_resume(
    tmp_path, count_boots, monkeypatch
):
    attack = find_program("attack", "user-kernel")
    matrix = Matrix([skylake()], [SYSCALL], [attack], modes=(0, 1), firmness=False)
    shared = figures(matrix.run(tmp_path / "one", jobs=1))
    assert count_boots() == 2
    assert [leak["verdict"] for leak in shared["leaks"]] == ["leaks", "blocked"]
    assert figures(matrix.run(tmp_path / "three", jobs=3)) == shared
    assert count_boots() == 2

    shutil.rmtree(tmp_path / "one" / shared["cells"][1]["folder"])
    assert figures(matrix.run(tmp_path / "one", jobs=1)) == shared
    assert count_boots() == 1

    monkeypatch.setattr(boots, "boot_key", lambda setup: None)
    assert figures(matrix.run(tmp_path / "alone", jobs=2)) == shared
    assert count_boots() == 4


def test_a_sweep_of_the_core_boots_once_for_each_seed(tmp_path, count_boots):
    matrix = Matrix([skylake()], [SYSCALL], modes=(0,))
    results = Sweep(matrix, {"core.rob_entries": [16, 224], "seed": [0, 1]}).run(tmp_path, jobs=2)
    assert count_boots() == 2
    assert len({cell.cycles for cell in results.cells}) > 1


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_cell_that_dies_takes_no_other_with_it(tmp_path, monkeypatch):
    def first_mode(sim):
        return die() if sim.setup.mode == 1 else sim.setup.mode

    monkeypatch.setitem(m5ops.HANDLERS, 0x770A, first_mode)
    results = Matrix([skylake()], [SYSCALL], modes=(0, 1, 2)).run(tmp_path, jobs=1)
    assert [cell.status for cell in results.cells] == ["ok", "failed", "ok"]


def test_when_a_shared_boot_dies_its_cells_boot_for_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(boots, "take_snapshot", die)
    results = Matrix([skylake()], [SYSCALL], modes=(0, 1)).run(tmp_path, jobs=2)
    assert [cell.status for cell in results.cells] == ["ok", "ok"]


def test_each_cell_reports_a_boot_that_fails_with_its_own_console(tmp_path):
    matrix = Matrix([skylake()], [SYSCALL], modes=(1, 2), cmdline="rdinit=/bin/false")
    for cell in matrix.run(tmp_path, jobs=1).cells:
        assert "panicked" in cell.message
        assert "Kernel panic" in (tmp_path / cell.folder / "console.log").read_text()


def test_the_secret_is_only_in_its_file_when_the_program_starts(tmp_path):
    simulation = booted(tmp_path, program_job("ask_for_secret"), secret=PLANTED, detailed=False)

    def copies():
        return simulation.machine.save(timing=False)["ram.contents"].count(PLANTED)

    while not simulation.state.booted:
        simulation.advance()
    assert copies() == 0
    simulation.run_to(0)
    assert copies() == 1
    assert finish(simulation).output == "-1 0\n"


def test_a_checkpoint_from_before_init_keeps_the_mode_and_a_long_secret(tmp_path):
    secret = bytes(range(256)) * 3 + b"end"
    job = shell_job(f"cat /proc/sys/machdep/spectre_mitigation {SECRET}")
    early = booted(tmp_path, job, mode=5, secret=secret, detailed=False)
    early.advance()
    checkpoint, output = load_checkpoint(save_checkpoint(early)), io.BytesIO()
    checkpoint.restore(checkpoint.setup(), tmp_path, Streams(stdout=output)).run()
    assert output.getvalue() == b"5\n" + secret
