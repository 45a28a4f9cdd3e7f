"""wrongpath explain"""

import re

import pytest
from support import subject, wrongpath
from wrongpath.experiments.trials import secret_for
from wrongpath.tracing.explain import explain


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
        ("rsb", "in the RSB. That is in another process"),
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
    ("attack", "setup", "step", "stopped_by"),
    [
        ("user-kernel", {"mode": 1}, "Misprediction", "IBRS"),
        ("cross-process", {"mode": 4}, "Misprediction", "IBPB"),
        ("user-kernel", {"linux": "retpoline"}, "Misprediction", "a thunk, such as a retpoline"),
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
