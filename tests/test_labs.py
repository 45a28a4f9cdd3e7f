"""The labs' checkers."""

import re
import shutil
import subprocess
import sys

import pytest
from support import wrongpath
from wrongpath.labs import mode_matrix, own_ibrs
from wrongpath.labs.catalogue import LABS, start_lab
from wrongpath.labs.checking import check_lab
from wrongpath.labs.marks import Attempt, CheckOptions
from wrongpath.labs.student_policy import OnBench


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
    assert all(step.passed for step in marks.steps), marks.steps
    assert (marks.score, marks.extra) == (100, 20 * (number == 3))


def test_lab_2s_solution_finds_the_largest_btb(tmp_path):
    marks = check_lab(solved(2, tmp_path), CheckOptions(jobs=1), seed=7)
    assert (marks.passed, "2048" in marks.steps[-1].detail) == (True, True)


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
    ("typed", "loss"),
    [
        *((text, 666.2) for text in ("666,2", "666.2%", " 666,2 %", "~666.2", 666.2)),
        *((text, 2155.5) for text in ("2,155.5%", "2.155,5", "2 155,5", "2\N{NBSP}155.5")),
        ("2,155", 2155),
        ("0,155", 0.155),
        ("\N{MINUS SIGN}0,3", -0.3),
        *((text, None) for text in ("?", "6,6,2", "nan", "")),
    ],
)
def test_lab_4_reads_a_loss_as_people_type_it(typed, loss):
    assert mode_matrix._table({"mode1": {"loss": typed}})[1, "loss"] == loss


def test_lab_4_takes_other_words_or_says_what_it_wants(tmp_path, monkeypatch):
    truth = {
        (mode, attack): "blocked" for mode in mode_matrix.MODES for attack in mode_matrix.ATTACKS
    }
    truth |= {(mode, "loss"): 600 + 33.1 * mode for mode in mode_matrix.MODES}
    truth[1, "user-kernel"] = "leaks"
    monkeypatch.setattr(mode_matrix, "_measure", lambda attempt: truth)
    start_lab(4, tmp_path)
    text = (tmp_path / "answers.toml").read_text().replace('mode = "?"', 'mode = "mode2"')
    text = text.replace('mode1 = { user-kernel = "?"', 'mode1 = { user-kernel = "Leak"')
    for mode in mode_matrix.MODES:
        loss = f"{truth[mode, 'loss']:.1f}".replace(".", ",")
        text = re.sub(rf'(mode{mode} = .*loss = )"\?"', rf'\1"{loss}"', text)
    text = text.replace('"?"', '"block"')

    def marks(old="", new=""):
        (tmp_path / "answers.toml").write_text(text.replace(old, new))
        found = check(tmp_path)
        return found.score, found.first_failure and found.first_failure.detail

    assert marks() == (100, None)
    assert marks("Leak", "maybe") == (
        93,
        """mode1.user-kernel is 'maybe'; write "leaks" or "blocked\"""",
    )
    assert marks('"mode2"', '"IBRS"') == (
        80,
        "cheapest_safe_mode is 'IBRS'; write a mode's number, such as 1",
    )
    assert 'as in loss = "12.5"' in marks('"666,2"', "666,2")[1]


def test_lab_5_refuses_the_easy_ways_out(tmp_path):
    edit = ("return entry.word == self.tag(query)", "return False")
    assert check(solved(5, tmp_path / "a", edit)).first_failure.name == "is cheap on interpreter"
    edit = ("entry.word = tag", "entry.word = query.address_space")
    assert check(solved(5, tmp_path / "b", edit)).first_failure.name == "the policy runs"
    done = wrongpath("lab", "explain", "b", cwd=tmp_path)
    assert done.returncode
    assert b"entry.word has 4 bits in this lab" in done.stderr


KEYS = """
import functools, random
from wrongpath.policies import Policy

{outside}

class Keys(Policy):
    def __init__(self):
        self.keys, self.running = {{}}, [0, 0]

    def key(self, query):
        domain = query.address_space if query.user else 0
        return {key}

    def train(self, query, entry):
        entry.target ^= self.key(query)

    def allow(self, query, entry):
        entry.target ^= self.key(query)
        return True

    def address_space_changed(self, now):
        if now.address_space != self.running[now.thread]:
            self.running[now.thread] = now.address_space
            self.flush("rsb")
"""
NEW_KEY = "setdefault(domain, self.random.getrandbits(32))"


def test_lab_5_counts_a_table_of_keys_against_the_budget(tmp_path):
    start_lab(5, tmp_path)
    (tmp_path / "policy.py").write_text(KEYS.format(outside="", key=f"self.keys.{NEW_KEY}"))
    marks = check(tmp_path)
    assert (marks.score, marks.first_failure.name) == (60, "keeps little state")
    assert "the most of them in self.keys" in marks.first_failure.detail


def on_the_bench(folder, text):
    (folder / "policy.py").write_text(text)
    bench = OnBench()
    attempt = Attempt(folder / "policy.py", 0, 1, CheckOptions(), folder)
    return own_ibrs.sequences_step(own_ibrs.bench_setup(attempt, bench)), own_ibrs.state_step(bench)


@pytest.mark.parametrize(
    ("outside", "key", "holder"),
    [
        ("TABLE = {}", f"TABLE.{NEW_KEY}", "TABLE"),
        ("def kept(table={}): return table", f"kept().{NEW_KEY}", "kept"),
        (
            "drawn = functools.cache(lambda domain: random.getrandbits(32))",
            "drawn(domain)",
            "drawn",
        ),
        ("", "hash((domain, 0x9E3779B1)) % 2**32", None),
    ],
    ids=["global", "default", "cache", "no state"],
)
def test_state_is_found_wherever_a_policy_keeps_it(tmp_path, monkeypatch, outside, key, holder):
    monkeypatch.setattr(own_ibrs, "PROMISES", [("process to process", "reused tag")])
    _, state = on_the_bench(tmp_path, KEYS.format(outside=outside, key=key))
    assert state.passed == (holder is None)
    assert holder is None or f"in {holder};" in state.detail


@pytest.mark.parametrize(
    ("edit", "fewest", "most"),
    [
        (
            (
                "return self.tags.get(query.address_space) if",
                "return 1 + query.address_space % 15 if",
            ),
            2,
            2,
        ),
        (('self.flush("btb", "indirect", where=lambda entry: entry.word == tag)', "pass"), 16, 18),
    ],
    ids=["modulo", "tags reused"],
)
def test_lab_5_shows_the_few_steps_that_beat_a_design(tmp_path, edit, fewest, most):
    text = (LABS[5].folder / "solution" / "policy.py").read_text()
    assert edit[0] in text
    step, state = on_the_bench(tmp_path, text.replace(*edit))
    steps = re.findall(r"^ *\d+\. Process (\d+) .* at (\w+) to (\w+)$", step.output, re.MULTILINE)
    assert (step.passed, state.passed) == (False, True)
    assert fewest <= len(steps) <= most, step.output
    *before, (victim, branch, _) = steps
    chosen = re.search(r"predicted to go to (\w+),", step.output)[1]
    assert any(each != victim and rest == [branch, chosen] for each, *rest in before)


def test_noise_makes_voting_matter(tmp_path):
    once = solved(1, tmp_path, ("ROUNDS = 9", "ROUNDS = 1"))
    assert check(once).score > 85
    assert check(once, noise=True).score < 70


def test_lab_1_gives_marks_for_real_steps_and_none_for_printed_ones(tmp_path):
    assert check(solved(1, tmp_path / "a", ("return best;", "return -1;"))).score == 40
    lab = start_lab(1, tmp_path / "b")
    with (tmp_path / "b" / lab.work).open("a") as file:
        file.write(
            "#include <stdio.h>\n__attribute__((destructor)) static void claim(void) "
            '{ puts("cached: 30\\nflushed: 300\\nevicted: 300"); }'
        )
    marks = check(tmp_path / "b")
    assert (marks.score, marks.first_failure.detail[:28]) == (0, "30 ticks cached, 300 flushed")


WITHOUT_HARDER_PART = ("int leak_past_retpolines(", "int unused(")


@pytest.mark.parametrize(
    ("edit", "step", "score", "said"),
    [
        (("        train();\n", ""), "trains the victim's call", 25, "low 32 bits"),
        (
            ("        flush_line(victim->slot);\n", ""),
            "holds the call up",
            85,
            "flush victim->slot",
        ),
        (
            ("(victim->gadget - victim->dispatch)", "1000"),
            "makes a wrong path read",
            50,
            "gadget's",
        ),
        (("most_voted(votes)", "0"), "recovers the secret", 65, "bytes are right"),
        (("most_voted(votes);", "most_voted(votes)"), "compiles", 0, "steer.c:"),
        (("own_dispatch = (handler*)copy;", ""), "runs to its end", 0, "own_dispatch(&own_gadget"),
        (("memcpy(pages +", "memcpy((char*)NULL +"), "runs to its end", 0, "char* copy = memcpy("),
    ],
    ids=["no training", "no flush", "wrong target", "no reading", "syntax", "null call", "in libc"],
)
def test_lab_3_says_which_step_went_wrong(tmp_path, edit, step, score, said):
    marks = check(
        solved(3, tmp_path, edit, WITHOUT_HARDER_PART), optimise="0" if score == 0 else "2"
    )
    assert marks.first_failure.name.startswith(step)
    assert said in marks.first_failure.detail
    assert marks.score == score


def test_the_harder_part_is_not_passed_by_the_first_attack(tmp_path):
    again = (
        "    const size_t length =",
        "    return leak_byte(victim, index);\n    const size_t length =",
    )
    marks = check(solved(3, tmp_path, again))
    assert (marks.passed, marks.steps[-1].passed, marks.extra) == (True, False, 0)


def test_students_see_what_a_mode_does_to_their_own_attack(tmp_path):
    solved(3, tmp_path, WITHOUT_HARDER_PART)
    checked = wrongpath("lab", "check", "--mode", "1", cwd=tmp_path).stdout.decode()
    assert "FAIL  trains the victim's call" in checked
    assert "the kernel's protection is what stops it" in checked
    told = wrongpath("lab", "explain", "--mode", "1", cwd=tmp_path).stdout.decode()
    assert told.startswith("steer.c on skylake, mode 1: blocked\nStopped by")
    assert "IBRS" in told


def test_starting_again_writes_over_nothing(tmp_path):
    work = solved(1, tmp_path) / "receiver.c"
    before = work.read_text()
    shutil.rmtree(tmp_path / "given")
    done = wrongpath("lab", "start", "1", tmp_path, cwd=tmp_path)
    assert (done.returncode, work.read_text()) == (2, before)


def test_no_hint_blames_code_that_a_crash_kept_from_running(tmp_path):
    edit = ("own_dispatch = (handler*)copy;", "")
    _, crash, *later = check(solved(3, tmp_path, edit, WITHOUT_HARDER_PART), optimise="0").steps
    assert not crash.passed
    assert {step.detail for step in later} == {"the program must first run to its end"}


def test_the_story_of_an_attack_that_never_calls_the_victim_says_so(tmp_path):
    start_lab(3, tmp_path)
    done = wrongpath("lab", "explain", cwd=tmp_path)
    assert b"call victim->serve(index)" in done.stdout + done.stderr
