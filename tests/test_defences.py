"""The hooks for resolutions and for speculative accesses, and the defences that stand on them."""

import pytest
from policy_kit import python_policy
from support import leaks_of, shell_job, simulate, skylake, subject, write
from wrongpath import api
from wrongpath.auditing.two_secrets import first_difference


def policy(tmp_path, *lines):
    return api.find_policy(str(python_policy(tmp_path, "\n".join(lines))))


@pytest.mark.parametrize(
    ("name", "blocks", "lets_through"),
    [
        ("delay-on-miss", "bounds store-bypass meltdown", "branchscope"),
        ("delay-on-miss:shadows=1", "bounds", "store-bypass"),
        ("stt", "bounds user-kernel", "store-bypass meltdown"),
        ("stt:futuristic=1", "store-bypass meltdown", ""),
        ("brb", "branchscope cross-process", "bounds"),
        ("brb:flushes=false", "", "branchscope"),
        ("stbpu", "branchscope cross-process user-kernel", "same-process"),
        ("stbpu:one_token=1", "", "branchscope"),
    ],
)
def test_each_blocks_what_its_paper_covers(kept, name, blocks, lets_through):
    expected = dict.fromkeys(blocks.split(), "blocked") | dict.fromkeys(
        lets_through.split(), "leaks"
    )
    leaks = leaks_of(kept, expected, policy=name)
    assert {leak.attack: leak.verdict for leak in leaks} == expected


@pytest.mark.parametrize("name", ["delay-on-miss", "stt"])
def test_the_audit_finds_no_trace_and_the_story_names_the_policy(name):
    guarded = subject("bounds", policy=name)
    assert first_difference(guarded).path == "none"
    assert api.explain(guarded).stopped_by == f"the policy {name}"


def test_a_hit_that_is_not_quiet_is_a_trace(tmp_path):
    """The attacker's own reloads leave its lines in the L1D, where only their order can change."""
    write(tmp_path / "manifest.toml", 'sources = ["main.c"]')
    source = r"""
        #include <x86intrin.h>
        #include "m5ops.h"
        static volatile unsigned char data[128] = {[64] = 1}, table[4096], limit[64] = {1};
        __attribute__((noinline)) static void look(long at) {
            for (volatile int n = 0; n < 100; ++n) {}
            if (at < limit[0]) (void)table[data[at] % 8 * 64];
        }
        int main(void) {
            for (int n = 0; n < 4096; n += 64) table[n] = 0;
            data[65] = 0;
            wp_watch((const void*)&data[64], 1);
            for (int n = 0; n < 8; ++n)
                _mm_clflush((const void*)limit), _mm_mfence(), look(n / 7 * 64);
        }
    """
    write(tmp_path / "main.c", source)
    loud = policy(tmp_path, "def speculative_load(self, a): a.issue_after = 0 if a.hits else 15")
    paths = [
        first_difference(subject(str(tmp_path), policy=name)).path
        for name in (str(loud.path), "delay-on-miss")
    ]
    assert paths == ["wrong", "none"]


def test_their_costs_emerge_and_are_told_as_held_accesses(tmp_path):
    policies = [api.find_policy(name) for name in ("stt", "stt:futuristic=1", "delay-on-miss")]
    work = api.command("busybox awk 'BEGIN { for (n = 0; n < 500; ++n) a[n * n % 97]++ }'")
    plan = api.Matrix([skylake()], [work], modes=[0], policies=policies)
    spectre, futuristic, delayed = plan.run(tmp_path, jobs=1).cells
    assert 1 < spectre.loss_percent < futuristic.loss_percent
    held = sum(
        side["held_accesses"] for side in (delayed.loss_split.user, delayed.loss_split.kernel)
    )
    assert held > 0.3 * delayed.loss_split.extra_cycles > 0


def test_hooks_that_only_listen_change_no_cycle_and_hear_of_every_branch(tmp_path):
    listening = policy(
        tmp_path,
        "def speculative_load(self, access): self.count('hits', access.hits)",
        "def branch_resolved(self, query, outcome):",
        "    self.count(query.kind)",
        "    self.count('wrong', outcome.predicted != outcome.actual)",
        "    self.count('evicted', outcome.evicted_targets)",
    )
    profile = skylake(btb__entries=256)
    plain, heard = (
        simulate(tmp_path, shell_job("true"), profile, policy=p) for p in (None, listening)
    )
    counts = heard.outcome.region.policy_counts()
    assert heard.outcome.region.cycles == plain.outcome.region.cycles
    assert counts["return"] == pytest.approx(heard.count("committed_0::Return"), abs=10)
    assert counts["wrong"] == pytest.approx(heard.count("mispredicted_0::total"), abs=10)
    assert min(counts["evicted"], counts["hits"]) > 100


def test_stbpu_draws_a_new_token_after_so_many_mispredictions(tmp_path):
    chosen = api.find_policy("stbpu:mispredictions=200")
    run = simulate(tmp_path, shell_job("true"), policy=chosen)
    expected = run.count("mispredicted_0::total") / 200
    assert run.outcome.region.policy_counts()["rekeyings"] == pytest.approx(expected, abs=4)


def test_directions_that_are_encoded_for_each_process_hide_nothing_from_their_owner(tmp_path):
    lines = [
        "@on('direction')",
        "def train(self, query, entry): entry.target ^= 1",
        "@on('direction')",
        "def allow(self, query, entry):",
        "    entry.target ^= DECODES",
        "    return True",
    ]

    def mistakes(decodes):
        chosen = policy(tmp_path, *(line.replace("DECODES", str(decodes)) for line in lines))
        run = simulate(tmp_path, shell_job("true"), policy=chosen)
        return run.count("mispredicted_0::DirectCond")

    assert 3 * mistakes(1) < mistakes(0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("def speculative_load(self, access): access.quiet = True", "only a hit can be"),
        ("def speculative_load(self, access): access.issue_after = 16", "does not exist"),
        ("def speculative_store(self, access): access.taint_until = 1", "value of a store"),
        ("def speculative_loads(self, access): pass", "the hook is speculative_load"),
    ],
)
def test_what_would_have_no_effect_is_refused(tmp_path, line, message):
    with pytest.raises(api.PolicyError, match=rf"mine.py:3: .*{message}"):
        simulate(tmp_path, shell_job("true"), policy=policy(tmp_path, line))
