"""An output folder has one writer, and what the user keeps in it stays."""

import fcntl
import os

import pytest
from support import write, wrongpath
from wrongpath import cli
from wrongpath.cli import matrix
from wrongpath.folder import locked

ONE_CELL = ["matrix", "--modes", "1", "--attacks", "none", "--workloads"]
FIGURE = "figures/loss-by-cause-syscall-skylake.svg"


def is_locked(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def test_the_lock_lasts_until_the_report_is_written(tmp_path, monkeypatch):
    seen = {}
    for name in ("write_provenance", "write_report"):
        monkeypatch.setattr(matrix, name, lambda *_, n=name: seen.update({n: is_locked(tmp_path)}))
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit):
        cli.main([*ONE_CELL, "syscall:10", "-d", str(tmp_path)])
    assert seen == {"write_provenance": True, "write_report": True}
    assert not is_locked(tmp_path)


@pytest.mark.parametrize(
    "command", [["report", "."], ["trace", "--workload", "syscall:10", "-d", "."]]
)
def test_other_commands_respect_the_lock(tmp_path, command):
    write(tmp_path / "results.json", '{"format": 1}')
    with locked(tmp_path):
        done = wrongpath(*command, cwd=tmp_path)
    assert b"another wrongpath is writing" in done.stderr


def test_a_users_files_stay_among_ours(tmp_path):
    out = tmp_path / "m5out"
    names = ["figures/mine.svg", "tables/mine.csv", "files/mine", "cells/mine/notes.txt"]
    for name in (*names, FIGURE):
        write(out / name, "mine")
    wrongpath(*ONE_CELL, "syscall:10", cwd=tmp_path)
    assert (out / "earlier" / "1" / FIGURE).read_text() == "mine"  # it was in the way

    ours = (out / FIGURE).read_text()
    fetch = ["run", "--timing", "fast", "--fetch", "/etc/group", "--", "busybox", "true"]
    wrongpath(*fetch, cwd=tmp_path)
    assert (out / "earlier" / "2" / FIGURE).read_text() == ours
    assert (out / "earlier" / "2" / "cells" / "skylake-mode1-syscall" / "stats.txt").exists()
    wrongpath(*ONE_CELL, "syscall:20", cwd=tmp_path)
    assert (out / "earlier" / "3" / "files" / "etc" / "group").exists()
    assert [(out / name).read_text() for name in names] == ["mine"] * len(names)
    assert [path.name for path in (out / "files").iterdir()] == ["mine"]

    write(out / FIGURE, "retouched")
    wrongpath("report", cwd=tmp_path)
    assert (out / "earlier" / "4" / FIGURE).read_text() == "retouched"


def test_a_refused_request_leaves_no_folder(tmp_path):
    words = [*ONE_CELL, "syscall", "--kernel", "missing", "-d", "a/b"]
    assert wrongpath(*words, cwd=tmp_path).returncode == 2
    assert list(tmp_path.iterdir()) == []
