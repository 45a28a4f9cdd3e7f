"""Predictors other than the vendor's: what they learn, and that policies still guard them."""

import functools
import random

import pytest
from support import booted, finish, leaks_of, shell_job, simulate, skylake, write, wrongpath
from wrongpath import api
from wrongpath._engine import BRANCH_KINDS, PredictorBench
from wrongpath.machine.streams import Streams

ALWAYS_TAKEN = """
    #include "cpu/pred/design.hh"
    using namespace wp;
    using namespace wp::pred;

    struct Mine : DirectionDesign {
        struct History {};
        struct Ticket {};
        using DirectionDesign::DirectionDesign;
        bool predict(u64, const History&, Ticket&) const { return true; }
        void follow(History&, const Followed&) const {}
        void train(const Ticket&, bool) {}
        Table<u8> unused{*this, {.entries = 10, .bits = 3}};
    };
    WRONGPATH_PREDICTOR(Mine);
"""
BOTH = {"direction__kind": "tage-sc-l", "indirect__kind": "ittage"}
CONDITIONAL, INDIRECT = map(BRANCH_KINDS.index, ("conditional", "indirect_jump"))


def setup_with(policy=None, **keys):
    return api.Setup(skylake(**keys), api.Job("", ()), policy=policy and api.find_policy(policy))


def bench_with(**keys):
    setup = setup_with(**keys)
    bench = PredictorBench(setup.profile.for_engine())
    setup.equip(bench.predictor)
    return bench


def mistakes(kind, directions):
    """The share of them in the second half, for one branch."""
    bench, wrong = bench_with(direction__kind=kind), []
    for taken in directions:
        went = 0x5000 if taken else 0x4001
        wrong.append(bench.execute(0, CONDITIONAL, 0x4000, went, 0x5000) != went)
    return sum(wrong[len(wrong) // 2 :]) / (len(wrong) // 2)


def echoes(distance):
    """Random directions, each pair of runs ending in a repeat of the one so far back."""
    chance, directions = random.Random(1), []
    while len(directions) < 40_000:
        directions += [chance.random() < 0.5, *[True] * (distance - 1)]
        directions.append(directions[-distance])
    return directions


@pytest.mark.parametrize(
    ("kind", "reaches", "misses"), [("gshare", 8, 40), ("perceptron", 0, 0), ("tage-sc-l", 200, 0)]
)
def test_each_sees_as_far_back_as_its_history(kind, reaches, misses):
    assert mistakes(kind, [n % 7 < 3 for n in range(4000)]) == 0
    for distance, wrong_in_each in ((reaches, 0.5), (misses, 1)):
        if distance:
            found = mistakes(kind, echoes(distance)) * (distance + 1)
            assert found == pytest.approx(wrong_in_each, abs=0.25)


def test_a_perceptron_picks_one_direction_out_of_noise_which_gshare_cannot():
    def wrong(kind):
        bench, chance, count = bench_with(direction__kind=kind), random.Random(2), 0
        for turn in range(1500):
            noise = [chance.random() < 0.5 for _ in range(24)]
            for n, taken in enumerate([*noise, noise[0]]):
                pc = 0x4000 + 64 * n
                went = pc + (32 if taken else 1)
                guess = bench.execute(0, CONDITIONAL, pc, went, pc + 32)
            count += guess != went and turn >= 1000
        return count

    assert wrong("perceptron") < 10 < 150 < wrong("gshare")


def test_ittage_learns_a_cycle_of_targets_that_needs_a_long_history():
    cycle = [0x9000] * 40 + [0x9108]

    def wrong(kind):
        run = functools.partial(bench_with(indirect__kind=kind).execute, 0, INDIRECT, 0x4000)
        return [run(target, 0) != target for target in cycle * 100][-10 * len(cycle) :].count(True)

    assert (wrong("ittage"), wrong("vendor") >= 10) == (0, True)


@pytest.mark.parametrize("kib", [8, 64])
@pytest.mark.parametrize(
    ("part", "kind"),
    [("direction", kind) for kind in ("gshare", "perceptron", "tage-sc-l")]
    + [("indirect", "ittage")],
)
def test_each_fills_its_budget(part, kind, kib):
    bits = setup_with(**{f"{part}__kind": kind, f"{part}__size": f"{kib}KiB"}).storage_bits()
    assert 0.9 < bits[part] / (kib * 8192) < 1.001


@pytest.mark.parametrize(
    ("attack", "mode", "policy"),
    [
        ("user-kernel", 1, "builtin"),
        ("cross-process", 4, "builtin"),
        ("cross-process", 0, "target-encryption.cc"),
        ("branchscope", 0, "brb"),
        ("branchscope", 0, "stbpu"),
    ],
)
def test_what_leaks_through_them_is_blocked_as_it_is_for_the_vendors(kept, attack, mode, policy):
    keys = BOTH | {"direction__kind": "perceptron"}
    (leak,) = leaks_of(kept, [attack], skylake(**keys), [mode], policy)
    assert leak.verdict == "blocked"


@pytest.mark.parametrize("kind", ["vendor", "gshare", "perceptron", "tage-sc-l"])
def test_tags_and_saved_state_keep_one_process_from_anothers_directions(tmp_path, kind):
    tags = """
        from wrongpath.policies import Policy, on
        class Tags(Policy):
            @on("direction")
            def train(self, query, entry): entry.word = query.address_space
            @on("direction")
            def allow(self, query, entry): return entry.word == query.address_space
    """

    def guesses(policy):
        bench, seen = bench_with(policy=policy, direction__kind=kind), []
        for process, turns in ((1, 300), (2, 0), (1, 0)):
            bench.set_privilege(0, False)
            bench.set_address_space(0, process)
            bench.set_privilege(0, True)
            for _ in range(turns):
                bench.execute(0, CONDITIONAL, 0x4000, 0x5000, 0x5000)
            if not turns:
                seen.append(bench.execute(0, CONDITIONAL, 0x4000, 0x5000, 0x5000) == 0x5000)
        return seen

    assert guesses(None) == [True, True]
    assert not guesses(str(write(tmp_path / "tags.py", tags)))[0]
    if kind not in ("gshare", "perceptron"):  # which lean on the history that a switch has cleared
        assert guesses("brb:whole=true") == [False, True]


def test_shortcuts_and_checkpoints_change_no_cycle(tmp_path):
    job = shell_job("seq 60 | sort -r; m5 checkpoint; seq 60 | md5sum")
    whole = simulate(tmp_path / "a", job, skylake(**BOTH))
    plain = simulate(tmp_path / "b", job, skylake(**BOTH, sim__shortcuts=False))
    checkpoint = api.load_checkpoint(next((tmp_path / "a").glob("cpt.*")))
    rest = finish(checkpoint.restore(checkpoint.setup(), tmp_path / "c", Streams()))
    assert whole.outcome.region.cycles == plain.outcome.region.cycles == rest.outcome.region.cycles


def test_ones_own_is_one_file_and_an_edit_of_it_is_seen(tmp_path):
    def cell():
        profile = skylake(direction__kind=str(tmp_path / "mine.cc"))
        plan = api.Matrix([profile], [api.workload("syscall", 50)], modes=[0])
        return plan.run(tmp_path / "out", jobs=1).cells[0]

    write(tmp_path / "mine.cc", ALWAYS_TAKEN)
    taken = cell()
    write(tmp_path / "mine.cc", ALWAYS_TAKEN.replace(".bits = 3", ".bits = 4"))
    assert [each.predictor_storage_bits["direction"] for each in (taken, cell())] == [30, 40]
    assert taken.mpki["conditional"] > 20


@pytest.mark.parametrize(("data", "include"), [("numbers", '"link.h"'), ("data", "<link.h>")])
def test_a_file_beside_it_may_have_the_name_of_a_standard_header(tmp_path, data, include):
    write(tmp_path / data, "1\n2\n")
    write(tmp_path / "link.h", "constexpr int own = 3;")
    source = ALWAYS_TAKEN.replace("using namespace wp;", f"#include {include}\nusing namespace wp;")
    design = write(tmp_path / "mine.cc", source.replace("= 3}", "= own}"))
    assert setup_with(direction__kind=str(design)).storage_bits()["direction"] == 30


def test_opening_a_checkpoint_runs_no_predictor_that_it_names(tmp_path):
    mine = str(write(tmp_path / "mine.cc", ALWAYS_TAKEN))
    simulation = booted(tmp_path, shell_job("true"), skylake(direction__kind=mine))
    simulation.run_to(1000)
    path = api.save_checkpoint(simulation)
    with pytest.raises(api.RequestError, match=r"give --set direction\.kind=FILE"):
        api.restore(path, tmp_path / "out")
    assert api.restore(path, tmp_path / "out", profile=simulation.setup.profile).cell.status == "ok"


@pytest.mark.parametrize(
    ("key", "old", "new", "message"),
    [
        ("direction", "return true;", "return truth;", "mine.cc:9: error:"),
        (
            "direction",
            "bool) {}",
            "bool) { *(volatile int*)8 = 1; }",
            "mine.cc:11: train() crashed",
        ),
        ("direction", "WRONGPATH_PREDICTOR(Mine);", "", "lacks the line WRONGPATH_PREDICTOR"),
        ("indirect", "", "", "mine.cc:5: this is a predictor for direction.kind"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, key, old, new, message):
    write(tmp_path / "mine.cc", ALWAYS_TAKEN.replace(old, new))
    words = ["--set", f"{key}.kind=mine.cc", "--workloads", "syscall", "--attacks", "none"]
    done = wrongpath("matrix", *words, cwd=tmp_path)
    assert (done.returncode, message in done.stderr.decode()) == (2, True), done.stderr
    assert not (tmp_path / "m5out").exists()
