"""Ctrl-C, SIGKILL, a full disk, and a second run into the same folder."""

import json
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import WRONGPATH, results_in, without_host_times, wrongpath

PLAN = ["matrix", "--workloads", "syscall:1500", "--attacks", "none", "--modes", "0,1,2"]
PLAN += ["--jobs", "1"]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive_in(session):
    def is_member(path):
        try:
            state, _, _, own_session = path.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            return False
        return int(own_session) == session and state != "Z"

    return [path for path in Path("/proc").glob("[0-9]*/stat") if is_member(path)]


def finished(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("m5out/cells/*/inputs.hash")}


def started(*arguments, cwd, **options):
    return subprocess.Popen(
        [WRONGPATH, *arguments],
        cwd=cwd,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        **options,
    )


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_matrix_leaves_no_process_and_goes_on_from_its_finished_cells(
    tmp_path, number, status
):
    with started(*PLAN, cwd=tmp_path) as matrix:
        wait_for(lambda: finished(tmp_path) and len(alive_in(matrix.pid)) > 1)
        matrix.send_signal(number)
        assert (matrix.wait(), b"Traceback" in matrix.stderr.read()) == (status, False)
    wait_for(lambda: not alive_in(matrix.pid))
    before = finished(tmp_path)
    assert 0 < len(before) < 3
    assert not (tmp_path / "m5out" / "results.json").exists()

    assert wrongpath(*PLAN, cwd=tmp_path).returncode == 0
    assert before.items() <= finished(tmp_path).items()
    assert [cell["status"] for cell in results_in(tmp_path)["cells"]] == ["ok"] * 3


def test_a_second_command_into_a_busy_folder_is_refused_and_an_endless_cell_dies_with_the_first(
    tmp_path,
):
    endless = ["matrix", "--workloads", "syscall:1G", "--attacks", "none", "--modes", "0"]
    with started(*endless, cwd=tmp_path) as matrix:
        wait_for(lambda: list(tmp_path.glob("m5out/cells/*/console.log")))
        second = wrongpath(*PLAN, cwd=tmp_path)
        matrix.kill()
    assert (second.returncode, b"another wrongpath is writing" in second.stderr) == (2, True)
    wait_for(lambda: not alive_in(matrix.pid))


def test_when_writes_fail_nothing_half_written_passes_for_a_result(tmp_path):
    """A limit on the size of a file stands in for a full disk."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    small = ["matrix", "--workloads", "syscall:100", "--attacks", "none", "--modes", "0"]
    assert wrongpath(*small, "-d", "reference", cwd=tmp_path).returncode == 0
    with started(*small, cwd=tmp_path, preexec_fn=limit) as matrix:
        said = matrix.stderr.read()
    assert (matrix.returncode != 0, b"Traceback" in said) == (True, False)
    assert "too large" in results_in(tmp_path)["cells"][0]["message"]
    assert not finished(tmp_path)
    assert not any(path.stat().st_size for path in tmp_path.glob("m5out/cells/*/stats.txt"))
    assert not list(tmp_path.rglob("*.partial"))

    assert wrongpath(*small, cwd=tmp_path).returncode == 0
    reference = json.loads((tmp_path / "reference" / "results.json").read_text())
    assert without_host_times(results_in(tmp_path)) == without_host_times(reference)


def test_different_results_move_aside_whole_and_their_cells_are_used_again(tmp_path):
    small = ["matrix", "--workloads", "syscall:100", "--attacks", "none", "--modes"]
    wrongpath(*small, "1", cwd=tmp_path)
    first = results_in(tmp_path)
    (tmp_path / "m5out" / "notes.txt").write_text("mine")
    second = wrongpath(*small, "4", cwd=tmp_path)
    assert b"earlier results have moved to m5out/earlier/1" in second.stderr
    assert b"1 of 2 simulations are taken from m5out" in second.stderr
    earlier = tmp_path / "m5out" / "earlier" / "1"
    assert json.loads((earlier / "results.json").read_text()) == first
    assert (earlier / first["cells"][0]["folder"] / "stats.txt").exists()

    assert b"have moved" not in wrongpath(*small, "4", cwd=tmp_path).stderr
    assert b"earlier/2" in wrongpath("run", "--", "busybox", "true", cwd=tmp_path).stderr
    assert (tmp_path / "m5out" / "notes.txt").read_text() == "mine"
