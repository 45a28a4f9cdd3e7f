"""wrongpath audit"""

import json

import pytest
from support import program_job, skylake, subject, wrongpath
from wrongpath.auditing.crossings import count_crossings
from wrongpath.auditing.steering import PAIRS, try_steering
from wrongpath.auditing.two_secrets import first_difference
from wrongpath.experiments.trials import secret_for
from wrongpath.guest.image import Job
from wrongpath.machine.setup import Setup
from wrongpath.policies import find_policy
from wrongpath.recording.subject import Subject


def test_two_secrets_first_differ_at_the_gadgets_load_and_under_ibrs_nowhere():
    found = first_difference(subject("user-kernel"))
    assert (found.path, found.symbol, found.state) == (
        "wrong",
        "planted_gadget+0x9",
        ["cache", "TLB"],
    )
    byte = secret_for(0, 0)[0]
    assert found.addresses[1] - found.addresses[0] == ((byte ^ 0xFF) - byte) * 4160
    assert first_difference(subject("user-kernel", mode=1)).path == "none"


@pytest.mark.parametrize(
    ("how", "path", "where"),
    [("leaky", "wrong", "victim+"), ("fenced", "none", ""), ("careless", "committed", "main+")],
)
def test_a_users_own_victim_is_audited_by_its_secrets_symbol(
    tmp_path, own_attack, how, path, where
):
    assert (
        wrongpath("audit", "--secret", "password", "--", own_attack, how, cwd=tmp_path).returncode
        == 0
    )
    (finding,) = json.loads((tmp_path / "m5out" / "audit.json").read_text())["programs"]
    assert finding["difference"]["path"] == path
    assert finding["difference"]["symbol"].startswith(where)


def test_a_store_on_a_wrong_path_shows_the_secret_too():
    found = first_difference(Subject.of_job(Setup(skylake(), program_job("stores"))), "password")
    assert (found.path, found.symbol[:7], found.assembly[:12]) == (
        "wrong",
        "victim+",
        "mov byte ptr",
    )


@pytest.mark.parametrize(
    ("attack", "boundary", "branch", "closed_by"),
    [
        ("user-kernel", "privilege", "planted_dispatch+", 1),
        ("cross-process", "process", "dispatch+", 4),
        ("sibling", "thread", "dispatch+", 2),
    ],
)
def test_predictions_that_another_domain_trained_are_counted_by_branch(
    attack, boundary, branch, closed_by
):
    def misled(mode):
        crossings = count_crossings(subject(attack, mode=mode))
        assert crossings.totals[boundary] <= crossings.predictions
        return sum(
            each.misled
            for each in crossings.branches
            if each.symbol.startswith(branch) and boundary in each.boundaries
        )

    assert misled(0) >= 96
    assert misled(closed_by) == 0


@pytest.mark.parametrize(("options", "chosen"), [("", False), (":fixed_key=true", True)])
def test_a_scrambled_target_misleads_but_is_not_the_trainers_choice(options, chosen):
    found = count_crossings(subject("user-kernel", policy=f"target-encryption{options}")).branches
    (most,) = sorted(
        (each for each in found if each.symbol.startswith("planted_dispatch+")),
        key=lambda each: each.misled,
    )[-1:]
    assert most.misled >= 90
    assert most.chosen == most.misled * chosen


def steered(way, mode=0, policy="builtin"):
    setup = Setup(skylake(), Job("", ()), mode=mode, policy=find_policy(policy))
    return {
        each.pair
        for each in try_steering(setup, only=[(pair, way) for pair in PAIRS])
        if each.steered
    }


OWN, SIBLINGS = {"within a process"}, {"sibling to user", "sibling to kernel"}


@pytest.mark.parametrize(
    ("way", "mode", "policy", "expected"),
    [
        ("BTB", 0, "builtin", set(PAIRS)),
        ("BTB", 1, "builtin", OWN | {"kernel to user", "process to process", "sibling to user"}),
        ("BTB", 2, "builtin", set()),
        ("BTB", 4, "builtin", OWN | SIBLINGS | {"kernel to user"}),
        ("RSB", 2, "builtin", set(PAIRS) - SIBLINGS),
        ("direction", 6, "builtin", set(PAIRS)),
        ("empty RSB", 0, "address-space-tags", OWN),
        ("BTB", 0, "address-space-tags:bits=1", OWN | {"process to process", "sibling to user"}),
        ("history-indexed table", 0, "target-encryption", OWN),
        ("history", 0, "target-encryption", OWN | {"user to kernel", "kernel to user"}),
    ],
)
def test_random_sequences_find_who_can_steer_whom(way, mode, policy, expected):
    assert steered(way, mode, policy) == expected


def test_random_sequences_find_a_flaw_that_the_attacks_miss():
    """The counter wraps only after 256 barriers, and `user-kernel` makes one."""
    assert "user to kernel" not in steered("reused tag", 4, "epoch-ibpb")
    assert "user to kernel" in steered("reused tag", 4, "epoch-ibpb:flush_on_wrap=false")


def test_the_command_audits_a_policy_over_a_workload(tmp_path):
    done = wrongpath(
        "audit",
        "--policy",
        "target-encryption",
        "--workload",
        "pingpong:20",
        "--sequences",
        "4",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert b"process to process" in done.stdout
    assert b"STEERS" in done.stdout
    assert b"predicted targets" in done.stdout
