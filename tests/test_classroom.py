"""Demonstrations in the manner of course material, which make no allowance for the simulator."""

import functools
import subprocess

import pytest
from support import PROGRAMS, simulate, skylake
from wrongpath.files import ROOT
from wrongpath.guest.image import TOOLS, Job
from wrongpath.parameters import load_profile

PLANTED = "Kq7"
NOTHING = "?" * len(PLANTED)
# A round that is always the same leaks only after noise, so these get many rounds for each byte.
ROUNDS = {"repeated.c": 150, "virtual.cc": 150, "bypass.c": 150}
FEW_ROUNDS = 8
QUIET = {"noise__predictor_cycles": 0}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def built(source, *flags):
        program = tmp_path_factory.mktemp("classroom") / "demo"
        command = ["gcc", "-static", f"-I{ROOT}/guest/include", *flags]
        command += ["-fno-rtti"] * source.endswith(".cc")
        subprocess.run([*command, PROGRAMS / "classroom" / source, "-o", program], check=True)
        arguments = ("demo", str(len(PLANTED)), str(ROUNDS.get(source, FEW_ROUNDS)))
        return Job(f"{TOOLS}/demo", arguments, tools=(("demo", program),))

    return lambda recipe: built(*recipe.split())


def recovered(run):
    return "".join(line[0] for line in run.output.splitlines())


@pytest.mark.parametrize(
    "recipe",
    [
        "interleaved.c -O0",
        "interleaved.c -O2",
        "repeated.c -O0",
        "repeated.c -O2",
        "pointer.c -O0",
        "pointer.c -O2",
        "virtual.cc -O2",
        "returns.c -O0 -DFLUSHED",
        "returns.c -O2 -DFLUSHED -DPOPPED",
        "returns.c -O2 -DPOPPED -DSTRIDE=512",
        "bypass.c -O0",
        "bypass.c -O2",
    ],
)
def test_a_demonstration_leaks_on_skylake_as_it_ships(tmp_path, build, recipe):
    assert recovered(simulate(tmp_path, build(recipe))) == PLANTED


@pytest.mark.parametrize(
    "recipe",
    [
        "interleaved.c -O2 -DFENCED",
        "repeated.c -O2 -DFENCED",
        "pointer.c -O2 -mindirect-branch=thunk -fcf-protection=none",
        "returns.c -O2 -DFLUSHED -DPOPPED -DFENCED",
        "bypass.c -O2 -DFENCED",
    ],
)
def test_a_fence_or_a_retpoline_stops_it(tmp_path, build, recipe):
    assert recovered(simulate(tmp_path, build(recipe))) == NOTHING


@pytest.mark.parametrize(("flag", "expected"), [("", PLANTED), ("-DSSBD", NOTHING)])
def test_a_process_that_asks_for_ssbd_passes_no_store(tmp_path, build, flag, expected):
    assert recovered(simulate(tmp_path, build(f"bypass.c -O2 {flag}"), linux="default")) == expected


@pytest.mark.parametrize("recipe", ["repeated.c -O2", "virtual.cc -O2", "bypass.c -O2"])
def test_without_noise_each_predictor_learns_a_repeated_round(tmp_path, build, recipe):
    run = simulate(tmp_path, build(recipe), skylake(**QUIET))
    assert recovered(run) == PLANTED[0] + NOTHING[1:]
    assert run.count("branchPred.disturbances") == 0


def test_noise_comes_at_its_rate_and_follows_the_seed(tmp_path, build):
    first, again, other = (
        simulate(tmp_path / str(number), build("repeated.c -O2"), seed=seed)
        for number, seed in enumerate((1, 1, 2))
    )
    assert (first.output, first.count("numCycles")) == (again.output, again.count("numCycles"))
    assert first.output != other.output
    assert recovered(first) == recovered(other) == PLANTED
    expected = first.count("numCycles") / skylake()["noise.predictor_cycles"]
    assert first.count("branchPred.disturbances") == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize("host", ["zen3-epyc", "zen4-epyc"])
def test_a_profile_that_is_compared_with_a_hosts_minima_has_no_noise(host):
    assert load_profile(host)["noise.predictor_cycles"] == 0
