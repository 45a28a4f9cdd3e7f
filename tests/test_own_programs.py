"""Commands, C++, windows and programs that run together, as workloads."""

import subprocess

import pytest
from support import results_in, skylake, write, wrongpath
from wrongpath import api
from wrongpath.cli.workloads import parse_workloads
from wrongpath.experiments.outputs import Hashed, differ
from wrongpath.guest.program_jobs import job_for
from wrongpath.machine.streams import Tail

PHASES = """
    #include <cstdio>
    #include <string>
    #include <unistd.h>
    #include <vector>
    int main(int, char** argv) {
        std::vector<long> sums(64);
        for (long n = std::stol(argv[1]); n-- > 0;) ++*static_cast<volatile long*>(&sums[n % 64]);
        std::printf("%ld\\n", sums[0]), std::fflush(stdout);
        for (long n = std::stol(argv[2]); n-- > 0;) getppid();
    }
"""


def cells_of(tmp_path, manifest, modes=(0, 4), **plan):
    write(tmp_path / "mine" / "manifest.toml", manifest)
    matrix = api.Matrix([skylake()], [api.workload(tmp_path / "mine")], modes=modes, **plan)
    return matrix.run(tmp_path / "out", jobs=1).cells


def output_of(tmp_path, cell):
    return (tmp_path / "out" / cell.folder / "output.txt").read_text()


def test_a_command_gets_its_folder_copies_variables_and_input(tmp_path):
    write(tmp_path / "mine" / "job.sh", 'cat own ../far; echo "$WHO $1"; wc -l')
    for name, text in {"mine/own": "a\n", "far": "b\n", "mine/in put": "1\n2\n3\n"}.items():
        write(tmp_path / name, text)
    manifest = """
        command = ["busybox", "sh", "job.sh", "{iterations}"]
        iterations = 7
        copy = ["../far"]
        env = { WHO = "me, too" }
        stdin = "in put"
    """
    plain, barred = cells_of(tmp_path, manifest)
    assert output_of(tmp_path, barred) == "a\nb\nme, too 7\n3\n"
    assert (barred.output, barred.loss_percent > 5) == (plain.output, True)


@pytest.mark.parametrize(("setting", "status"), [("", "failed"), ("check_output = false", "ok")])
def test_a_row_that_prints_something_else_fails(tmp_path, setting, status):
    command = 'command = "busybox cat /proc/sys/machdep/spectre_mitigation"'
    plain, barred = cells_of(tmp_path, f"{command}\n{setting}")
    assert (plain.status, barred.status) == ("ok", status)
    assert ("prints something else" in barred.message) == (barred.loss_percent is None)


def test_outputs_that_were_cut_short_are_compared_as_far_as_both_go():
    def output(*pieces):
        stream = Hashed(Tail())
        for piece in pieces:
            stream.write(piece)
        return stream.output(cut_short=True)

    assert not differ(output(b"abc", b"defghij"), output(b"abcde"))
    assert differ(output(b"abc", b"defghij"), output(b"abcXe"))


def test_a_window_measures_just_its_instructions_of_a_program_in_cpp(tmp_path):
    write(tmp_path / "mine" / "main.cc", PHASES)
    start = 'sources = ["main.cc"]\narguments = [320000, 100000000]\nmeasure = "20k"\n'
    computes, calls = (cells_of(tmp_path, f'{start}skip = "{n}"')[1] for n in ("1M", "4M"))
    assert (computes.user_instructions, calls.user_instructions) == (20_000, 20_000)
    assert (computes.kernel_entries, calls.kernel_entries > 2000) == (0, True)
    assert computes.loss_percent < 1 < 100 < calls.loss_percent
    assert output_of(tmp_path, calls) == "5000\n"


def test_a_program_that_ends_before_its_window_fails(tmp_path):
    (cell,) = cells_of(tmp_path, 'command = ["busybox", "true"]\nskip = "1G"', modes=[0])
    assert (cell.status, "skip need" in cell.message) == ("failed", True)


@pytest.mark.parametrize("placement", ['time_slice = "100us"', 'share = "siblings"'])
def test_programs_that_run_together_each_get_a_loss(tmp_path, placement):
    write(tmp_path / "main.cc", PHASES)
    for name, arguments in {"quiet": [640_000, 0], "busy": [64, 1000]}.items():
        manifest = f'sources = ["../main.cc"]\narguments = {arguments}'
        write(tmp_path / name / "manifest.toml", manifest)
    _, cell = cells_of(tmp_path, f'programs = ["../quiet", "../busy"]\n{placement}', modes=[0, 1])
    quiet, busy = (each.loss_percent for each in cell.programs)
    assert output_of(tmp_path, cell).startswith("10000\n1\n")
    assert (cell.threads, quiet < 30, busy > 100) == (1 + ("siblings" in placement), True, True)
    assert cell.harmonic_loss_percent == pytest.approx((quiet + busy) / 2, abs=0.01)


def test_a_program_that_measures_itself_does_not_sleep_through_its_turns(tmp_path):
    _, cell = cells_of(tmp_path, 'programs = ["syscall:2000", "busybox seq 500"]', modes=[0, 1])
    assert cell.programs[0].loss_percent > 200


def test_a_shorter_slice_switches_more_often(tmp_path):
    def switches(time):
        manifest = f'programs = ["busybox seq 900", "busybox seq 901"]\ntime_slice = "{time}"'
        return cells_of(tmp_path, manifest, modes=[0])[0].kernel_entries

    assert switches("20us") > switches("1s") + 100


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("", "exactly one of sources, command and programs"),
        ('command = ["nowhere-at-all"]', "nowhere-at-all: no such program"),
        ('command = ["gone"]\npackages = "gone-tools"', "apt-get install gone-tools"),
        ('command = "sort <in"', "use sh -c"),
        ('command = ["true"]\ncopy = ["gone"]', "copy: there is no 'gone'"),
        ('command = ["true"]\nstdin = "gone"', "stdin: there is no file"),
        ('command = ["true"]\nenv = ["A"]', "NAME=VALUE"),
        ('command = ["true"]\nenv = { A = 1.10 }', "must be in quotes"),
        ('command = ["true"]\niterations = 3', "{iterations}"),
        ('command = ["true"]\nskip = "1,5M"', "ambiguous"),
        ('command = ["true"]\nskip = "60G"', "raise --max-insts"),
        ('command = ["true"]\ncopies = []', "extra inputs"),
        ('programs = ["syscall", "syscall"]\ntime_slice = 5', "without a unit"),
        ('comand = ["true"]', "did you mean command"),
        ('programs = ["syscall", "./"]', "cannot run beside another"),
        ('programs = ["syscall", "sycsall"]', "unknown workload"),
    ],
)
def test_a_mistake_is_refused_with_its_file_before_any_work(tmp_path, manifest, cause):
    with pytest.raises(api.RequestError) as caught:
        cells_of(tmp_path, manifest)
    assert str(caught.value).startswith(f"{tmp_path}/mine/manifest.toml: ")
    assert (cause in str(caught.value), (tmp_path / "out").exists()) == (True, False)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("syscall:1,000,busybox seq 3", ["syscall", "busybox seq 3"]),
        ("sort -t, -k2 a,lua:2", ["sort -t, -k2 a", "lua"]),
        ("cut -f1,2 a, busybox true", ["cut -f1,2 a", "busybox true"]),
        ("sqlite3 :memory: 'select 1,true false'", ["sqlite3 :memory: 'select 1,true false'"]),
        ("./my work,/bin/true", ["my work", "/bin/true"]),
    ],
)
def test_names_folders_and_command_lines_are_told_apart(tmp_path, monkeypatch, text, names):
    write(tmp_path / "my work" / "manifest.toml", 'command = ["true"]')
    monkeypatch.chdir(tmp_path)
    assert [each.name for each in parse_workloads(text)] == names


def test_a_command_line_gets_the_files_that_it_names(tmp_path):
    write(tmp_path / "my.txt", "b\na\n")
    words = ["--workloads", "sort ./my.txt", "--modes", "0", "--attacks", "none"]
    assert wrongpath("matrix", *words, cwd=tmp_path).returncode == 0
    (cell,) = results_in(tmp_path)["cells"]
    assert (tmp_path / "m5out" / cell["folder"] / "output.txt").read_text() == "a\nb\n"


@pytest.mark.parametrize("program", api.suite(), ids=lambda each: each.name)
def test_each_of_the_suite_runs_about_a_hundred_million_instructions(tmp_path, program):
    job = job_for(program)
    run = api.run(api.Setup(skylake(), job, detailed=False), tmp_path)
    assert (run.cell.status, run.cell.exit_status, run.stderr) == ("ok", 0, b"")
    assert 50e6 < run.cell.instructions < 200e6
    if program.name in ("perl", "python", "lua", "xz"):
        native = subprocess.run(job.argv, cwd=job.folder, capture_output=True, check=True)
        assert run.stdout == native.stdout
