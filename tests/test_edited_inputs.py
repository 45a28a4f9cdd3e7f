"""An edit to anything that a program or a policy is made from reaches the next result."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest
from policy_kit import TARGET, Core, cpp_policy
from support import leaks_of, write
from wrongpath.guest import compiler, dependencies
from wrongpath.guest.compiler import compile_static
from wrongpath.guest.programs import find_program
from wrongpath.policies import PolicyError, find_policy

MAIN = "int main(void) { return N; }\n"
POLICY = """
import importlib, os, pathlib, runpy, sys
from wrongpath.policies import Policy
HERE = pathlib.Path(__file__).parent
{start}
class Mine(Policy):
    def __init__(self): {made}
    def allow(self, query, entry): {hook}
"""


@pytest.fixture(autouse=True)
def trusting_stamps(monkeypatch):
    """Otherwise every file here would be too young for the quick check to be tried."""
    monkeypatch.setattr(dependencies, "SETTLING_NS", 10**7)


def status(source, *includes):
    return subprocess.run([compile_static([source], includes)]).returncode


def edit(path, text):
    """The hardest to notice: the size and the time of modification stay."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["include/config.h", "../common/n.inc", "o d#d$/n.c"])
def test_a_program_follows_whatever_it_includes(tmp_path, name):
    source = write(tmp_path / "own" / "main.c", f'#include "{name}"\n{MAIN}')
    write(source.with_name("manifest.toml"), 'sources = ["main.c"]')
    header, program = write(source.parent / name, "#define N 1"), str(source.parent)
    assert status(source) == status(source) == 1
    before = find_program("workload", program).digest()
    edit(header, "#define N 2")
    assert status(source) == 2
    assert find_program("workload", program).digest() != before


@pytest.mark.parametrize(
    ("start", "appearing"),
    [
        ('#include "sub/n.h"', "sub/n.h"),
        ("#include <sysexits.h>\n#ifndef N\n#define N 1\n#endif", "far/sysexits.h"),
        (
            '#if __has_include("deep/er/n.h")\n#define N 2\n#else\n#define N 1\n#endif',
            "deep/er/n.h",
        ),
    ],
)
def test_a_header_that_appears_is_noticed(tmp_path, start, appearing):
    source = write(tmp_path / "main.c", f"{start}\n{MAIN}")
    write(tmp_path / "far" / "sub" / "n.h", "#define N 1")
    (tmp_path / appearing).parent.mkdir(parents=True, exist_ok=True)
    assert status(source, tmp_path / "far") == status(source, tmp_path / "far") == 1
    write(tmp_path / appearing, "#define N 2")
    assert status(source, tmp_path / "far") == 2


def test_data_that_the_assembler_embeds_is_followed(tmp_path):
    embed = 'asm(".data; n: .incbin \\"n.bin\\"; .text"); extern char n;\n#define N n\n'
    source, data = write(tmp_path / "main.c", embed + MAIN), write(tmp_path / "n.bin", "a")
    assert status(source) == ord("a")
    edit(data, "b")
    assert status(source) == ord("b")


def test_other_flags_another_search_path_or_another_compiler_give_another_program(
    tmp_path, monkeypatch
):
    source = write(tmp_path / "main.c", f"#include <n.h>\n#ifndef N\n#define N M\n#endif\n{MAIN}")
    for number in (1, 2):
        header = write(tmp_path / str(number) / "n.h", f"#define M {number}")
        monkeypatch.setenv("CPATH", str(header.parent))
        assert status(source) == number
    script = f'#!/bin/sh\nexec {shutil.which("gcc")} -DN={{}} "$@"'
    gcc = write(tmp_path / "bin" / "gcc", script.format(3))
    gcc.chmod(0o755)
    with monkeypatch.context() as inner:
        inner.setenv("PATH", f"{gcc.parent}:{os.environ['PATH']}")
        assert status(source) == 3
        edit(gcc, script.format(4))
        assert status(source) == 4
    monkeypatch.setattr(compiler, "FLAGS", [*compiler.FLAGS, "-DN=5"])
    assert status(source) == 5


def test_only_a_change_that_matters_compiles_again_even_one_in_mid_compilation(
    tmp_path, monkeypatch
):
    source = write(tmp_path / "main.c", f'#include "n.h"\n{MAIN}')
    header, builds, make = write(tmp_path / "n.h", "#define N 1"), [], compiler.make

    def make_and_edit(*arguments):
        builds.append(make(*arguments))
        if len(builds) == 1:
            edit(header, "#define N 2")
        return builds[-1]

    monkeypatch.setattr(compiler, "make", make_and_edit)
    assert status(source) == 2
    write(tmp_path / "unrelated.h", "")
    header.touch()
    assert (status(source), len(builds)) == (2, 2)


def test_a_program_is_the_same_wherever_and_whenever_it_is_compiled(tmp_path):
    text = "#include <stdio.h>\nint main(void) { puts(__FILE__ __TIME__); }"
    first, second = (compile_static([write(tmp_path / name / "m.c", text)]) for name in "ab")
    assert first == second


def test_a_policy_in_cpp_follows_its_headers_unless_it_is_pinned(tmp_path, monkeypatch):
    body = '\n#include "inc/knobs.hh"\nbool allow(const Query&, Entry&) override { return open; }'
    header = write(tmp_path / "a" / "inc" / "knobs.hh", "static constexpr bool open = 0;")
    policy = find_policy(str(cpp_policy(tmp_path / "a", body)))
    pinned = policy.pinned()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert find_policy(f"{tmp_path}/b/mine.cc").digest() == policy.digest()
    assert Core(policy).learns() is None
    edit(header, "static constexpr bool open = 1;")
    assert (Core(policy).learns(), policy.digest() != pinned.digest()) == (TARGET, True)

    shutil.rmtree(tmp_path / "a")
    monkeypatch.setenv("WRONGPATH_CACHE", str(tmp_path / "another machine"))
    assert Core(pickle.loads(pickle.dumps(pinned))).learns() is None


def importing(folder, start="import knobs", made="pass", hook="return knobs.OPEN == 1"):
    return find_policy(str(write(folder / "mine.py", POLICY.format(**locals()))))


@pytest.mark.parametrize(
    ("file", "parts", "travels"),
    [
        ("knobs.py", {}, True),
        ("lib/knobs.py", {"start": "sys.path.insert(0, str(HERE / 'lib')); import knobs"}, True),
        ("lib/knobs.py", {"start": "sys.path.append(str(HERE / 'lib')); import knobs"}, True),
        ("spaces/knobs.py", {"start": "from spaces import knobs"}, True),
        ("package/inner.py", {"start": "import package as knobs"}, True),
        ("knobs.py", {"start": "", "hook": "import knobs; return knobs.OPEN == 1"}, True),
        ("knobs.py", {"start": "knobs = importlib.import_module('knobs')"}, True),
        ("knobs.py", {"start": "knobs = Policy(); vars(knobs).update(RUN)"}, False),
        ("knobs", {"start": "T = (HERE / 'knobs').read_text()", "hook": "return '1' in T"}, False),
        (
            "knobs",
            {
                "start": "",
                "made": "self.t = open(HERE / 'knobs').read()",
                "hook": "return '1' in self.t",
            },
            False,
        ),
    ],
)
def test_a_policy_in_python_follows_what_it_imports_or_reads(tmp_path, file, parts, travels):
    parts = {k: v.replace("RUN", "runpy.run_path(HERE / 'knobs.py')") for k, v in parts.items()}
    write(tmp_path / "a" / "package" / "__init__.py", "from .inner import OPEN")
    knobs = write(tmp_path / "a" / file, "OPEN = 0")
    policy, host = importing(tmp_path / "a", **parts), (list(sys.path), list(sys.meta_path))
    pinned = pickle.loads(pickle.dumps(policy.pinned()))
    assert (Core(policy).learns(), Core(pinned).learns()) == (None, None)
    assert (policy.digest(), pinned.unforeseen_inputs()) == (pinned.digest(), [])
    edit(knobs, "OPEN = 1")
    assert (Core(policy).learns(), policy.digest() != pinned.digest()) == (TARGET, True)
    assert ((sys.path, sys.meta_path), "knobs" in sys.modules) == (host, False)
    assert not list(tmp_path.rglob("__pycache__"))

    if travels:
        shutil.rmtree(tmp_path / "a")
        assert Core(pinned).learns() is None
    else:
        with pytest.raises(PolicyError, match="has changed since the command began"):
            Core(pinned)


def test_a_policy_in_python_follows_the_environment(tmp_path, monkeypatch):
    policy = importing(tmp_path, "", hook="return 'OPEN' in os.environ")
    pinned = policy.pinned()
    monkeypatch.setenv("UNRELATED", "1")
    assert policy.digest() == pinned.digest()
    monkeypatch.setenv("OPEN", "1")
    assert policy.digest() != pinned.digest()
    with pytest.raises(PolicyError, match="environment, which differs"):
        Core(pinned)


def test_neighbours_of_the_same_name_do_not_mix(tmp_path, monkeypatch):
    for number, name in enumerate(("shut", "open", "host")):
        write(tmp_path / name / "knobs.py", f"OPEN = {number}")
    monkeypatch.syspath_prepend(tmp_path / "host")
    import knobs

    try:
        hook = "return importlib.import_module('knobs').OPEN == 1"
        cores = [Core(importing(tmp_path / name, hook=hook)) for name in ("shut", "open")]
        assert [core.learns() for core in cores] == [None, TARGET]
        assert sys.modules["knobs"] is knobs
    finally:
        del sys.modules["knobs"]


def test_a_neighbour_does_not_hide_pythons_own_module_and_is_blamed_for_its_own_fault(
    tmp_path, caplog
):
    write(tmp_path / "colorsys.py", "raise SystemExit")
    knobs = write(tmp_path / "knobs.py", "import colorsys\ndef fail():\n    return 1 / 0")
    with pytest.raises(PolicyError, match=f"^{knobs}:3: ZeroDivisionError"):
        Core(importing(tmp_path, hook="return knobs.fail()")).learns()
    assert "`import colorsys` gives the installed module" in caplog.text


def test_a_matrix_runs_a_cell_again_after_an_edit_or_a_read_that_it_could_not_foresee(tmp_path):
    knobs, late = write(tmp_path / "knobs.py", "OPEN = 0"), write(tmp_path / "late", "0")
    hook = "return knobs.OPEN == 1 if knobs.OPEN < 2 else self.t(HERE / 'late') == '1'"
    made = "self.t = __import__('functools').cache(pathlib.Path.read_text)"
    path = importing(tmp_path, made=made, hook=hook).path

    def leak_after(file, text):
        edit(file, text)
        (leak,) = leaks_of(tmp_path / "out", ["same-process"], policy=path)
        return leak

    first, again = leak_after(knobs, "OPEN = 0"), leak_after(late, "0")
    assert (first.verdict, first.host_seconds) == ("blocked", again.host_seconds)
    assert leak_after(knobs, "OPEN = 1").verdict == "leaks"
    unforeseen = leak_after(knobs, "OPEN = 2")
    assert (unforeseen.verdict, unforeseen.unforeseen_inputs) == ("blocked", [str(late)])
    assert leak_after(late, "1").verdict == "leaks"
