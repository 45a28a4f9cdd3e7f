"""However a run ends, its output, its files and its results are kept."""

import os
import subprocess
from dataclasses import replace

import pytest
from support import (
    WRONGPATH,
    booted,
    compile_on_host,
    finish,
    program_job,
    results_in,
    shell_job,
    simulate,
    skylake,
    write,
    wrongpath,
)

LOOP = "while :; do :; done"


@pytest.mark.parametrize(
    ("ending", "status", "exit_status"),
    [
        ("m5 exit", "ok", 0),
        ("m5 fail 7", "ok", 7),
        (f"m5 fail 7 1000; {LOOP}", "ok", 7),
        ("m5 --addr exit", "ok", 0),
        (LOOP, "limit", 0),
        ("sleep infinity", "failed", 0),
    ],
)
@pytest.mark.parametrize("cores", [1, 2])
def test_output_and_fetched_files_survive(tmp_path, ending, status, exit_status, cores):
    job = replace(shell_job(f"echo 42 >answer; echo 42; {ending}"), fetch=("/tmp/answer",))
    profile = skylake(sim__idle_limit_seconds=2)
    run = simulate(tmp_path, job, profile, cores=cores, detailed=False, max_instructions=5_000_000)
    assert (run.outcome.status, run.outcome.exit_status) == (status, exit_status)
    assert (run.output, run.outcome.warnings) == ("42\n", ())
    assert (tmp_path / "files/tmp/answer").read_text() == "42\n"


@pytest.mark.parametrize("cores", [1, 4])
@pytest.mark.parametrize("terminal", [False, True])
def test_nothing_is_printed_after_the_end(tmp_path, cores, terminal):
    job = replace(program_job("m5_user", "fail"), terminal=terminal)
    run = simulate(tmp_path, job, cores=cores)
    assert (run.output, run.outcome.exit_status) == ("before\n", 3)


def test_saving_the_last_output_leaves_the_machine_where_the_run_ended(tmp_path):
    simulation = booted(tmp_path, shell_job("echo 42; m5 exit"))
    while not simulation.finished:
        simulation.advance()
    cycle = simulation.machine.cycle
    assert finish(simulation).output == "42\n"
    assert simulation.machine.cycle == cycle


def test_output_survives_a_reboot(tmp_path):
    run = simulate(tmp_path, shell_job("echo 42; reboot -f"), detailed=False)
    assert (run.output, run.outcome.message) == ("42\n", "the guest rebooted")


def test_a_terminal_shows_what_a_looping_program_has_printed(tmp_path):
    source = write(tmp_path / "loop.c", '#include <stdio.h>\nint main() { puts("42"); for (;;); }')
    command = ["--max-insts", "3M", compile_on_host(source)]
    on_pipe = wrongpath("run", *command, cwd=tmp_path)
    assert (on_pipe.returncode, on_pipe.stdout) == (124, b"")
    assert b"--terminal on" in on_pipe.stderr
    assert wrongpath("run", "--terminal", "on", *command, cwd=tmp_path).stdout == b"42\n"


@pytest.mark.parametrize(("choice", "status"), [([], 0), (["--terminal", "off"], 1)])
def test_the_program_has_a_terminal_when_we_have_one(tmp_path, choice, status):
    ours, theirs = os.openpty()
    command = [WRONGPATH, "run", "--timing", "fast", *choice, "busybox", "test", "-t", "1"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=theirs)
    os.close(ours), os.close(theirs)
    assert done.returncode == status


def test_a_terminal_changes_and_loses_no_byte(tmp_path):
    job = shell_job(r"printf '\r\n\t\3\4\23\377'; seq 20000 >n; cat n")
    plain, on_terminal = (
        booted(tmp_path, replace(job, terminal=terminal), detailed=False)
        for terminal in (False, True)
    )
    plain.run(), on_terminal.run()
    assert on_terminal.streams.stdout.getvalue() == plain.streams.stdout.getvalue() != b""


def unheard(folder, *command, stderr_too=False):
    reading, writing = os.pipe()
    os.close(reading)
    status = subprocess.run(
        [WRONGPATH, "run", "--timing", "fast", *command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=writing,
        stderr=writing if stderr_too else None,
    ).returncode
    os.close(writing)
    return status, results_in(folder)["cells"][0]


@pytest.mark.parametrize("stderr_too", [False, True])
def test_a_reader_that_goes_away_changes_no_result(tmp_path, stderr_too):
    command = ["busybox", "sh", "-c", "seq 30000; exit 5"]
    status, cell = unheard(tmp_path, *command, stderr_too=stderr_too)
    wrongpath("run", "--timing", "fast", *command, cwd=tmp_path)
    assert status == 5
    assert cell | {"host_seconds": 0} == results_in(tmp_path)["cells"][0] | {"host_seconds": 0}


def test_streams_that_are_closed_from_the_start_lose_no_result(tmp_path):
    script = '"$0" run --timing fast busybox sh -c "cat; echo 42; exit 5" <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", script, WRONGPATH], cwd=tmp_path).returncode == 5
    assert results_in(tmp_path)["cells"][0]["exit_status"] == 5


def test_a_program_that_prints_for_ever_to_nobody_is_stopped(tmp_path):
    status, cell = unheard(tmp_path, "busybox", "cat", "/dev/zero")
    assert (status, cell["status"]) == (124, "limit")
    assert "the reader of its output went away" in cell["message"]
