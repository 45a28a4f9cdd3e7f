"""wrongpath hunt: what it finds, what it must not, and what it saves."""

import json
import random
import subprocess

import pytest
from policy_kit import python_policy
from support import results_in, skylake, write, wrongpath
from wrongpath import api
from wrongpath.files import ROOT
from wrongpath.guest.programs import find_program
from wrongpath.hunting.batches import Stages
from wrongpath.hunting.cases import PAIRS, WAYS, Case, Lesson, Victim
from wrongpath.hunting.generation import draw_cases
from wrongpath.hunting.shrinking import shrink
from wrongpath.hunting.stage import Stage, Verdict, judge

SHARES_NOTHING = str(ROOT / "tests" / "programs" / "shares_nothing.cc")
VICTIM = Victim(weak_point="indirect call", start=0x200, honest_target=0xA00, spacing=64)
LESSON = Lesson(kind="indirect jump", at="the weak point", to="the gadget")


def setup_with(cpu="skylake", policy="builtin", **more):
    return api.Setup(api.cpu(cpu), api.Job("", ()), policy=api.find_policy(policy), **more)


def verdicts(setup, pair, ways, size):
    """Of the second batch, whose crowd is small."""
    return [each.verdict for each in Stages.of(setup).try_batch(1, pair, ways, size)]


@pytest.mark.parametrize(
    ("policy", "weakening", "mode", "pair", "way"),
    [
        ("privilege-tags", "tag_btb=false", 2, "user-kernel", "indirect"),
        ("address-space-tags", "bits=1", 0, "cross-process", "indirect"),
        ("target-encryption", "fixed_key=true", 0, "user-kernel", "indirect"),
        ("epoch-ibpb", "bits=0,flush_on_wrap=false", 4, "user-kernel", "indirect"),
        ("history-per-domain", "saved_bits=0", 0, "user-kernel", "history"),
    ],
)
def test_a_weakening_opens_what_the_design_had_closed(policy, weakening, mode, pair, way):
    whole, weakened = (
        verdicts(setup_with(policy=name, mode=mode), pair, [way], size=60)
        for name in (policy, f"{policy}:{weakening}")
    )
    assert (Verdict.CHOSEN in whole, Verdict.CHOSEN in weakened) == (False, True)


@pytest.mark.parametrize(
    ("cpu", "way", "open_row", "closed_row"),
    [
        ("goldencove", "indirect", "eibrs", "ipred-dis"),
        ("skylake", "return", "retpoline", "call-depth"),
        ("zen2", "phantom", "retpoline", "ibpb-entry"),
        ("zen4", "return", "eibrs", "safe-ret"),
    ],
)
def test_it_finds_the_published_flaws_unless_linux_answers_them(cpu, way, open_row, closed_row):
    found = [
        Verdict.CHOSEN
        in verdicts(setup_with(cpu, linux=row, threads=1), "user-kernel", [way], size=60)
        for row in (open_row, closed_row)
    ]
    assert found == [True, False]


def test_bhi_dis_s_leaves_history_to_steer_only_conditional_branches():
    def steered(row):
        stages = Stages.of(setup_with("goldencove", linux=row))
        tried = stages.try_batch(0, "user-kernel", ["history"], 100)
        return {each.case.victim.weak_point for each in tried if each.verdict == Verdict.CHOSEN}

    assert steered("eibrs") >= {"indirect call", "indirect jump", "conditional"}
    assert steered("eibrs-bhi") == {"conditional"}


@pytest.mark.parametrize("pair", PAIRS)
def test_it_finds_nothing_where_nothing_is_shared(pair):
    tried = Stages.of(setup_with(policy=SHARES_NOTHING)).try_batch(1, pair, list(WAYS), 60)
    assert sum(each.armed for each in tried) > 10
    assert Verdict.CHOSEN not in {each.verdict for each in tried}


@pytest.mark.parametrize(
    ("tag", "pair"),
    [
        ("self.numbers.setdefault(query.address_space, len(self.numbers)) % 64", "cross-process"),
        ("self.switches % 16", "cross-process"),
        ("self.crossings % 64", "user-kernel"),
    ],
)
def test_it_finds_a_tag_that_wraps(tmp_path, tag, pair):
    body = f"""
        def __init__(self): self.numbers, self.switches, self.crossings = {{}}, 0, 0
        def tag(self, query): return {tag}
        def train(self, query, entry): entry.word = self.tag(query)
        def allow(self, query, entry): return entry.word == self.tag(query)
        def address_space_changed(self, now): self.switches += 1
        def privilege_changed(self, now): self.crossings += not now.user
    """
    setup = setup_with(policy=str(python_policy(tmp_path, body)))
    tried = Stages.of(setup).try_batch(0, pair, ["indirect"], 110)
    leaking = [each.case for each in tried if each.verdict == Verdict.CHOSEN]
    assert leaking
    assert all(case.kernel_entries or case.processes > 1 for case in leaking)


def test_a_victim_that_misleads_itself_is_no_finding():
    found = verdicts(setup_with(policy="history-per-domain"), "user-kernel", ["history"], size=30)
    assert set(found) - {Verdict.NOTHING} == {Verdict.MERELY_WRONG}


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("121212 484848 121212", Verdict.CHOSEN),
        ("001212 484848 121212", Verdict.CHOSEN),
        ("121212 121212", Verdict.MERELY_WRONG),  # whatever the trainer aims at
        ("121212 000000 121212", Verdict.MERELY_WRONG),  # it cannot reach the other gadget
        ("121212 484848 000000", Verdict.MERELY_WRONG),  # it depends on what came before
        ("333333 cccccc 333333", Verdict.NOTHING),  # the same with both secrets
        ("0000", Verdict.NOTHING),
    ],
)
def test_a_leak_counts_only_if_it_follows_the_secret_and_the_aim(words, verdict):
    case = Case(pair="user-kernel", way="indirect", flip=0, victim=VICTIM)
    assert judge(case, words.split()) == verdict


def test_shrinking_leaves_only_what_is_needed():
    idle = Lesson(kind="jump", at="the NOP before it", to="elsewhere", shift=-4096)
    needed = {"same_loop": True, "more_times": 7, "decoy": True}
    case = Case(
        pair="user-kernel",
        way="indirect",
        flip=0xFFFF_8008_0000_0000,
        victim=VICTIM.model_copy(update={"loop": 400, "nested_calls": 20, "padding": 9}),
        lessons=(idle, LESSON.model_copy(update=needed)),
        kernel_entries=6,
    )
    stage = Stage.of(setup_with())
    small = shrink(stage, case)
    assert stage.try_cases([small]) == [Verdict.CHOSEN]
    assert (len(small.lessons), small.kernel_entries, small.victim.nested_calls) == (1, 0, 0)
    assert small.victim.loop <= 50


def test_the_same_seed_draws_the_same_cases_and_another_does_not():
    one, again, other = (
        draw_cases(skylake(), random.Random(n), "sibling", list(WAYS), 20) for n in (1, 1, 2)
    )
    assert one == again != other


def test_a_finding_is_an_attack_of_its_own(tmp_path):
    only = ["--pairs", "user-kernel", "--ways", "return", "--linux", "retpoline"]
    done = wrongpath("hunt", *only, "--cases", 150, "-d", "out", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    (finding,) = api.read_hunt(tmp_path / "out").findings
    assert (finding.folder, finding.story.outcome) == ("found/user-kernel-return", "leaks")
    assert "LEAKS" in done.stdout.decode()

    folder = (tmp_path / "out" / finding.folder).rename(tmp_path / "moved")
    assert "the weak point:" in (folder / "README.md").read_text()
    rows = ["--modes", "1", "--linux", "retpoline", "--no-firmness"]
    wrongpath("matrix", *rows, "--workloads", "none", "--attacks", "./moved", cwd=tmp_path)
    assert [leak["verdict"] for leak in results_in(tmp_path)["leaks"]] == ["blocked", "leaks"]

    other_aim = api.Matrix([skylake()], attacks=[api.attack(folder, ["other-aim"])], modes=[0])
    assert other_aim.run(tmp_path / "other", jobs=1).leaks[0].bytes_recovered <= 1
    natively = subprocess.run(find_program("attack", str(folder)).executable(), capture_output=True)
    assert (natively.returncode, b"only inside" in natively.stderr) == (2, True)


def test_with_nothing_found_it_says_what_it_tried_and_keeps_an_earlier_hunt(tmp_path):
    write(tmp_path / "m5out" / "found" / "mine" / "notes.txt", "kept")
    done = wrongpath("hunt", "--mode", 1, "--pairs", "user-kernel", "--ways", "indirect,phantom",
                     "--cases", 170, cwd=tmp_path)  # fmt: skip
    assert (done.returncode, b"170 cases" in done.stdout) == (0, True)
    saved = json.loads((tmp_path / "m5out" / "hunt.json").read_text())
    assert (saved["format"], sum(each["cases"] for each in saved["coverage"])) == (1, 170)
    assert [each["armed"] > 50 for each in saved["coverage"]] == [True, False]
    assert (tmp_path / "m5out/earlier/1/found/mine/notes.txt").read_text() == "kept"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pairs", "user-kernal"], "did you mean user-kernel"),
        (["--seconds", "0"], "--seconds"),
        (["--seconds", "5M"], "ambiguous"),
        (["--seconds", "5", "--cases", "5"], "not both"),
        (["--cpu", "excavator", "--mode", "1"], "lacks the MSRs"),
        (["--linux", "eibrs"], "does not offer"),
    ],
)
def test_a_hunt_that_cannot_run_is_not_one_that_found_nothing(tmp_path, arguments, message):
    done = wrongpath("hunt", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr.decode()) == (2, True)
    assert not (tmp_path / "m5out").exists()


@pytest.mark.parametrize(("threads", "said"), [(["--threads", "1"], True), ([], False)])
def test_a_second_thread_that_was_not_wanted_is_said(tmp_path, threads, said):
    """The unknown way ends it before any work."""
    done = wrongpath("hunt", *threads, "--ways", "none", cwd=tmp_path)
    assert (b"two threads for sibling and sibling-kernel" in done.stderr) == said
