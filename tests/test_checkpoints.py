"""Saving a machine at any instruction, and going on from there."""

import io
from dataclasses import replace

import pytest
from bare import FINISH, loaded
from mechanisms import looped, times
from support import booted, finish, results_in, shell_job, skylake, wrongpath
from wrongpath._engine import Stop
from wrongpath.errors import RequestError
from wrongpath.machine.checkpoint import MAGIC, load_checkpoint, save_checkpoint
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile

JOB = shell_job("seq 1000 | sort -r | gzip | md5sum; sleep 0.01; awk 'BEGIN { print 2 / 3 }'")


def restored(path, folder, **changes):
    checkpoint = load_checkpoint(path)
    streams = Streams(stdout=io.BytesIO())
    return finish(checkpoint.restore(replace(checkpoint.setup(), **changes), folder, streams))


@pytest.mark.parametrize(
    "setup",
    [{"mode": 5, "pti": True}, {"cores": 2, "threads": 2}, {"cores": 2, "detailed": False}],
    ids=["one CPU", "four CPUs", "fast"],
)
def test_a_restored_run_matches_the_uninterrupted_one_cycle_for_cycle(tmp_path, setup):
    whole = finish(booted(tmp_path, JOB, **setup))
    interrupted = booted(tmp_path, JOB, **setup)
    paths = []
    for position in (0, 1, 654_321, 2_000_003, 3_000_011):
        interrupted.run_to(position)
        assert interrupted.state.executed == position
        paths.append(save_checkpoint(interrupted))

    expected = whole.outcome.region
    for run in (finish(interrupted), *(restored(path, tmp_path) for path in paths[1:])):
        assert run.output == whole.output
        assert run.outcome.region.cycles == expected.cycles
        assert run.outcome.region.counters == expected.counters


@pytest.mark.parametrize("cpu", ["skylake", "zen3"])
@pytest.mark.parametrize(
    "body",
    [
        "cmp %rax, %rbx; jne 1f; 1:",
        "push %rax; mov %rsp, %rbx; pop %rax",
        "add $0, %rsi; mov (%rsi), %rsi",
    ],
    ids=["a fused pair", "the stack engine", "a computed base"],
)
def test_stopping_after_any_instruction_changes_no_cycle(cpu, body):
    """In each of these an instruction's timing depends on the one before it in its block."""

    def cycles(at_once):
        machine = loaded(looped(times(8, body)), load_profile(cpu))
        while machine.run(at_once) != (Stop.HYPERCALL, FINISH):
            pass
        return machine.cycle

    assert cycles(1) == cycles(10**6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    simulation = booted(tmp_path_factory.mktemp("saved"), JOB)
    simulation.run_to(1_000_000)
    return save_checkpoint(simulation), finish(simulation)


@pytest.mark.parametrize(
    "changes",
    [{"detailed": False}, {"profile": skylake(l1d__size="8KiB", btb__entries=64, rsb__entries=2)}],
    ids=["timing", "microarchitecture"],
)
def test_under_other_timing_the_architectural_state_carries_over(tmp_path, saved, changes):
    path, whole = saved
    run = restored(path, tmp_path, **changes)
    assert run.output == whole.output
    assert run.outcome.region.cycles != whole.outcome.region.cycles


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"cores": 2}, "topology"),
        ({"profile": skylake(system__memory="1GiB")}, "system.memory"),
        ({"profile": skylake(identity__model=0x3C)}, "identity.model"),
        ({"profile": skylake(spec_ctrl__ibrs="absent")}, "spec_ctrl.ibrs"),
    ],
)
def test_another_cpuid_topology_or_ram_size_is_refused(tmp_path, saved, changes, expected):
    with pytest.raises(RequestError, match=expected):
        restored(saved[0], tmp_path, **changes)


def test_only_touched_pages_are_stored(saved):
    assert saved[0].stat().st_size < 16 * 2**20
    assert len(load_checkpoint(saved[0]).fields["ram.contents"]) < 48 * 2**20


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:30], "is truncated"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum does not match"),
        (lambda data: MAGIC + b"\x63" + data[len(MAGIC) + 1 :], "has format 99"),
        (lambda data: b"[system]\ngem5=yes\n", "is not a wrongpath checkpoint"),
        (lambda data: b"", "is not a wrongpath checkpoint"),
    ],
)
def test_a_spoilt_file_is_refused_by_name(tmp_path, saved, spoil, expected):
    path = tmp_path / "m5.cpt"
    path.write_bytes(spoil(saved[0].read_bytes()))
    with pytest.raises(RequestError, match=f"^{path} .*{expected}"):
        load_checkpoint(tmp_path)


def test_the_command_saves_and_restores_with_standard_input(tmp_path):
    text = bytes(range(256)) * 1000
    first = wrongpath(
        "run", "--mode", "2", "--checkpoint-at", "1.5M", "md5sum", cwd=tmp_path, stdin=text
    )
    (whole,) = results_in(tmp_path)["cells"]
    (folder,) = (tmp_path / "m5out").glob("cpt.*")
    second = wrongpath("run", "--restore", folder, cwd=tmp_path, stdin=text)
    (resumed,) = results_in(tmp_path)["cells"]
    assert first.stdout == second.stdout != b""
    assert resumed | {"host_seconds": 0} == whole | {"host_seconds": 0}

    refused = wrongpath("run", "--restore", folder, "--mode", "1", cwd=tmp_path)
    assert refused.returncode == 2
    assert b"--mode cannot go with --restore" in refused.stderr
