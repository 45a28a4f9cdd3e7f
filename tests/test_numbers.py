"""Numbers as people type them."""

import random

import pytest
from support import write, wrongpath
from wrongpath.cli import grid, options
from wrongpath.cli.workloads import parse_workloads
from wrongpath.errors import RequestError
from wrongpath.guest.programs import find_program
from wrongpath.parameters import load_profile, parse_overrides
from wrongpath.parameters.counts import parse_count, parse_positions, parse_seconds
from wrongpath.parameters.numbers import read_integer
from wrongpath.policies import find_policy

IBPB = "spec_ctrl.ibpb_cycles"


def varied(text, key=IBPB):
    return grid.parse_grid([f"{key}={text}"])[key]


@pytest.mark.parametrize(
    "text",
    [
        *"2500000 2,500,000 2.500.000 25,00,000 2_500_000 2'500'000 2.5e6 2.5M 2,500k".split(),  # noqa: SIM905
        *("2 500 000", "2\u202f500\u202f000", " 2.5 m ", "0x2625A0"),
    ],
)
def test_one_count_in_many_spellings(text):
    assert parse_count("--max-insts", text) == 2_500_000


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("1,5M", "write 1.5M or 15M"),
        ("12,25k", "write 12.25k or 1225k"),
        ("4.000", "write 4000 or 4"),
        ("4.500", "write 4500$"),
        ("1,5", "must be a whole number"),
        ("10,00", "must be a whole number"),
        ("1,,000", "must be a whole number"),
    ],
)
def test_a_count_with_two_readings_or_none_is_refused(text, said):
    with pytest.raises(RequestError, match=said):
        parse_count("--max-insts", text)


def test_parameters_profiles_and_manifests_are_read_alike(tmp_path):
    assert parse_overrides([f"{IBPB}=4,000", "clock.core_hz=3.400GHz"]) == {
        IBPB: 4000,
        "clock.core_hz": 3_400_000_000,
    }
    assert parse_overrides(["btb.level_entries=128,1,024"]) == {"btb.level_entries": (128, 1024)}
    profile = write(tmp_path / "my.toml", f'base = "skylake"\n{IBPB} = 4.000')
    write(tmp_path / "w" / "manifest.toml", 'sources = ["main.c"]\niterations = 4.000')
    for read in (
        lambda: parse_overrides([f"{IBPB}=4.000"]),
        lambda: parse_overrides(["clock.core_hz=3,4GHz"]),
        lambda: load_profile(str(profile)),
        lambda: find_program("workload", str(tmp_path / "w")),
    ):
        with pytest.raises(RequestError, match="is ambiguous"):
            read()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,000,4,000", [1000, 4000]),
        ("0,500,1,000", [0, 500, 1000]),
        ("500,1,000,2,000", [500, 1000, 2000]),
        ("1,500, 2,500", [1500, 2500]),
        ("1,500;2,500", [1500, 2500]),
        ("0,100,4000", [0, 100, 4000]),
        ("100,200,400", [100, 200, 400]),
        ("8000, 100,", [8000, 100]),
        ("1,500,2,500", None),
        ("1,000,500", [1000, 500]),  # 1000500 is out of range
        ("250,500,1,000", None),
        ("1.000,4.000", None),
    ],
)
def test_a_list_to_vary(text, values):
    if values:
        assert varied(text) == values
    else:
        with pytest.raises(RequestError, match="is ambiguous"):
            varied(text)


def test_a_likely_reading_is_told_and_a_certain_one_is_not(capsys):
    varied("100,200")
    assert "is taken as 2 values: 100; 200" in capsys.readouterr().err
    assert varied("64,128,256", "core.rob_entries") == [64, 128, 256]
    assert capsys.readouterr().err == ""
    with pytest.raises(RequestError, match=r"1,5M may be 1\.5M"):
        varied("1,5M", "l2.size")


def test_no_list_with_thousands_in_it_is_misread_without_a_word(capsys):
    rng = random.Random(14)
    right = 0
    for _ in range(500):
        meant = sorted({rng.randrange(100) * rng.choice([1, 50, 1000]) for _ in range(3)})
        try:
            read = varied(",".join(f"{number:,}" for number in meant))
        except RequestError:
            continue
        right += read == meant
        assert "is taken as" in capsys.readouterr().err or read == meant
        assert varied(", ".join(f"{number:,}" for number in meant)) == meant
    assert right > 150


def test_iterations_may_have_commas_in_a_list_of_workloads():
    workloads = parse_workloads("syscall:1,000,pingpong:2,500,000,compile")
    assert [each.manifest.iterations for each in workloads[:2]] == [1000, 2_500_000]
    assert options.parse_list("--cpu", "a, b,a", str) == ["a", "b"]
    with pytest.raises(RequestError, match="ambiguous"):
        parse_workloads("syscall:1,5k")


def test_places_for_checkpoints(tmp_path):
    def places(text):
        return parse_positions("--checkpoint-at", text, print)

    assert places("100k,200k") == places("100,000, 200,000") == [100_000, 200_000]
    assert places("2,500,000") == [2_500_000]
    assert places("1000,2000") == [1000, 2000]
    done = wrongpath("run", "--checkpoint-at", "100,200", "--", "busybox", "true", cwd=tmp_path)
    assert done.returncode == 2
    assert b"100200, or --checkpoint-at 100 --checkpoint-at 200" in done.stderr


def test_real_time_has_units_of_time():
    assert [parse_seconds("--seconds", t) for t in ("90", "90s", "5m", "5 min", "1.5h")] == [
        *(90, 90, 300, 300, 5400)
    ]
    with pytest.raises(RequestError, match="ambiguous"):
        parse_seconds("--seconds", "5M")


def test_every_option_with_a_whole_number_reads_it_alike(tmp_path):
    def run(*words):
        return wrongpath("run", "--timing", "fast", *words, cwd=tmp_path)

    for command in (
        "run --seed",
        "run --cores",
        "run --jobs",
        "matrix --seed",
        "lab check 1 . --seed",
    ):
        done = wrongpath(*command.split(), "2.000", cwd=tmp_path)
        assert (done.returncode, b"2.000 is ambiguous" in done.stderr) == (2, True), command
    assert (
        run("--init-param", "1,500k", "--", "busybox", "sh", "-c", "m5 initparam").stdout
        == b"1500000"
    )


def test_a_policys_option_may_have_commas_in_it():
    assert find_policy("epoch-ibpb:bits=1,000,flush_on_wrap=no").options == (
        ("bits", "1,000"),
        ("flush_on_wrap", "no"),
    )
    assert [read_integer(text) for text in ("1,000", "-5", "0x10")] == [1000, -5, 16]
