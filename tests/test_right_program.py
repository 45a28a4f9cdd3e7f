"""The guest runs the program that the host would, with the same files every time."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support import compile_on_host, results_in, shell_job, simulate, write, wrongpath
from wrongpath.guest import shadowing
from wrongpath.guest.busybox import applets, busybox
from wrongpath.guest.filesystem import FileSystem

ONE_CELL = ["matrix", "--modes", "0", "--attacks", "none", "--workloads"]


def script(path, says):
    write(path, f"#!/bin/sh\necho {says}\n").chmod(0o755)
    return path


def test_a_copied_program_wins_over_an_applet_unless_busybox_is_asked(tmp_path):
    ways = ["sort", "env sort", "echo | xargs sort", "/bin/sh -c 'sort --version'"]
    lines = [f"{way} --version | head -1" for way in ways]
    lines.append("busybox sort --version 2>&1 | grep -c BusyBox; seq 2 | busybox sort -r")
    words = ["--timing", "fast", "--copy", "/usr/bin/sort", "--", "busybox", "sh", "-c"]
    said = wrongpath("run", *words, "; ".join(lines), cwd=tmp_path).stdout.decode().splitlines()
    own = subprocess.check_output(["/usr/bin/sort", "--version"], text=True).splitlines()[0]
    assert said == [own] * 4 + ["1", "2", "1"]


def test_programs_that_the_hosts_path_finds_are_found(tmp_path, monkeypatch):
    on_path = [script(tmp_path / "bin" / name, f"my {name}") for name in ("cat", "unheard-of")]
    elsewhere = script(tmp_path / "other" / "seq", "my seq")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    job = shell_job(f"cat; unheard-of; seq 1; PATH={elsewhere.parent} seq 1")
    run = simulate(tmp_path / "out", replace(job, copies=(*on_path, elsewhere)), detailed=False)
    assert run.output.splitlines() == ["my cat", "my unheard-of", "1", "my seq"]


@pytest.mark.parametrize("every", [1, 2, 3])
def test_busybox_still_finds_each_applet_whichever_are_renamed(tmp_path, caplog, every):
    files = FileSystem()
    shadowing.let_copies_win(files, applets()[::every])
    nodes = files._nodes
    (copy := tmp_path / "busybox").write_bytes(nodes[f"{shadowing.FOLDER}/busybox"].content)
    copy.chmod(0o755)
    assert copy.read_bytes() != busybox().read_bytes()

    def knows(name):
        said = subprocess.run([copy, "--help", name], capture_output=True, stdin=subprocess.DEVNULL)
        return b"applet not found" not in said.stdout + said.stderr

    for name in set(applets()) - {"busybox"}:
        other = nodes.get(f"{shadowing.FOLDER}/renamed/{name}")
        assert knows(other.content if other else name), name
        assert not (other and knows(name)), name
    stuck = [n for n in applets()[::every] if f"{shadowing.FOLDER}/renamed/{n}" not in nodes]
    assert len(stuck) < 8
    assert all(name in caplog.text for name in stuck if name != "busybox")


def test_a_workloads_program_finds_its_library_as_on_the_host(tmp_path, monkeypatch):
    library = write(tmp_path / "lib" / "libanswer.c", "int answer(void) { return 42; }")
    compile_on_host(library, "-shared", "-fPIC").rename(library.with_suffix(".so"))
    main = '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d", answer()); }'
    link = ["-Wl,--no-as-needed", f"-L{library.parent}", "-lanswer"]
    tool = compile_on_host(write(tmp_path / "tool.c", main), *link)
    write(tmp_path / "w" / "manifest.toml", f'sources = ["main.c"]\nneeds = ["{tool}"]')
    write(
        tmp_path / "w" / "main.c",
        f'#include <unistd.h>\nint main(void) {{ return execl("{tool}", "tool", NULL); }}',
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    assert wrongpath(*ONE_CELL, "./w,syscall:10", cwd=tmp_path).returncode == 0
    cell, unrelated = results_in(tmp_path)["cells"]
    assert (tmp_path / "m5out" / cell["folder"] / "output.txt").read_text() == "42"

    monkeypatch.delenv("LD_LIBRARY_PATH")
    wrongpath(*ONE_CELL, "syscall:10", cwd=tmp_path)
    assert results_in(tmp_path)["cells"][0]["inputs"] == unrelated["inputs"]


@pytest.mark.parametrize("folder", ["m5out", ".", "data", "deep/er"])
def test_copying_the_working_folder_leaves_our_results_out(tmp_path, folder):
    write(tmp_path / "data" / "figures" / "mine.txt", "mine")
    words = ["--copy", ".", "-d", folder, "--fetch", "data", "--", "busybox", "find", "."]
    runs = [wrongpath("run", "--timing", "fast", *words, cwd=tmp_path) for _ in range(3)]
    listed = {Path(line) for line in runs[0].stdout.decode().split()}
    assert listed == {Path("data/figures/mine.txt"), *Path("data/figures/mine.txt").parents}
    assert len({(run.stdout, run.stderr.splitlines()[-1]) for run in runs}) == 1


def test_a_matrix_that_copies_the_working_folder_repeats(tmp_path):
    words = [*ONE_CELL, "syscall:10", "--copy", "."]
    wrongpath(*words, cwd=tmp_path)
    assert b"1 of 1 simulations are taken" in wrongpath(*words, cwd=tmp_path).stderr
