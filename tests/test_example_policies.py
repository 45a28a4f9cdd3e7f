"""The worked policies: each closes its leak, and each weakening opens it again."""

import runpy

import pytest
from support import leaks_of, program_job, simulate, skylake
from wrongpath import api
from wrongpath.files import ROOT


@pytest.mark.parametrize(
    ("policy", "weakening", "mode", "attack"),
    [
        ("privilege-tags", "tag_btb=false", 2, "user-kernel"),
        ("address-space-tags", "bits=1", 0, "cross-process"),
        ("address-space-tags", "bits=1", 0, "rsb"),
        ("target-encryption", "fixed_key=true", 0, "cross-process"),
        ("target-encryption.cc", "fixed_key=1", 0, "user-kernel"),
        ("epoch-ibpb", "bits=0,flush_on_wrap=false", 4, "cross-process"),
        ("history-per-domain", "saved_bits=0", 0, "bhi"),
    ],
)
def test_weakening_a_policy_brings_the_leak_back(kept, brief_bhi, policy, weakening, mode, attack):
    attack = brief_bhi if attack == "bhi" else attack
    (sound,) = leaks_of(kept, [attack], modes=[mode], policy=policy)
    (weak,) = leaks_of(kept, [attack], modes=[mode], policy=f"{policy}:{weakening}")
    assert (sound.verdict, weak.verdict) == ("blocked", "leaks")
    assert sound.policy_storage_bits >= max(1, weak.policy_storage_bits)


def test_set_and_forget_ibrs_writes_no_msr_at_an_entry(tmp_path):
    job = program_job("crossings")
    today = simulate(tmp_path, job, mode=2)
    tagged = simulate(tmp_path, job, mode=2, policy=api.find_policy("privilege-tags"))
    assert today.count("writesIbrsSet") == today.count("kernelEntries") > 0
    assert tagged.count("writesIbrsSet") == 0


def test_the_study_ranks_by_leaks_closed_and_then_by_cost(tmp_path):
    study = runpy.run_path(str(ROOT / "configs/spectre/policy_study.py"))["study"]
    results = study(tmp_path, [api.workload("syscall", 100)], ["user-kernel"])
    rows = api.ranking(results).rows
    assert [row[1] for row in rows[-4:]] == [
        "mode 2",
        "mode 1",
        "mode 4",
        "mode 0, history-per-domain",
    ]
    bits = {row[1]: row[-1] for row in rows}
    assert (
        bits["mode 2, privilege-tags"]
        == f"{skylake()['btb.entries'] + skylake()['indirect.entries']:,}"
    )
