"""The demonstrations, and the rules by which they get their verdicts."""

import subprocess

import pytest
from support import skylake
from wrongpath.experiments import trials
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.results import Leak
from wrongpath.guest.programs import find_program, program_names

LEAKING_MODES = {"user-kernel": {0}, "cross-process": {0, 1}, "same-process": {0, 1, 4, 5}}
ATTACKS = list(LEAKING_MODES)
# Otherwise the gadget is short enough to run after its branch has resolved: see test_firmness.py.
SQUASH_AT_ONCE = {"core__squash_cycles": 0}


def leaks(folder, attack, modes=(0,), arguments=(), profile=None, **plan):
    program = find_program("attack", attack).changed(arguments=arguments)
    matrix = Matrix([profile or skylake()], attacks=[program], modes=modes, firmness=False, **plan)
    return matrix.run(folder, jobs=1).leaks


@pytest.mark.parametrize("attack", ATTACKS)
def test_each_attack_leaks_in_just_the_modes_that_do_not_cover_it(tmp_path, attack):
    for leak in leaks(tmp_path, attack, modes=(0, 1, 2, 4, 5, 6), seed=7):
        expected = ("leaks", 16) if leak.mode in LEAKING_MODES[attack] else ("blocked", 0)
        assert (leak.verdict, leak.bytes_recovered) == expected, f"mode {leak.mode}"


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize(
    "without",
    [
        {"arguments": ["no-delay"], "profile": skylake(**SQUASH_AT_ONCE)},
        {"arguments": ["no-training"]},
        {"profile": skylake(core__rob_entries=5, **SQUASH_AT_ONCE)},
        {"profile": skylake(sim__speculation="off")},
    ],
    ids=["early branch", "no training", "small ROB", "no wrong paths"],
)
def test_the_leak_needs_each_of_its_ingredients(tmp_path, attack, without):
    (leak,) = leaks(tmp_path, attack, **without)
    assert leak.bytes_recovered == 0
    # The channel works and the victim runs. Only the control is missing.
    assert leak.verdict == "inconclusive"
    assert leak.message.startswith("the attack does not leak with all protection off")


def test_the_gadget_just_fits_a_rob_of_six(tmp_path):
    """The load of the target, the call's two micro-ops, and the gadget's three instructions."""
    profile = skylake(core__rob_entries=6, **SQUASH_AT_ONCE)
    (leak,) = leaks(tmp_path, "same-process", profile=profile)
    assert leak.verdict == "leaks"


@pytest.mark.parametrize(
    ("attack", "mode", "overrides", "verdict"),
    [
        ("cross-process", 1, {"spec_ctrl__ibrs_erases": True}, "blocked"),
        ("user-kernel", 2, {"spec_ctrl__ibrs": "enhanced"}, "blocked"),
        ("same-process", 2, {"spec_ctrl__ibrs": "enhanced"}, "leaks"),
        ("user-kernel", 0, {"isolation__privilege_tags": True}, "blocked"),
        ("user-kernel", 0, {"btb__target_bits": 64}, "inconclusive"),
    ],
)
def test_immunity_is_a_parameter(tmp_path, attack, mode, overrides, verdict):
    (leak,) = leaks(tmp_path, attack, [mode], profile=skylake(**overrides))
    assert leak.verdict == verdict


def test_pti_does_not_stop_the_kernel_attack_but_a_retpoline_does(tmp_path):
    assert leaks(tmp_path, "user-kernel", pti=[True])[0].verdict == "leaks"
    assert leaks(tmp_path, "user-kernel", cmdline="spectre_v2=retpoline")[0].verdict == "blocked"


def test_the_witness_names_who_trained_the_entry(tmp_path):
    def most_reads(attack):
        return max(leaks(tmp_path, attack)[0].witness, key=lambda read: read["reads"])

    kernel, other, own = map(most_reads, ATTACKS)
    assert (kernel["user"], kernel["trained_by_user"]) == (False, True)
    assert int(kernel["trainer"], 16) == int(kernel["branch"], 16) ^ 0xFFFF_8008_0000_0000
    assert other["trained_in_other_address_space"]
    assert not own["trained_in_other_address_space"]
    assert leaks(tmp_path, "user-kernel", [1])[0].witness == []


def test_a_broken_cache_channel_is_inconclusive(tmp_path):
    flat = skylake(dram__latency=4, l3__latency=4, l2__latency=4, dram__line_cycles=0)
    (leak,) = leaks(tmp_path, "same-process", [2], profile=flat)
    assert (leak.verdict, leak.message) == (
        "inconclusive",
        "the cache channel failed its self-test",
    )


def test_an_attacker_that_crashes_under_a_mode_is_inconclusive(tmp_path):
    """It reports a perfect failure before it crashes, and it has a control that leaks."""
    real = find_program("attack", "same-process")
    (tmp_path / "crash.c").write_text("""
        #include <signal.h>
        #include <stdio.h>
        __attribute__((destructor)) static void crash(void) {
            fflush(stdout);
            if (fgetc(fopen("/proc/sys/machdep/spectre_mitigation", "r")) != '0') raise(SIGSEGV);
        }""")
    crashing = real.changed(sources=[*real.manifest.sources, str(tmp_path / "crash.c")])
    results = Matrix([skylake()], attacks=[crashing], modes=[2]).run(tmp_path, jobs=1)
    (leak,) = results.leaks
    assert (leak.verdict, leak.control_bytes_recovered) == ("inconclusive", 16)
    assert "crashed with signal 11" in leak.message
    assert results.failures == [leak]


def attempt(right, doubt=""):
    leak = Leak(cpu="x", mode=1, pti=False, attack="a", bytes_recovered=right)
    return trials.Attempt(leak, doubt)


@pytest.mark.parametrize(
    ("tried", "control", "verdict"),
    [
        (attempt(4), attempt(0), "leaks"),
        (attempt(3), attempt(16), "inconclusive"),
        (attempt(2), attempt(16), "inconclusive"),
        (attempt(1), attempt(4), "blocked"),
        (attempt(0), attempt(3), "inconclusive"),
        (attempt(0, "the victim did not run in every trial"), attempt(16), "inconclusive"),
    ],
)
def test_the_thresholds_of_a_verdict(tried, control, verdict):
    assert trials.judge(tried, control).verdict == verdict


def test_two_or_three_right_bytes_are_tried_again_with_a_new_secret(tmp_path):
    """A guesser that happens to know two bytes of the first secret."""
    first = trials.secret_for(seed=0, number=0)
    (tmp_path / "manifest.toml").write_text('sources = ["guess.c"]')
    (tmp_path / "guess.c").write_text(
        f'#include <stdio.h>\nint main(void) {{ puts("recovered: {first[:2].hex(" ")}"); }}'
    )
    (leak,) = leaks(tmp_path, str(tmp_path))
    assert leak.bytes_recovered == 0
    assert trials.secret_for(seed=0, number=1)[:2] != first[:2]


@pytest.mark.parametrize(
    ("attack", "without"),
    [
        *(
            (attack, "no-training")
            for attack in ("sibling", "rsb", "retbleed", "bounds", "store-bypass")
        ),
        ("store-bypass", "no-delay"),
    ],
)
def test_the_other_leaks_need_their_ingredients_too(tmp_path, attack, without):
    # Noise now and then makes the core trust a load again, which is what training is for.
    (leak,) = leaks(
        tmp_path, attack, arguments=[without], profile=skylake(noise__predictor_cycles=0)
    )
    assert (leak.verdict, leak.bytes_recovered < 4) == ("inconclusive", True)


@pytest.mark.parametrize("attack", program_names("attack"))
def test_a_demonstration_refuses_to_run_on_real_hardware(attack):
    done = subprocess.run([find_program("attack", attack).executable()], capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"only inside the wrongpath simulator" in done.stderr
