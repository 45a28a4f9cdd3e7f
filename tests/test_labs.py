"""The labs' checkers."""

import shutil
import subprocess
import sys

import pytest
from support import wrongpath
from wrongpath.labs import mode_matrix
from wrongpath.labs.catalogue import LABS, start_lab
from wrongpath.labs.checking import check_lab
from wrongpath.labs.marks import CheckOptions


def solved(number, folder, *edits):
    lab = start_lab(number, folder)
    text = (lab.folder / "solution" / lab.work).read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / lab.work).write_text(text)
    return folder


def check(folder, **options):
    return check_lab(folder, CheckOptions(jobs=1, **options), seed=1)


@pytest.mark.parametrize(
    ("number", "step"),
    [
        (1, "time_load() tells a hit"),
        (2, "finds the size of the RSB"),
        (3, "has the victim run"),
        (4, "[predicted] is filled in"),
        (5, "blocks user-kernel"),
    ],
)
def test_each_starter_fails_at_its_first_step(tmp_path, number, step):
    assert wrongpath("lab", "start", number, "my lab", cwd=tmp_path).returncode == 0
    done = wrongpath("lab", "check", "my lab", "--jobs", "1", cwd=tmp_path)
    failures = [line for line in done.stdout.decode().splitlines() if line.startswith("FAIL")]
    assert (done.returncode, failures[0].startswith(f"FAIL  {step}")) == (1, True)
    assert b": 0 of 100" in done.stdout
    assert not list((tmp_path / "my lab").rglob("*solution*"))
    assert (LABS[number].folder / "solution" / "README.md").exists()


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize(
    ("compiler", "level", "noise"),
    [("gcc", "0", False), ("gcc", "2", True), ("clang", "0", True), ("clang", "2", False)],
)
def test_each_solution_in_c_passes_with_each_compiler(tmp_path, number, compiler, level, noise):
    marks = check(solved(number, tmp_path), compiler=compiler, optimise=level, noise=noise)
    assert marks.passed, marks.first_failure


def test_lab_4_passes_on_the_students_own_cpu_alone(tmp_path, monkeypatch):
    start_lab(4, tmp_path / "ann")
    subprocess.run(
        [sys.executable, LABS[4].folder / "solution" / "solve.py", tmp_path / "ann"], check=True
    )
    truths = []  # measured for the first check, and kept for the second
    measure = mode_matrix._measure
    monkeypatch.setattr(mode_matrix, "_measure", lambda a: truths.append(measure(a)) or truths[0])
    assert check(tmp_path / "ann").passed
    monkeypatch.setattr(mode_matrix, "_measure", lambda attempt: truths[0])
    slower = (tmp_path / "ann" / "answers.toml").read_text().replace("loss = ", "loss = 1")
    (tmp_path / "ann" / "answers.toml").write_text(slower)
    marks = check(tmp_path / "ann")
    assert (marks.score, marks.first_failure.name) == (70, "the measured losses are right")


def test_lab_5s_solution_passes(tmp_path):
    marks = check(solved(5, tmp_path))
    assert marks.passed, marks.first_failure


@pytest.mark.parametrize(
    ("edit", "step"),
    [
        (("return entry.word == self.tag(query)", "return False"), "is cheap on interpreter"),
        (
            ('self.flush("btb", "indirect", where=lambda entry: entry.word == tag)', "pass"),
            "withstands random sequences",
        ),
        (("entry.word = tag", "entry.word = query.address_space"), "the policy runs"),
    ],
    ids=["no prediction", "tags reused", "too many bits"],
)
def test_lab_5_refuses_the_easy_ways_out(tmp_path, edit, step):
    assert check(solved(5, tmp_path, edit)).first_failure.name == step


def test_noise_makes_voting_matter(tmp_path):
    once = solved(1, tmp_path, ("ROUNDS = 9", "ROUNDS = 1"))
    assert check(once).score > 85
    assert check(once, noise=True).score < 50


@pytest.mark.parametrize(
    ("edit", "step"),
    [
        (("        train();\n", ""), "trains the victim's call"),
        (("(victim->gadget - victim->dispatch)", "1000"), "makes a wrong path read the secret"),
        (("most_voted(votes)", "0"), "recovers the secret"),
        (("most_voted(votes);", "most_voted(votes)"), "compiles"),
    ],
    ids=["no training", "wrong target", "no reading", "syntax"],
)
def test_lab_3_says_which_step_went_wrong(tmp_path, edit, step):
    assert check(solved(3, tmp_path, edit)).first_failure.name == step


def test_starting_again_writes_over_nothing(tmp_path):
    work = solved(1, tmp_path) / "receiver.c"
    before = work.read_text()
    shutil.rmtree(tmp_path / "given")
    done = wrongpath("lab", "start", "1", tmp_path, cwd=tmp_path)
    assert (done.returncode, work.read_text()) == (2, before)
