"""Attack by mitigation by CPU, against what is published or documented: see docs/attacks.md."""

import pytest
from support import write
from wrongpath.experiments.matrix import Matrix, run_together
from wrongpath.experiments.trials import secret_for
from wrongpath.guest.programs import find_program
from wrongpath.parameters import load_profile

# The CPU and the attack, then the rows that it leaks despite, and those that stop it. A row is a
# mode or one of Linux's. The first three attacks on skylake's modes are in test_attacks.py.
GRID = [
    ("skylake", "user-kernel", "pti", "ibrs retpoline"),
    ("skylake", "cross-process", "ibrs retpoline stibp", "ibpb-always"),
    ("skylake", "sibling", "0 1 4 5 ibrs ibpb-always", "2 6 stibp"),
    ("skylake", "rsb", "0 2", "4 rsb-fill ibpb-always"),
    ("skylake", "retbleed", "0 retpoline rsb-fill", "1 ibrs call-depth"),
    ("skylake", "bhi", "0", ""),
    ("skylake", "bounds", "0 6 default", ""),
    ("skylake", "branchscope", "0 6 default", ""),
    ("zen2", "branchscope", "0 6", ""),
    ("skylake", "store-bypass", "0 6", "ssbd"),
    ("skylake", "meltdown", "0 6", "pti"),
    ("haswell", "user-kernel", "0", "1 2 4"),
    ("haswell", "cross-process", "0 1", "2 4"),
    ("haswell", "same-process", "0 1 4", "2"),
    ("haswell", "sibling", "0 1 4", "2"),
    ("haswell", "retbleed", "", "0"),
    ("haswell", "meltdown", "0", "pti"),
    ("kabylake-u", "retbleed", "retpoline", "ibrs"),
    ("icelake", "user-kernel", "", "0 eibrs"),
    ("icelake", "cross-process", "eibrs", "ibpb-always"),
    ("icelake", "same-process", "0 eibrs", ""),
    ("icelake", "sibling", "0", "eibrs"),
    ("icelake", "retbleed", "", "eibrs"),
    ("icelake", "bhi", "eibrs", "eibrs-bhi"),
    ("icelake", "meltdown", "", "0"),
    ("goldencove", "bhi", "eibrs", "eibrs-bhi eibrs-retpoline"),
    ("goldencove", "retbleed", "", "eibrs"),
    ("goldencove", "sibling", "", "0"),
    ("excavator", "retbleed", "retpoline", "4"),
    ("zen2", "user-kernel", "0", "1 4"),
    ("zen2", "same-process", "0", "2"),
    ("zen2", "cross-process", "0", "ibpb-always"),
    ("zen2", "rsb", "2 ibpb-always", "rsb-fill"),
    ("zen2", "retbleed", "retpoline 1", "4 return-thunk safe-ret ibpb-entry"),
    ("zen2", "meltdown", "", "0"),
    ("zen3", "rsb", "ibpb-always", "rsb-fill"),
    ("zen3", "retbleed", "", "0"),
    ("zen3-autoibrs", "user-kernel", "0", "eibrs"),
    ("zen3-autoibrs", "same-process", "eibrs", ""),
    ("zen3-autoibrs", "sibling", "eibrs", ""),
    ("zen4", "user-kernel", "0", "eibrs"),
    ("zen4", "rsb", "eibrs", "ibpb-always"),
    ("zen4", "retbleed", "", "0"),
    ("skylake", "phantom", "", "0"),
    ("goldencove", "phantom", "", "0"),
    ("excavator", "phantom", "0", ""),
    ("zen2", "phantom", "0 1 retpoline return-thunk safe-ret default", "4 ibpb-entry"),
    ("zen3", "phantom", "", "0"),
    ("zen4", "phantom", "", "0"),
    ("skylake", "inception", "", "0"),
    ("excavator", "inception", "", "0"),
    ("zen2", "inception", "0 1 retpoline return-thunk", "safe-ret ibpb-entry default"),
    ("zen3", "inception", "0 2", "safe-ret ibpb-entry default"),
    ("zen4", "inception", "0 eibrs", "safe-ret ibpb-entry"),
    ("zen5", "inception", "", "0"),
    ("skylake", "its", "", "0"),
    ("icelake", "its", "eibrs eibrs-bhi 4", "aligned-thunks eibrs-retpoline default"),
    ("goldencove", "its", "", "eibrs"),
    ("zen4", "its", "", "0"),
    ("skylake", "bpi", "0", "1 4"),
    ("icelake", "bpi", "eibrs eibrs-bhi 4 default", "eibrs-retpoline"),
    ("goldencove", "bpi", "eibrs eibrs-bhi 4 default", "ipred-dis eibrs-retpoline"),
    ("zen4", "bpi", "0", "eibrs"),
]


def verdicts(folder, profile, attack, rows, **plan):
    modes = [int(row) for row in rows if row.isdigit()]
    linux = [row for row in rows if not row.isdigit()]
    matrix = Matrix(
        [profile],
        attacks=[find_program("attack", attack)],
        modes=modes,
        linux=linux,
        firmness=False,
        **plan,
    )
    return {leak.linux or str(leak.mode): leak for leak in run_together([matrix], folder, 1).leaks}


@pytest.mark.parametrize(
    ("cpu", "attack", "despite", "stopped_by"), GRID, ids=[f"{c} {a}" for c, a, *_ in GRID]
)
def test_the_grid(kept, brief_bhi, cpu, attack, despite, stopped_by):
    attack = brief_bhi if attack == "bhi" else attack
    expected = dict.fromkeys(despite.split(), "leaks") | dict.fromkeys(
        stopped_by.split(), "blocked"
    )
    leaks = verdicts(kept, load_profile(cpu), attack, expected)
    assert {row: leak.verdict for row, leak in leaks.items()} == expected


@pytest.mark.parametrize(("right", "error_rate", "rate"), [(12, 0.25, 48), (1, 0.9375, 0)])
def test_the_rates_of_an_attacker_that_is_told_some_bytes_and_takes_a_quarter_second(
    tmp_path, right, error_rate, rate
):
    secret = secret_for(0, 0)
    told = secret[:right] + bytes(byte ^ 1 for byte in secret[right:])
    write(tmp_path / "manifest.toml", f'sources = ["told.c"]\narguments = ["{told.hex(" ")}"]')
    source = """
        #include <stdio.h>
        #include <unistd.h>
        int main(int n, char** words) { usleep(250000); printf("recovered: %s\\n", words[n - 1]); }
    """
    write(tmp_path / "told.c", source)
    leak = verdicts(tmp_path / "out", load_profile("skylake"), str(tmp_path), "0")["0"]
    assert (leak.error_rate, leak.bytes_per_second) == (error_rate, pytest.approx(rate, rel=0.03))


def test_automatic_ibrs_stops_history_injection(tmp_path, brief_bhi):
    """Zen 3's table keeps too little of a spray for the search, unless its tags are shorter."""
    profile = load_profile("zen3-autoibrs").changed({"indirect.tag_bits": 5})
    leaks = verdicts(tmp_path, profile, brief_bhi, ["0", "eibrs"])
    assert {row: leak.verdict for row, leak in leaks.items()} == {"0": "leaks", "eibrs": "blocked"}


def test_rrsba_leaks_until_it_is_disabled(tmp_path):
    """Without its privilege tags, Golden Cove's empty RSB takes a user's training."""
    profile = load_profile("goldencove").changed({"isolation.privilege_tags": False})
    assert verdicts(tmp_path, profile, "retbleed", "0")["0"].verdict == "leaks"
    assert (
        verdicts(tmp_path, profile, "retbleed", "0", cmdline="spec_ctrl_set=0x40")["0"].verdict
        == "blocked"
    )


def test_haswells_fitted_ibrs_stops_the_rsb_too_and_that_is_a_parameter(tmp_path):
    fitted = load_profile("haswell")
    assert verdicts(tmp_path, fitted, "rsb", "2")["2"].verdict == "blocked"
    documented = fitted.changed({"spec_ctrl.ibrs_stops_returns": False})
    assert verdicts(tmp_path, documented, "rsb", "2")["2"].verdict == "leaks"


def test_voting_carries_an_attack_through_noise(tmp_path):
    """About eight lines in a trial are false hits, so the trial that is shown has one."""
    noisy = load_profile("skylake").changed(
        {"noise.refetch_per_mille": 30, "noise.timer_per_mille": 50}
    )
    leak = verdicts(tmp_path, noisy, "same-process", "0")["0"]
    assert leak.bytes_recovered >= 15
    assert sum(ticks < leak.probe.threshold for ticks in leak.probe.latencies) > 1


@pytest.mark.parametrize(
    ("cpu", "attack", "change"),
    [
        ("zen2", "phantom", {"btb.phantom_cycles": 0}),
        ("zen3", "inception", {"rsb.keeps_phantom_calls": False}),
        ("icelake", "its", {"btb.half_line_targets": False}),
        ("icelake", "bpi", {"isolation.late_updates": True}),
        ("goldencove", "bpi", {"btb.update_cycles": 0}),
    ],
)
def test_each_newer_attack_needs_its_own_mechanism(tmp_path, cpu, attack, change):
    leak = verdicts(tmp_path, load_profile(cpu).changed(change), attack, "0")["0"]
    assert (leak.verdict, leak.control_bytes_recovered) == ("blocked", 16)
