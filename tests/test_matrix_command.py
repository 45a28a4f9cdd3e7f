"""wrongpath matrix, as a user runs it."""

import os
import pty
import re
import subprocess
import sys

import pytest
from support import WRONGPATH, results_in, without_host_times, wrongpath
from wrongpath.errors import RequestError
from wrongpath.files import ROOT
from wrongpath.guest.programs import find_program

SMALL = ["--workloads", "syscall:200", "--attacks", "user-kernel", "--modes", "1, 4"]


def test_the_script_prints_one_table_and_writes_results_that_do_not_depend_on_jobs(tmp_path):
    script = [sys.executable, ROOT / "configs/spectre/matrix.py", *SMALL, "--jobs", "1"]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.search(r"1 IBRS in the kernel +[\d,]+ +[\d,.]+% +blocked", done.stdout)
    assert re.search(r"4 IBPB at kernel entry +[\d,]+ +[\d,.]+% +blocked", done.stdout)

    results = results_in(tmp_path)
    assert results["format"] == 1
    assert [(cell["mode"], cell["status"]) for cell in results["cells"]] == [(1, "ok"), (4, "ok")]
    for cell in results["cells"]:
        assert cell["loss_percent"] > 50
        assert cell["seconds"] == pytest.approx(cell["cycles"] / 3.2e9)
        assert cell["kernel"].startswith("6.12.")
        files = {path.name for path in (tmp_path / "m5out" / cell["folder"]).iterdir()}
        assert files >= {"stats.txt", "config.json", "console.log"}

    (afresh := tmp_path / "afresh").mkdir()
    assert wrongpath("matrix", *SMALL, "--jobs", "3", cwd=afresh).returncode == 0
    assert without_host_times(results_in(afresh)) == without_host_times(results)


def test_the_baseline_has_neither_pti_nor_the_command_line(tmp_path):
    plan = ["--workloads", "pingpong:100", "--attacks", "none", "--modes", "0"]
    wrongpath("matrix", *plan, "--pti", "off,on", cwd=tmp_path)
    plain, isolated = results_in(tmp_path)["cells"]
    assert (plain["pti"], plain["loss_percent"], isolated["pti"]) == (False, 0, True)
    assert isolated["loss_percent"] == pytest.approx(
        100 * (isolated["cycles"] / plain["cycles"] - 1), abs=1e-3
    )
    wrongpath("matrix", *plan, "--cmdline", "spectre_v2=ibrs", cwd=tmp_path)
    (stock,) = results_in(tmp_path)["cells"]
    assert "IBRS" in stock["vulnerabilities"]["spectre_v2"]
    assert stock["loss_percent"] == pytest.approx(
        100 * (stock["cycles"] / plain["cycles"] - 1), abs=1e-3
    )


def test_one_failed_cell_gives_status_1_and_loses_no_other(tmp_path):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "manifest.toml").write_text('sources = ["bad.c"]')
    (tmp_path / "bad" / "bad.c").write_text(
        '#include <stdio.h>\nint main(void) { puts("\\033[2J[red]oops"); return 3; }'
    )
    plan = ["--workloads", "./bad,pingpong:100", "--attacks", "none", "--modes", "0"]
    done = wrongpath("matrix", *plan, cwd=tmp_path)
    assert done.returncode == 1
    assert [cell["status"] for cell in results_in(tmp_path)["cells"]] == ["failed", "ok"]
    assert rb"exited with 3; \x1b[2J[red]oops" in done.stdout


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    plan = ["--workloads", "none", "--attacks", "same-process", "--modes", "0,2"]
    subprocess.run(
        [WRONGPATH, "matrix", *plan],
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm"},
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        check=True,
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert b"1/2" in terminal.read(4096)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--cpu", "skylak"], "unknown CPU 'skylak' (did you mean skylake?); choose from"),
        (["--modes", "0,3"], "unknown mode '3'; choose from 0, 1, 2, 4, 5, 6"),
        (["--modes", ""], "--modes needs at least one value"),
        (["--pti", "maybe"], "choose from off, on"),
        (["--workloads", "bogus"], "compile, pingpong, pingpong-ibpb"),
        (["--attacks", "bogus"], "same-process"),
        (["--set", "core.rob=1"], "core.rob_entries"),
        (["--set", "nonsense=1"], "spec_ctrl.*"),
        (["--set", "core.rob_entries"], "--set takes KEY=VALUE"),
        (["--set", "core.rob_entries=0"], "must be a whole number from 1 to 8,192, not '0'"),
        (["--workloads", "none", "--attacks", "none"], "nothing to run"),
        (["--pti", "on", "--cmdline", "nopti"], "not with both"),
        (["--jobs", "0"], "--jobs must be at least 1"),
        (["--seed", "-1"], "the seed must be"),
    ],
    ids=str,
)
def test_a_bad_request_gets_one_line_before_any_work(tmp_path, arguments, expected):
    done = wrongpath("matrix", *arguments, cwd=tmp_path)
    (line,) = done.stderr.decode().splitlines()
    assert (done.returncode, done.stdout) == (2, b"")
    assert expected in line
    assert not (tmp_path / "m5out").exists()


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        ('sources = ["a.c"]', "does not compile:\n"),
        ('sources = ["a\\u0000.c"]', "sources.0"),
        (f'sources = ["{"a" * 300}"]', "does not exist"),
        ('sources = ["a.c"]\narguments = ["\\u0000"]', "arguments.0"),
        (f'sources = ["a.c"]\niterations = {10**16}', "iterations"),
    ],
    ids=["syntax", "NUL in a name", "long name", "NUL in an argument", "iterations"],
)
def test_a_faulty_workload_is_a_bad_request(tmp_path, manifest, expected):
    (tmp_path / "manifest.toml").write_text(manifest)
    (tmp_path / "a.c").write_text("int main( {")
    with pytest.raises(RequestError, match=expected):
        find_program("workload", str(tmp_path)).executable()
