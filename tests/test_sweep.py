"""wrongpath sweep, on this machine and on a Dask cluster."""

import contextlib
import csv
import os
import socket
import subprocess
import time

import pytest
from distributed import Client
from support import WRONGPATH, results_in, without_host_times, wrongpath

PLAN = ["--workloads", "syscall:300", "--attacks", "none", "--modes", "4"]


def rows(folder):
    with (folder / "m5out" / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def finished(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("m5out/cells/*/result.json")}


def test_an_extended_sweep_runs_only_what_is_missing(tmp_path):
    def sweep(latencies, *more):
        vary = ["--vary", f"spec_ctrl.ibpb_cycles={latencies}", *more]
        assert wrongpath("sweep", *PLAN, *vary, cwd=tmp_path).returncode == 0
        return finished(tmp_path)

    first = sweep("1000, 2000")
    assert len(first) == 4  # each with its baseline
    second = sweep("1000,2000,3000")
    assert len(second) == 6
    assert first.items() <= second.items()
    one, two, three = (int(row["cycles"]) for row in rows(tmp_path))
    assert [row["spec_ctrl.ibpb_cycles"] for row in rows(tmp_path)] == ["1000", "2000", "3000"]
    # 1,500 IBPBs, and perhaps a timer tick that only the longer run meets.
    assert [two - one, three - two] == pytest.approx([1500 * 1000] * 2, rel=0.2)

    spoilt = next(iter(first))
    spoilt.write_text("{")
    assert {path for path, at in sweep("1000,2000").items() if at != second[path]} == {spoilt}
    assert len(sweep("1000", "--vary", "seed=0,1")) == 8
    assert [row["seed"] for row in rows(tmp_path)] == ["0", "1"]


def test_a_changed_workload_is_run_again_and_its_name_is_no_formula(tmp_path):
    (tmp_path / "=1+1").mkdir()
    (tmp_path / "=1+1" / "manifest.toml").write_text('sources = ["w.c"]')
    plan = ["--workloads", "./=1+1", "--attacks", "none", "--modes", "0", "--vary", "seed=0"]
    counts = []
    for rounds in (1, 100_000):
        source = f"int main(void) {{ for (volatile int n = 0; n < {rounds}; ++n); }}"
        (tmp_path / "=1+1" / "w.c").write_text(source)
        wrongpath("sweep", *plan, cwd=tmp_path)
        (row,) = rows(tmp_path)
        counts.append(int(row["instructions"]))
    assert counts[1] > counts[0] + 400_000
    assert row["workload"] == "'=1+1"


@pytest.mark.parametrize(
    ("vary", "expected"),
    [
        ([], "needs at least one --vary"),
        (["--vary", "core.rob_entries"], "--vary takes KEY=A,B,C"),
        (["--vary", "core.rob_entries=64,0"], "from 1 to 8,192"),
        (["--vary", "l2.ways=4,7"], "l2.size must be a multiple"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(tmp_path, vary, expected):
    done = wrongpath("sweep", *PLAN, *vary, cwd=tmp_path)
    assert done.returncode == 2
    assert expected in done.stderr.decode()
    assert not (tmp_path / "m5out").exists()


@contextlib.contextmanager
def started(*command, cwd, **options):
    with subprocess.Popen(command, cwd=cwd, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_cluster_that_loses_a_worker_mid_cell_gives_the_local_results(tmp_path):
    plan = ["sweep", "--vary", "seed=1", "--modes", "0,5", "--workloads", "syscall:4000"]
    plan += ["--attacks", "user-kernel"]
    assert wrongpath(*plan, cwd=tmp_path).returncode == 0
    local = without_host_times(results_in(tmp_path))

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, dask, remote = (
        f"tcp://127.0.0.1:{port}",
        WRONGPATH.with_name("dask"),
        tmp_path / "remote",
    )
    remote.mkdir()
    # The workers have a cache of their own, which must stay empty: they are sent all they need.
    apart = os.environ | {"WRONGPATH_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [dask, "worker", address, *loopback, "--no-nanny", "--nthreads", "1"]
    with (
        started(dask, "scheduler", *loopback, "--port", str(port), cwd=tmp_path),
        started(*worker, cwd=tmp_path, env=apart) as doomed,
        Client(address, timeout=120) as client,
        started(
            WRONGPATH, *plan, "--scheduler", address, cwd=remote, stdout=subprocess.DEVNULL
        ) as sweep,
    ):
        deadline = time.monotonic() + 120
        while not list(tmp_path.glob("tmp*/console.log")):  # until a cell is under way
            assert time.monotonic() < deadline
            time.sleep(0.05)
        doomed.kill()
        with started(*worker, cwd=tmp_path, env=apart):
            assert sweep.wait(timeout=300) == 0
            assert len(client.scheduler_info()["workers"]) == 1

    assert without_host_times(results_in(remote)) == local
    assert len(list(remote.glob("m5out/cells/*/stats.txt"))) == 4
    assert not (tmp_path / "cache").exists()
