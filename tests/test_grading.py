"""wrongpath lab grade, on a class of our own making."""

import csv
import json

import pytest
from support import wrongpath
from test_labs import solved
from wrongpath.experiments.trials import secret_for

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
    assert {name for name, each in marks.items() if each["score"]} == {"honest", "=also honest"}
    assert marks["honest"]["passed"]
    assert len({each["seed"] for each in marks.values()}) == len(marks) == 12
    problems = {
        "loops": "after the limit of 20,000,000 instructions",
        "crashes": "crashed with signal 11",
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
