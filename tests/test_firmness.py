"""What keeps a verdict from being `blocked`, or from being firm."""

import csv
import json

import pytest
from support import PROGRAMS, RELEASED, results_in, skylake, wrongpath
from wrongpath.experiments import doubts, limits, trials
from wrongpath.experiments.doubts import WINDOW, Result
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.results import Leak, read_results
from wrongpath.explaining.explain import explain
from wrongpath.guest.image import Job
from wrongpath.guest.programs import find_program
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.recording.subject import Subject
from wrongpath.reports.csv_table import write_csv


def detour(meets):
    real = find_program("attack", "same-process")
    common = [source for source in real.manifest.sources if source != "attacker.c"]
    return real.changed(sources=[str(PROGRAMS / "detour.c"), *common], arguments=[f"meets={meets}"])


def under_ibrs(folder, meets, profile=None):
    """The verdict, and the wrong paths that the engine gave up."""
    plan = Matrix([profile or skylake()], attacks=[detour(meets)], modes=[2], firmness=False)
    (leak,) = plan.run(folder, jobs=1).leaks
    assert (leak.bytes_recovered, leak.control_bytes_recovered, leak.firmness) == (0, 16, None)
    return leak, given_up(folder, leak)


def given_up(folder, leak):
    rows = map(str.split, (folder / leak.folder / "stats.txt").read_text().splitlines())
    ends = tuple(f"ended::{end}" for end in limits.ENDS)
    return sum(int(row[1]) for row in rows if row and row[0].endswith(ends))


@pytest.mark.parametrize(
    ("meets", "changes", "cause"),
    [
        ("avx", {}, "`vmovdqu64 zmm0, zmmword ptr [rdi]`, which the engine lacks, at gadget_with"),
        ("garbage-after-secret", {}, "`kxorw k1, k1, k1`, which the engine lacks"),
        ("long-string", {"dram__latency": 2000}, "a limit of the engine, at long_string"),
    ],
    ids=["gadget", "garbage after the secret", "limit"],
)
def test_a_victim_that_meets_a_limit_of_the_engine_is_not_blocked(tmp_path, meets, changes, cause):
    leak, _ = under_ibrs(tmp_path, meets, skylake(**changes))
    assert leak.verdict == "inconclusive"
    assert f"wrong paths stopped at {cause}" in leak.message


@pytest.mark.parametrize(("meets", "fewest"), [("garbage", 90), ("avx-twice", 1)])
def test_garbage_and_stray_paths_cost_no_verdict(tmp_path, meets, fewest):
    leak, abandoned = under_ibrs(tmp_path, meets)
    assert (leak.verdict, abandoned >= fewest) == ("blocked", True)


def test_explain_does_not_call_such_a_victim_blocked_either():
    story = explain(Subject.of_program(detour("avx"), Setup(skylake(), Job("", ()), mode=2)))
    assert (story.outcome, story.near_misses) == ("inconclusive", ["engine"])
    assert "vmovdqu" in story.summary


@pytest.mark.parametrize(("branch", "verdict"), [(0x10, "inconclusive"), (0x20, "blocked")])
def test_even_garbage_counts_behind_the_branch_that_leaks_without_protection(branch, verdict):
    fields = {"cpu": "x", "mode": 1, "pti": False, "attack": "a"}
    garbage = limits.Abandoned(0x99, "it", (branch,), garbage=True, read_secret=False)
    control = Leak(**fields, bytes_recovered=16, witness=[{"branch": "0x10"}])
    judged = trials.judge(
        trials.Attempt(Leak(**fields), "", abandoned=(garbage,)), trials.Attempt(control, "")
    )
    assert judged.verdict == verdict


@pytest.mark.parametrize("padding", [b"\0" * 200, b"\0" * 201, b"\xcc" * 200, b""])
def test_generated_code_is_not_taken_for_garbage_whatever_pads_it(padding):
    assert not limits.is_inside_an_instruction(padding + bytes.fromhex("c5fa6f07c3"), len(padding))


def profile_with(folder, text):
    (folder / "mine.toml").write_text(f'format = 1\nbase = "skylake"\n{text}')
    return load_profile(str(folder / "mine.toml"))


@pytest.mark.parametrize(
    ("mark", "doubted"), [("assumed", True), ("fitted", True), ("source", False)]
)
def test_a_profiles_marks_say_what_is_in_doubt(tmp_path, mark, doubted):
    profile = profile_with(tmp_path, f'isolation.thread_tags = {{ value = true, {mark} = "x" }}')
    assert (("isolation.thread_tags", False) in doubts.other_readings(profile)) == doubted


def test_a_fitted_wait_for_locked_results_is_in_doubt(tmp_path):
    profile = profile_with(tmp_path, 'core.early_locked_results = { value = false, fitted = "x" }')
    assert ("core.early_locked_results", True) in doubts.other_readings(profile)


def test_what_the_user_has_set_is_not_in_doubt():
    assert "spec_ctrl.ibrs_erases" not in dict(
        doubts.other_readings(skylake(spec_ctrl__ibrs_erases=True))
    )


ERASES, UNDERFLOW = "spec_ctrl.ibrs_erases", "rsb.underflow"
DOUBTFUL = """
core.squash_cycles = { value = 8, assumed = "x" }
spec_ctrl.ibrs_erases = { value = true, assumed = "x" }
isolation.thread_tags = { value = false, assumed = "x" }
rsb.underflow = { value = "fallback", assumed = "x" }
"""


@pytest.mark.parametrize(
    ("leaks", "expected"),
    [
        (lambda changes: changes.get(WINDOW, 8) >= 19, ["core.squash_cycles=19"]),
        (lambda changes: changes.get(WINDOW, 8) >= 33, []),
        (lambda changes: changes.get(UNDERFLOW) == "wrap", ["rsb.underflow=wrap"]),
        (
            lambda changes: ERASES in changes and "isolation.thread_tags" not in changes,
            ["spec_ctrl.ibrs_erases=false"],
        ),
        (
            lambda changes: ERASES in changes and changes.get(WINDOW, 8) >= 10,
            ["core.squash_cycles=10 and spec_ctrl.ibrs_erases=false"],
        ),
    ],
    ids=["window", "far off", "choice", "not hidden by a protective reading", "only together"],
)
def test_the_search_finds_the_least_change_that_leaks(tmp_path, leaks, expected):
    found = doubts.assess(
        profile_with(tmp_path, DOUBTFUL),
        lambda changes: Result.LEAKS if leaks(changes) else Result.HOLDS,
    )
    assert list(map(str, found.leaks_if)) == expected
    assert found.grade == ("fragile" if expected else "firm")


def test_a_firm_verdict_costs_one_run_and_a_run_without_a_verdict_is_not_firm(tmp_path):
    profile, runs = profile_with(tmp_path, DOUBTFUL), []
    firm = doubts.assess(profile, lambda each: runs.append(each) or Result.HOLDS, {UNDERFLOW})
    assert (firm.grade, len(runs), runs[0][WINDOW], runs[0][ERASES]) == ("firm", 1, 32, False)
    assert doubts.assess(profile, lambda each: Result.UNCLEAR).grade == "unknown"


def test_an_attack_that_a_few_more_cycles_would_let_through_says_how_many(tmp_path):
    """Without its delay, the victim's branch resolves just before the gadget's second load."""
    attack = find_program("attack", "same-process").changed(arguments=["no-delay"])

    def leak_with(cycles, firmness=False):
        profile = skylake(core__squash_cycles=cycles)
        plan = Matrix([profile], attacks=[attack], modes=[0], firmness=firmness)
        return plan.run(tmp_path, jobs=1).leaks[0]

    leak = leak_with(0, firmness=True)
    (flip,) = leak.firmness.leaks_if
    needed = int(str(flip).removeprefix(f"{WINDOW}="))
    assert (leak.verdict, leak.bytes_recovered) == ("inconclusive", 0)
    assert [leak_with(n).verdict for n in (needed - 1, needed)] == ["inconclusive", "leaks"]


def test_a_fragile_verdict_says_so_everywhere(tmp_path):
    profile_with(tmp_path, 'spec_ctrl.ibrs_erases = { value = true, assumed = "by DragonFly" }')
    plan = ["--cpu", "mine.toml", "--workloads", "none", "--attacks", "cross-process"]
    text = wrongpath("matrix", *plan, "--modes", "1,4", cwd=tmp_path).stdout.decode()
    assert text.count("blocked (fragile)") == 1
    caveat = "leaks with spec_ctrl.ibrs_erases=false (the profile has true, assumed: by DragonFly)"
    assert f"mine, mode 1, cross-process: it {caveat}" in text
    assert caveat in (tmp_path / "m5out" / "report.html").read_text()
    fragile, firm = results_in(tmp_path)["leaks"]
    assert (fragile["verdict"], firm["verdict"]) == ("blocked", "blocked")
    assert f"{ERASES}=false" in firm["firmness"]["tried"]
    with (tmp_path / "m5out" / "results.csv").open() as file:
        rows = [(row["firmness"], row["leaks_if"]) for row in csv.DictReader(file)]
    assert rows == [("fragile", f"{ERASES}=false"), ("firm", "")]


def test_results_from_before_firmness_have_a_blank_there(tmp_path):
    path = RELEASED / "0.1.0.json"
    assert json.loads(path.read_text())["leaks"]
    write_csv(read_results(path), tmp_path / "old.csv")
    with (tmp_path / "old.csv").open() as file:
        assert {(row["firmness"], row["leaks_if"]) for row in csv.DictReader(file)} == {("", "")}
