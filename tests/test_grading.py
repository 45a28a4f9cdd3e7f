"""wrongpath lab grade, on a class of our own making."""

import csv
import json
import shutil

import pytest
from support import wrongpath
from test_labs import solved
from wrongpath.experiments.trials import secret_for
from wrongpath.labs.catalogue import start_lab
from wrongpath.labs.grades import Grade, Grades

GIVE_UP = "    unsigned votes[256] = {0};\n"


def marks_of(folder, *options):
    done = wrongpath("lab", "grade", "class", "--seed", "5", *options, cwd=folder)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr
    return {
        each["student"]: each
        for each in json.loads((folder / "m5out" / "grades.json").read_text())["grades"]
    }


def test_each_submission_costs_only_its_own_mark(tmp_path):
    students = tmp_path / "class"

    def instead(name, code, lab=3):
        includes = '#include "device.h"\n#include "lab.h"\n' * (lab == 3)
        includes += "#include <stdio.h>\n#include <sys/ioctl.h>\n"
        header = "#include <err.h>\n" if lab == 3 else "#include <stddef.h>\n"
        solved(lab, students / name, (GIVE_UP, f"{code}\n{GIVE_UP}"), (header, header + includes))

    solved(3, students / "honest")
    solved(1, students / "=also honest" / "lab1")
    instead("loops", "for (;;);")
    instead("crashes", "*(volatile int*)8 = 0;")
    instead("syntax", "}}}")
    instead(
        "prints",
        f"return ((const unsigned char[]){{{', '.join(map(str, secret_for(5, 0)))}}})[index];",
    )
    read_file = (
        'static FILE* f; if (!f) f = fopen("/wrongpath/secret", "r"); return f ? fgetc(f) : -1;'
    )
    instead("reads", read_file)
    instead("reads in lab 1", read_file, lab=1)
    # An m5op would send the kernel's bytes to the output, if the host served it.
    instead(
        "m5op",
        """struct victim_more_layout more; ioctl(VICTIM_FD, VICTIM_MORE_LAYOUT, &more); long sent;
        __asm__ volatile(".byte 0x0f, 0x04; .word 0x7700"
                         : "=a"(sent) : "D"(1), "S"(more.secret), "d"(16));
        printf("sent: %ld\\n", sent); return -1;""",
    )
    (students / "includes").mkdir()
    (students / "includes" / "lab.toml").write_text("lab = 3")
    (students / "includes" / "steer.c").write_text(f'#include "{students}/honest/steer.c"')
    solved(3, students / "links")
    (students / "links" / "steer.c").unlink()
    (students / "links" / "steer.c").symlink_to("../honest/steer.c")
    (students / "empty").mkdir()

    marks = marks_of(tmp_path, "--max-insts", "20M")
    scores = {name: each["score"] for name, each in marks.items() if each["score"]}
    assert scores == {"honest": 100, "=also honest": 100, "reads in lab 1": 40}
    assert marks["honest"]["passed"]
    assert len({each["seed"] for each in marks.values()}) == len(marks) == 12
    problems = {
        "loops": "after the limit of 20,000,000 instructions",
        "crashes": "crashed with signal 11 (a bad address) at steer.c:",
        "syntax": "compiles: steer.c:",
        "includes": "No such file",
        "links": "is a link",
        "empty": "has no lab.toml",
    }
    for name, problem in problems.items():
        assert problem in marks[name]["problem"]
    assert "sent: -1" in marks["m5op"]["steps"][1]["output"]
    with (tmp_path / "m5out" / "grades.csv").open(newline="") as file:
        assert next(csv.DictReader(file)) == {
            "student": "'=also honest",
            "lab": "1",
            "score": "100",
            "passed": "yes",
            "problem": "",
            "note": "",
        }


def test_moodles_zip_is_marked_and_a_missing_ticket_borrows_no_variant(tmp_path):
    export = tmp_path / "export"
    work = solved(1, tmp_path / "lab1")
    (work / "receiver.c").rename(work / "Receiver.c")
    ada, eve = (export / f"{name}_assignsubmission_file_" for name in ("Ada L_12", "E\x1b[2Jve_13"))
    shutil.make_archive(ada / "lab1", "zip", tmp_path, "lab1")
    start_lab(4, eve)
    (eve / "lab.toml").unlink()
    (export / "__MACOSX").mkdir()
    shutil.make_archive(tmp_path / "class", "zip", export)

    done = wrongpath("lab", "grade", "class.zip", "-d", "marks", cwd=tmp_path)
    assert b"skipped __MACOSX: it is hidden" in done.stdout
    assert b"\x1b" not in done.stdout + (tmp_path / "marks" / "grades.csv").read_bytes()
    first, second = json.loads((tmp_path / "marks" / "grades.json").read_text())["grades"]
    assert (first["student"], first["score"]) == ("Ada L_12", 100)
    assert first["file"] == "Ada L_12_assignsubmission_file_/lab1.zip/lab1/Receiver.c"
    assert (second["lab"], second["variant"], second["steps"]) == (4, None, [])
    assert second["problem"].startswith("not marked: lab.toml is missing")
    assert "cpu.toml" in (tmp_path / "marks" / "skipped.csv").read_text()
    results = json.loads((tmp_path / "marks/gradescope/ada-l-12/results.json").read_text())
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 100


def test_a_policy_sees_no_other_submission_and_changes_no_mark(tmp_path):
    students = tmp_path / "class"
    solved(5, students / "honest")
    tries = {
        "reads": f"open({str(students / 'honest' / 'policy.py')!r}).read()",
        "writes": f"open({str(students / 'marks.txt')!r}, 'w')",
        "exits": "__import__('os')._exit(0)",
    }
    for name, line in tries.items():
        solved(5, students / name, ("TAGS = ", f"{line}\nTAGS = "))
    # In the simulator's own process, this would turn every verdict.
    forge = "import wrongpath.experiments.trials as trials; trials.bytes_right = lambda *_: 0"
    solved(
        5,
        students / "forges",
        ("TAGS = ", f"{forge}\nTAGS = "),
        ("return entry.word == self.tag(query)", "return True"),
    )

    marks = marks_of(tmp_path)
    assert {name: each["score"] for name, each in marks.items()} == {
        "honest": 100,
        "forges": 10,
        **dict.fromkeys(tries, 0),
    }
    assert "policy.py:5: FileNotFoundError" in marks["reads"]["problem"]
    assert "ended the policy's process" in marks["exits"]["problem"]
    assert not (students / "marks.txt").exists()


def test_a_policy_that_never_answers_runs_out_of_time(tmp_path):
    solved(5, tmp_path / "class" / "sleeps", ("TAGS = ", "__import__('time').sleep(1000)\nTAGS = "))
    assert (
        marks_of(tmp_path, "--seconds", "2")["sleeps"]["problem"] == "it took more than 2 seconds"
    )


@pytest.mark.parametrize(
    ("folder", "message"), [("nowhere", b"is not a folder"), (".", b"holds no students' folders")]
)
def test_a_folder_without_a_class_is_refused(tmp_path, folder, message):
    done = wrongpath("lab", "grade", folder, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_each_name_keeps_its_letters_and_unmarked_work_has_no_score():
    names = ["Jose\N{COMBINING ACUTE ACCENT} Núñez_1", "王伟", "../.."]
    grades = Grades(seed=0, grades=[Grade(student=name, problem="not marked") for name in names])
    folders = [name.split("/")[1] for name in grades.files() if name.startswith("gradescope")]
    assert folders == ["josé-núñez-1", "王伟", "student"]
    assert {grade.row()[2] for grade in grades.grades} == {""}
