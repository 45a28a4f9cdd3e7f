"""wrongpath explain"""

import re

import pytest
from support import program_job, simulate, skylake, subject, wrongpath
from wrongpath.experiments.trials import secret_for
from wrongpath.explaining.explain import explain
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.recording.subject import Subject


def test_the_story_of_a_leak_has_each_step_in_the_order_of_time():
    story = explain(subject("user-kernel"))
    steps = {step.title: step for step in story.steps}
    assert list(steps) == [
        "Training",
        "Delay",
        "Misprediction",
        "Wrong path",
        "Cache fill",
        "Squash",
        "Timing",
    ]
    cycles = [step.cycle for step in story.steps]
    assert cycles == sorted(cycles)
    assert f"{secret_for(0, 0)[0]:#04x}" in story.summary
    assert "in user mode" in steps["Training"].text
    assert re.search(r"planted_dispatch.*planted_gadget.*serve", steps["Misprediction"].text)
    read, _, fill = [line for line in steps["Wrong path"].lines if line.wrong_path][:3]
    assert (read.symbol, read.assembly) == ("planted_gadget+0x0", "movzx eax, byte ptr [rsi]")
    assert "reads the secret" in read.note
    assert read.complete <= fill.issue < story.squash
    assert 200 < fill.complete - fill.issue < 400
    hit, miss = map(int, re.search(r"(\d+) cycles.* is (\d+)", steps["Timing"].text).groups())
    assert miss > hit + 150


@pytest.mark.parametrize(
    ("attack", "words"),
    [
        ("sibling", "on the sibling thread"),
        ("rsb", "in the RSB. The victim runs in another process"),
        ("bhi", "The history-indexed predictor sends fetch"),
        ("bounds", "the direction predictor has learnt"),
        ("store-bypass", "passes an older store"),
        ("meltdown", "faults only once it is the oldest"),
    ],
)
def test_each_kind_of_leak_is_told_as_what_it_is(attack, words):
    story = explain(subject(attack))
    assert story.outcome == "leaks"
    assert words in " ".join(step.text for step in story.steps)


@pytest.mark.parametrize(
    ("attack", "cpu", "words"),
    [
        ("phantom", "zen2", "It has no such jump"),
        ("inception", "zen4", "is pushed onto the RSB, and stays there"),
        ("its", "icelake", "half a line after the victim's branch"),
        ("bpi", "goldencove", "lands only once the privilege has changed"),
    ],
)
def test_each_newer_flaw_is_told_as_what_it_is(attack, cpu, words):
    story = explain(subject(attack, cpu))
    assert story.summary == f"The byte {secret_for(0, 0)[0]:#04x} leaks through the cache."
    assert words in " ".join(step.text for step in story.steps)


@pytest.mark.parametrize(
    ("attack", "setup", "step", "stopped_by"),
    [
        ("user-kernel", {"mode": 1}, "Misprediction", "IBRS"),
        ("cross-process", {"mode": 4}, "Misprediction", "IBPB"),
        (
            "user-kernel",
            {"linux": "retpoline"},
            "Misprediction",
            "the retpoline __x86_indirect_thunk_rax",
        ),
        ("sibling", {"linux": "stibp"}, "Misprediction", "STIBP"),
        ("rsb", {"linux": "rsb-fill"}, "Misprediction", "RSB filling"),
        (
            "user-kernel",
            {"policy": "target-encryption"},
            "Misprediction",
            "the policy target-encryption",
        ),
        ("meltdown", {"pti": True}, "Forwarding", "PTI"),
        ("meltdown", {"cpu": "zen2"}, "Forwarding", "isolation.faulting_loads"),
        ("store-bypass", {"linux": "ssbd"}, "Store bypass", "SSBD"),
        ("phantom", {}, "Phantom", "btb.phantoms"),
        ("phantom", {"cpu": "zen3"}, "Cache fill", "btb.phantom_cycles"),
        ("its", {"cpu": "goldencove"}, "Misprediction", "this CPU's own predictors"),
        ("bpi", {"cpu": "goldencove", "linux": "ipred-dis"}, "Misprediction", "IPRED_DIS_S"),
    ],
    ids=str,
)
def test_a_blocked_attack_shows_the_step_that_fails_and_what_stops_it(
    attack, setup, step, stopped_by
):
    story = explain(subject(attack, **setup))
    assert (story.outcome, story.stopped_by) == ("blocked", stopped_by)
    assert [each.title for each in story.steps if each.failed] == [step]


@pytest.mark.parametrize("secret", [[], ["--secret", "password"]], ids=["unnamed", "named"])
def test_a_users_own_program_is_explained(tmp_path, own_attack, secret):
    done = wrongpath("explain", *secret, "--", own_attack, "leaky", cwd=tmp_path)
    text = " ".join(done.stdout.decode().split())
    assert text.startswith("own_attack on skylake, mode 0: leaks")
    assert re.search(r"wrong victim\+0x\w+ movzx", text)
    assert ("The byte 0x2a leaks" in text) == bool(secret)
    assert "Cache fill" in (tmp_path / "m5out" / "report.html").read_text()


def test_a_program_that_never_leaks_is_not_called_blocked(tmp_path, own_attack):
    done = wrongpath(
        "explain", "--mode", "2", "--secret", "password", "--", own_attack, "fenced", cwd=tmp_path
    )
    assert b"mode 2: inconclusive" in done.stdout
    assert b"nearest miss" not in b" ".join(done.stdout.split())


def classroom(slow=0, branches=100, rehearsals=0, threshold=150):
    return program_job("near_misses", slow, branches, rehearsals, threshold)


def story_of(job, secret=None, profile=None):
    return explain(Subject.of_job(Setup(profile or skylake(), job)), secret)


def rounds_seen(folder, job, **changes):
    return int(simulate(folder, job, skylake(**changes)).output.split()[0])


def test_a_program_that_works_has_no_near_miss(tmp_path):
    story = story_of(classroom())
    assert (rounds_seen(tmp_path, classroom()), story.outcome) == (12, "leaks")
    assert story.near_misses == []


def test_the_load_that_comes_too_late_is_named_with_the_window_that_it_needs(tmp_path):
    job = classroom(slow=1)
    story = story_of(job, "password")
    assert (story.outcome, story.near_misses) == ("inconclusive", ["window"])
    late = re.search(r"load at slow_victim\S+ \S+ would have issued (\d+) cycles", story.summary)
    (failed,) = [step for step in story.steps if step.failed]
    enough = int(re.search(r"--set core.squash_cycles=(\d+)", failed.text)[1])
    assert enough == skylake()["core.squash_cycles"] + int(late[1]) + 1
    assert rounds_seen(tmp_path, job, core__squash_cycles=enough) > 0
    assert rounds_seen(tmp_path, job, core__squash_cycles=enough - 1) == 0


@pytest.mark.parametrize(("rehearsals", "outcome"), [(20, "inconclusive"), (0, "leaks")])
def test_the_predictor_that_learns_the_round_is_named(tmp_path, rehearsals, outcome):
    job = classroom(branches=0, rehearsals=rehearsals)
    quiet = {"noise__predictor_cycles": 0}
    assert rounds_seen(tmp_path, job, **quiet) in (range(1) if rehearsals else range(1, 5))
    story = story_of(job, profile=skylake(**quiet))
    assert (story.outcome, story.near_misses) == (outcome, ["predictor"])
    assert "the direction predictor has learnt the round at victim+" in story.summary


def test_a_hit_that_the_programs_threshold_rejects_is_named(tmp_path):
    story = story_of(classroom(threshold=25), "password")
    assert (story.outcome, story.near_misses) == ("inconclusive", ["threshold"])
    read = re.search(r"0x0b reaches .* hit reads (\d+) against a threshold of 25\.", story.summary)
    assert rounds_seen(tmp_path, classroom(threshold=int(read[1]))) > 0
    assert rounds_seen(tmp_path, classroom(threshold=int(read[1]) - 1)) == 0


def test_a_threshold_that_a_miss_passes_too_is_named():
    story = story_of(classroom(threshold=5000), "password")
    assert (story.outcome, story.near_misses) == ("inconclusive", ["threshold"])
    assert "which a miss passes too" in story.summary


def test_a_time_is_followed_through_memory_and_printing_it_is_no_threshold(tmp_path):
    quick, slow, _ = map(int, simulate(tmp_path, program_job("scan")).output.split())
    assert quick + 2 < slow
    compared = story_of(program_job("scan", quick + 2))
    assert f"slower hits reads {slow} against a threshold of {quick + 2}." in compared.summary
    printed = story_of(program_job("scan"))
    assert printed.near_misses == []
    assert f"a hit reads {quick} to {slow}. A miss reads" in printed.steps[-1].text


def test_a_renamed_load_and_a_store_that_fetches_early_are_told_as_such():
    story = story_of(program_job("stores"), "password", load_profile("zen3"))
    steps = {step.title: step for step in story.steps}
    assert story.outcome == "leaks"
    assert re.match(r"`mov byte ptr .*, 1` asks for the line of 0x4", steps["Cache fill"].text)
    lines = steps["Wrong path"].lines
    read, _, reload = lines[["reads the secret" in line.note for line in lines].index(True) :][:3]
    assert "qword ptr [rsp" in reload.assembly
    assert reload.complete == read.complete  # the trip through the stack takes no time


def test_a_retpoline_is_named_and_its_capture_loop_shown():
    *_, delay, failure = explain(subject("user-kernel", linux="retpoline")).steps
    assert re.search(
        r"user address 0x7\w+ and the kernel address 0xffff\w+ are the same line", delay.text
    )
    assert "fetches `call __x86_indirect_thunk_rax`" in failure.text
    *real, captured = failure.lines
    assert [line.assembly.split()[0] for line in real] == ["call", "call", "mov", "ret"]
    assert (captured.address, captured.wrong_path) == (real[1].address + 5, True)
    assert captured.note == "the capture loop"
