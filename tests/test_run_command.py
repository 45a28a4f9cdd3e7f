"""wrongpath run, on the host's own programs."""

import os
import subprocess

import pytest
from support import PROGRAMS, WRONGPATH, results_in, wrongpath

TIMINGS = ["fast", "detailed"]
PYTHON = """
import hashlib, json, math, signal, sys, threading
signal.signal(signal.SIGUSR1, lambda *_: print("signal"))
signal.raise_signal(signal.SIGUSR1)
worker = threading.Thread(target=print, args=[json.dumps([math.sin(1), 10**30 / 7])])
worker.start(); worker.join()
print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())
sys.exit(7)
"""
SQL = b"""create table t as
with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000)
select i, i * i % 97 as k from n; create index x on t(k);
select k, count(*), avg(i), printf('%.9e', sum(1.0 / i)) from t group by k;"""
MAKEFILE = "check: hello\n\t./hello\nhello: a.o b.o\n\tgcc -o $@ $^ -lm\n%.o: %.c\n\tgcc -c $<\n"
TEXT = b"".join(b"%d squared is %d\n" % (n, n * n) for n in range(9000))


def same_as_native(folder, command, *options, stdin=b""):
    guest = wrongpath("run", *options, "--", *command, cwd=folder, stdin=stdin)
    environment = {"PATH": "/usr/bin:/bin", "LANG": "C"}
    native = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, env=environment)
    assert (guest.returncode, guest.stdout) == (native.returncode, native.stdout), guest.stderr
    assert native.stdout
    return native


def compile_c(folder, source, *flags):
    (folder / "program.c").write_text(source)
    subprocess.run(
        ["gcc", "-D_GNU_SOURCE", "program.c", "-o", "program", *flags], cwd=folder, check=True
    )
    return "./program"


@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize(
    ("command", "stdin"),
    [
        (["/usr/bin/python3", "-c", PYTHON], TEXT),
        (["/usr/bin/sqlite3", "test.db"], SQL),
        (["/usr/bin/zstd", "-9", "-T2", "-c"], TEXT),
    ],
    ids=["python3", "sqlite3", "zstd"],
)
def test_a_real_program_behaves_as_it_does_natively(tmp_path, command, stdin, timing):
    same_as_native(tmp_path, command, "--timing", timing, stdin=stdin)
    (cell,) = results_in(tmp_path)["cells"]
    assert (cell["status"], cell["timing"]) == ("ok", timing)
    assert cell["vulnerabilities"]["spectre_v2"].startswith("Vulnerable")


@pytest.mark.parametrize("timing", TIMINGS)
def test_make_and_gcc_build_the_same_files(tmp_path, timing):
    project = tmp_path / "a project, née"
    project.mkdir()
    (project / "Makefile").write_text(MAKEFILE)
    (project / "a.c").write_text(
        '#include <stdio.h>\ndouble b(int); int main() { printf("%g\\n", b(2)); }'
    )
    (project / "b.c").write_text("double cbrt(double);\ndouble b(int n) { return cbrt(n); }")
    options = ["--timing", timing, "--copy", project, "--copy", "/usr/bin/gcc", "--fetch", project]
    assert same_as_native(tmp_path, ["/usr/bin/make", "-C", project], *options).returncode == 0
    fetched = tmp_path / "m5out" / "files" / project.relative_to("/")
    for name in ("a.o", "hello"):
        assert (fetched / name).read_bytes() == (project / name).read_bytes()
    assert os.access(fetched / "hello", os.X_OK)


@pytest.mark.parametrize(
    "options", [["--timing", "fast"], ["--cores", "2", "--threads", "2"]], ids=["fast", "four CPUs"]
)
def test_the_kernel_has_what_ordinary_programs_need(tmp_path, options):
    program = compile_c(tmp_path, (PROGRAMS / "ordinary.c").read_text(), "-lm")
    native = same_as_native(tmp_path, [program], *options)
    assert (native.returncode, native.stdout.count(b"signal")) == (42, 4)


@pytest.mark.parametrize("first_line", ["#!/bin/bash", "#!/usr/bin/env bash"])
def test_a_script_gets_its_arguments_untouched(tmp_path, first_line):
    script = tmp_path / "my script"
    script.write_text(
        f'{first_line}\nprintf "[%s]" "$@" "$PWD"; echo; cat; echo oops >&2; exit 3\n'
    )
    script.chmod(0o755)
    arguments = ["", "two words", "$(reboot); `x` 'y\"", "--cpu", "new\nline", os.fsdecode(b"\xff")]
    same_as_native(
        tmp_path, ["./my script", *arguments], "--timing", "fast", stdin=bytes(range(256))
    )


def test_a_silent_open_pipe_does_not_hold_a_program_up_and_late_input_arrives(tmp_path):
    command = [WRONGPATH, "run", "--timing", "fast", "sh", "-c", "echo ready; read x; echo got $x"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        process.stdin.write(b"late\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"got late\n"
        assert process.wait(timeout=60) == 0


def test_with_input_still_open_a_reader_waits_and_a_deadlock_is_reported(tmp_path):
    script = "echo ready; read x; echo got $x; sleep infinity"
    options = ["--timing", "fast", "--set", "sim.idle_limit_seconds=2"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [WRONGPATH, "run", *options, "sh", "-c", script], cwd=tmp_path, **pipes
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(timeout=1)
            process.stdin.write(b"late\n")
            process.stdin.flush()
            assert process.wait(timeout=30) == 125
            assert process.stdout.read() == b"got late\n"
            assert b"deadlocked" in process.stderr.read()
        finally:
            process.kill()


def test_an_unimplemented_instruction_is_named_with_its_place_and_the_cure(tmp_path):
    program = compile_c(tmp_path, 'int main(void) { __asm__("vpaddd %zmm1, %zmm2, %zmm3"); }')
    done = wrongpath("run", program, cwd=tmp_path)
    assert done.returncode == 128 + 4
    for expected in (b"`vpaddd zmm3, zmm2, zmm1`", b"main+0x4 (program)", b"-march=x86-64-v3"):
        assert expected in done.stderr


def test_cpuid_advertises_x86_64_v3_and_no_more(tmp_path):
    done = wrongpath(
        "run", "--timing", "fast", "/lib64/ld-linux-x86-64.so.2", "--help", cwd=tmp_path
    )
    assert b"x86-64-v3 (supported" in done.stdout
    assert b"x86-64-v4\n" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--max-insts", "3M", "sh", "-c", "while :; do :; done"], 124, "limit of 3,000,000"),
        (
            ["--cmdline", "rdinit=/bin/false", "true"],
            125,
            "panicked: not syncing: Attempted to kill",
        ),
        (
            ["--set", "sim.idle_limit_seconds=20", "sleep", "infinity"],
            125,
            "deadlocked: no program",
        ),
        (["sh", "-c", "halt -f"], 125, "deadlocked: every CPU halted"),
        (["sh", "-c", "reboot -f"], 125, "the guest rebooted"),
        (["sh", "-c", "kill -9 $PPID; sleep 1"], 125, "panicked"),
    ],
    ids=["loop", "panic", "sleep", "halt", "reboot", "launcher killed"],
)
def test_a_guest_that_does_not_end_well_says_how(tmp_path, arguments, status, expected):
    done = wrongpath("run", "--timing", "fast", *arguments, cwd=tmp_path)
    assert done.returncode == status
    assert expected in done.stderr.decode()
    assert b"The console ended with:\n[" in done.stderr
    assert results_in(tmp_path)["cells"][0]["status"] == ("limit" if status == 124 else "failed")


def test_a_triple_fault_is_reported(tmp_path):
    flags = ["-nostdlib", "-static", "-Wl,-Ttext-segment=0x1000000"]
    kernel = compile_c(tmp_path, '__asm__(".globl _start; _start: ud2");', *flags)
    done = wrongpath("run", "--kernel", kernel, "true", cwd=tmp_path)
    assert done.returncode == 125
    assert b"triple-faulted at 0x1001000" in done.stderr


def elf_header(bits, machine):
    size = 52 if bits == 32 else 64
    start = b"\x7fELF" + bytes([bits // 32, 1, 1]) + bytes(9) + b"\2\0" + bytes([machine, 0, 1])
    return start.ljust(size, b"\0")


@pytest.mark.parametrize(
    ("content", "mode", "expected"),
    [
        (None, 0, "no such program"),
        (b"#!/bin/sh\n", 0o644, "not an executable file"),
        (elf_header(32, 3), 0o755, "32-bit x86 program"),
        (elf_header(64, 183), 0o755, "64-bit AArch64 program"),
        (b"\x7fELF\2", 0o755, "damaged ELF"),
        (b"echo hello\n", 0o755, "nor a script with #!"),
        (b"#!/no/such/shell\n", 0o755, "its interpreter /no/such/shell: no such program"),
        (b"#!/bin/sh\r\n", 0o755, "carriage return"),
    ],
    ids=["missing", "not executable", "32-bit", "Arm", "cut", "no #!", "interpreter", "CRLF"],
)
def test_a_program_that_cannot_run_is_refused_before_boot(tmp_path, content, mode, expected):
    if content:
        (tmp_path / "program").write_bytes(content)
        (tmp_path / "program").chmod(mode)
    done = wrongpath("run", "./program", cwd=tmp_path)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 2
    assert expected in line
    assert not (tmp_path / "m5out").exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--cores", "33", "--threads", "2"], "from 1 to 64"),
        (["--copy", "/no/such/file"], "No such file"),
        (["--copy", "/proc/cpuinfo"], "the guest has its own"),
        (["--kernel", "/bin/true"], "it is not a kernel"),
        (["--kernel", "/etc/passwd"], "neither a vmlinux nor a bzImage"),
        (["--set", "system.memory=16M"], "need system.memory="),
        (["--max-insts", "lots"], "--max-insts must be a whole number"),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_before_boot(tmp_path, options, expected):
    done = wrongpath("run", *options, "true", cwd=tmp_path)
    assert done.returncode == 2
    assert expected in done.stderr.decode()
