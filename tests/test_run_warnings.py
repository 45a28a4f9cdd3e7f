"""A run says so when its program cannot have done what its user meant."""

import pytest
from support import program_job, results_in, shell_job, simulate, skylake, write, wrongpath
from wrongpath.machine.setup import Setup
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.sampler import sample


@pytest.mark.parametrize(
    "way",
    [
        "loads-flushed",
        "loads-probed",
        "loads-evicted",
        "loads-flushed clock_gettime",
        "loads-probed clock_gettime",
    ],
)
def test_timing_loads_under_fast_timing_is_warned_of(tmp_path, way):
    job = program_job("clocks", *way.split())
    (warning,) = simulate(tmp_path, job, detailed=False).outcome.warnings
    assert "--timing detailed" in warning


def test_timing_loads_is_warned_of_under_sampling_but_not_under_detailed_timing(tmp_path):
    job = program_job("clocks", "loads-probed")
    assert simulate(tmp_path, job).outcome.warnings == ()
    (result,) = sample(Setup(skylake(), job), [0], Sampling(10_000), tmp_path, 1).values()
    (warning,) = result.outcome.warnings
    assert "without --sample" in warning


@pytest.mark.parametrize("clock", ["", "clock_gettime"])
def test_reading_the_clock_is_not_warned_of(tmp_path, clock):
    script = f"for way in waits stamps pairs laps; do clocks $way {clock} || exit; done"
    outcome = simulate(tmp_path, shell_job(script, "clocks"), detailed=False).outcome
    assert (outcome.exit_status, outcome.warnings) == (0, ())


@pytest.mark.parametrize(
    "script",
    ["tail /dev/zero", "dd if=/dev/zero of=/dev/null bs=1G count=1", "cat /dev/zero >file"],
    ids=["killed", "refused", "files"],
)
def test_running_out_of_memory_names_the_parameter(tmp_path, script):
    profile = skylake(system__memory="96MiB")
    (warning,) = simulate(tmp_path, shell_job(script), profile, detailed=False).outcome.warnings
    assert "system.memory is 96 MiB, so try --set system.memory=192MiB" in warning


def test_a_policy_under_fast_timing_is_warned_of_and_a_faulty_one_moves_no_results(tmp_path):
    def run(policy):
        words = ["--timing", "fast", "--policy", policy, "--", "busybox", "true"]
        return wrongpath("run", *words, cwd=tmp_path)

    assert b"fast timing consults no predictor" in run("privilege-tags").stderr
    assert run("privilege-tags:tag_btb=flase").returncode == 125
    assert results_in(tmp_path)["cells"][0]["status"] == "ok"


def test_a_copied_program_that_no_name_reaches_is_warned_of(tmp_path):
    write(tmp_path / "bin" / "sort", "#!/bin/sh\necho mine\n").chmod(0o755)

    def run(script, *options):
        words = ["--timing", "fast", "--copy", "bin", *options, "--", "busybox", "sh", "-c", script]
        done = wrongpath("run", *words, cwd=tmp_path)
        return done.stdout, b"bin/sort is not on PATH" in done.stderr

    assert run("sort") == (b"", True)
    assert run("bin/sort") == run("sort", "--env", "PATH=bin:/bin") == (b"mine\n", False)


def test_an_option_of_sampling_is_warned_of_without_sampling(tmp_path):
    done = wrongpath("run", "--interval", "50000", "--", "busybox", "true", cwd=tmp_path)
    assert b"no effect without --sample" in done.stderr


def test_sigill_is_warned_of_after_another_warning(tmp_path):
    run = simulate(tmp_path, shell_job("exit 132"), detailed=False, cmdline="noibrs")
    assert ["SIGILL" in warning for warning in run.outcome.warnings] == [False, True]
