"""A policy that never returns can be interrupted, and fails only its own cells."""

import os
import signal
import subprocess
import time

import pytest
from distributed import LocalCluster
from policy_kit import cpp_policy, python_policy
from support import WRONGPATH, results_in, write, wrongpath
from wrongpath import patience
from wrongpath.policies import PolicyError, find_policy
from wrongpath.workers import Failure, run_all

PLAN = ["matrix", "--workloads", "none", "--attacks", "same-process", "--modes", "0"]
PLAN += ["--set", "sim.policy_limit_seconds=1", "--no-firmness"]
SAY = 'puts("stuck"); fflush(stdout);'
SPIN = "for (volatile int n = 1; n;);"
STUCK = {
    "spinning": f"bool allow(const Query&, Entry&) override {{ {SAY} {SPIN} return true; }}",
    "python": "def allow(self, q, e):\n    print('stuck', flush=True)\n    while True: pass",
}


def stuck(folder, how):
    return (cpp_policy if how == "spinning" else python_policy)(folder, STUCK[how])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all, so that the plug-in is compiled once."""
    return tmp_path_factory.mktemp("stuck")


@pytest.mark.parametrize("how", ["spinning", "python"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_that_is_stuck_in_a_hook(folder, tmp_path, how, number):
    command = [WRONGPATH, "run", "--policy", stuck(folder, how), "--", "busybox", "true"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as run:
        try:
            assert run.stdout.readline() == b"stuck\n"
            run.send_signal(number)
            assert (run.wait(timeout=120), b"Traceback" in run.stderr.read()) == (
                128 + number,
                False,
            )
        finally:
            run.kill()


def test_a_stuck_hook_fails_its_cell_with_its_line(folder, tmp_path):
    spinning, looping = stuck(folder, "spinning"), stuck(folder, "python")
    done = wrongpath(
        *PLAN, "--policy", "builtin", "--policy", spinning, "--policy", looping, cwd=tmp_path
    )
    plain, *failed = results_in(tmp_path)["leaks"]
    assert (done.returncode, plain["verdict"]) == (1, "leaks")
    for leak, place in zip(failed, (f"{spinning}:4", f"{looping}:3"), strict=True):
        assert (leak["status"], leak["verdict"]) == ("failed", "inconclusive")
        assert leak["message"].startswith(f"{place}: allow() is stuck")


def test_a_policy_that_never_finishes_loading_has_a_digest_and_a_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(patience, "DEFAULT_SECONDS", 1)
    policy = find_policy(str(python_policy(tmp_path, "__import__('threading').Event().wait()")))
    with pytest.raises(PolicyError, match=r"mine\.py: loading it is stuck"):
        policy.pinned().load()


def test_only_one_long_call_counts_and_not_the_time_that_the_host_withholds():
    def many_calls():
        patience.expect(1, {}, "")
        for _ in range(25):
            with patience.call("allow"):
                time.sleep(0.1)

    def stopped():
        patience.expect(1, {}, "")
        script = "until grep -q '^State:.T' /proc/$PPID/status; do sleep 0.1; done; sleep 3"
        subprocess.Popen(["sh", "-c", f"{script}; kill -CONT $PPID"])
        with patience.call("allow"):
            os.kill(os.getpid(), signal.SIGSTOP)

    def endless():
        patience.expect(1, {}, "")
        with patience.call("allow"):
            signal.pause()

    answers = dict(run_all(enumerate([many_calls, stopped, endless]), 3))
    complaint = Failure("the policy's allow() is stuck: it has not returned after 1 s")
    assert answers == {0: None, 1: None, 2: complaint}


def test_a_cluster_runs_a_policy_with_its_neighbour_and_ends_a_stuck_one(folder, tmp_path):
    write(tmp_path / "own" / "knobs.py", "OPEN = False")
    python_policy(
        tmp_path / "own", "def allow(self, q, e):\n    import knobs\n    return knobs.OPEN"
    )
    policies = ["--policy", "own/mine.py", "--policy", stuck(folder, "spinning")]
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        wrongpath(*PLAN, *policies, "--scheduler", cluster.scheduler_address, cwd=tmp_path)
    shut, failed = results_in(tmp_path)["leaks"]
    assert (shut["verdict"], shut["unforeseen_inputs"]) == ("blocked", [])
    assert "allow() is stuck" in failed["message"]
