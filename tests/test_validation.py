"""The probe measures what a profile says, and validate sets the figures side by side."""

import json
import re

import pytest
from support import skylake, wrongpath
from wrongpath.experiments.published import published, published_figures
from wrongpath.files import ROOT
from wrongpath.machine.setup import Setup
from wrongpath.parameters import cpu_names, load_profile
from wrongpath.validation import probe
from wrongpath.validation.comparisons import Bench
from wrongpath.validation.experiments import NAMES, run_experiment
from wrongpath.validation.page import Page
from wrongpath.validation.table import Comparison, Validation, summary

UNUSUAL = {
    "l1_latency": ("l1d.latency", 6),
    "l2_latency": ("l2.latency", 20),
    "l3_latency": ("l3.latency", 60),
    "dram_latency": ("dram.latency", 400),
    "dtlb_miss": ("stlb.latency", 15),
    "multiply_latency": ("units.multiply.latency", 7),
    "mispredict_penalty": ("core.mispredict_cycles", 30),
    "rob_entries": ("core.rob_entries", 150),
    "rsb_entries": ("rsb.entries", 40),
    "btb_entries": ("btb.entries", 8192),
}


@pytest.mark.parametrize("underflow", ["stall", "wrap", "fallback"])
def test_the_probe_finds_the_parameters_of_a_cpu_that_it_has_never_seen(tmp_path, underflow):
    # With pairs of lines, half of a chase through the L3 would hit in the L2.
    profile = skylake(rsb__underflow=underflow, prefetch__line_pairs=False).changed(
        dict(UNUSUAL.values())
    )
    groups = probe.ALL_GROUPS if underflow == "stall" else "calls"
    found = probe.in_guest(Setup(profile, probe.guest_job(profile, groups)), tmp_path)
    expected = {name: value for name, (_, value) in UNUSUAL.items() if name in found}
    assert len(expected) == (len(UNUSUAL) if underflow == "stall" else 1)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.15)
    assert found[probe.CORE_HZ] == pytest.approx(profile["clock.core_hz"], rel=0.01)


def test_the_probe_command_shows_the_host_beside_the_guest(tmp_path):
    done = wrongpath("probe", "--cpu", "excavator", cwd=tmp_path)
    assert done.returncode == 0
    assert re.search(rb"multiply_latency +read back +[\d.]+ +6\.0\d +[-+]\d+%", done.stdout)
    assert re.search(rb"l2_latency +read back +19\.0 +19\.\d", done.stdout)


def row(**fields):
    return Comparison(**{"experiment": "rfc", "cpu": "a", "name": "x", "hardware": 10} | fields)


def test_validate_marks_each_figure_and_counts_only_like_with_like(tmp_path):
    options = ["--only", "system_call,unixbench", "--cpu", "skylake,zen2", "--tables", "page.md"]
    done = wrongpath("validate", *options, cwd=tmp_path)
    assert done.returncode == 0
    written = json.loads((tmp_path / "m5out/validation.json").read_text())["comparisons"]
    figures = {each["name"]: each for each in written}
    assert {each["cpu"] for each in written} == {"skylake", "zen2"}
    assert figures["mode_1_extra_ns"]["basis"] == "fitted"
    assert figures["mode_1_extra_ns"]["simulated"] == pytest.approx(488, rel=0.15)
    assert figures["plain_ns"]["meets_aim"] is None
    barrier = figures["ibpb_extra_cycles"]
    assert (barrier["basis"], barrier["meets_aim"]) == ("predicted", True)
    for text in (done.stdout.decode(), (tmp_path / "page.md").read_text()):
        assert "predicted: 1 of 1 meet their aim" in text
        assert "unlike: 4, not counted" in text


def test_haswells_system_calls_cost_what_was_measured(tmp_path):
    rows = run_experiment("system_call", Bench(tmp_path, jobs=1, cpus=["haswell"]))
    assert {each.name: each.meets_aim for each in rows} == dict.fromkeys(
        published("system_call", "haswell"), True
    )


def test_only_results_are_counted_and_a_miss_is_kept(tmp_path):
    rows = [
        row(simulated=10, basis="fitted", read_back=True),
        row(simulated=2, unlike="another kernel"),
        row(simulated=11, basis="fitted"),
        row(simulated=13),
        row(simulated=13, within_points=5),
    ]
    assert summary(rows).splitlines() == [
        "predicted: 1 of 2 meet their aim; mean error 3.0 points, worst 3.0 points; "
        "mean error 30.0%, worst 30.0%",
        "fitted: 1 of 1 meet their aim; mean error 10.0%, worst 10.0%",
        "read back: 1, not counted",
        "unlike: 1, not counted",
    ]
    Validation(comparisons=rows).write(tmp_path)
    assert (tmp_path / "validation.md").read_text().count("MISSED") == 1


@pytest.mark.parametrize(
    ("fields", "met"),
    [
        ({"hardware": 58, "simulated": 52.9, "within_points": 5}, False),
        ({"hardware": 2, "simulated": 6.9, "within_points": 5}, True),
        ({"hardware": 2.4, "also": 5, "simulated": 8, "within_points": 5}, False),
        ({"hardware": 1600, "also": 2000, "simulated": 2300, "within_percent": 20}, True),
        ({"hardware": 1600, "also": 2000, "simulated": 1250, "within_percent": 20}, False),
        ({"simulated": 11.6}, False),
    ],
)
def test_an_aim_is_in_points_or_in_percent(fields, met):
    assert row(**fields).meets_aim == met


def test_a_page_is_rewritten_in_parts_with_predictions_first(tmp_path):
    path = tmp_path / "page.md"
    Page.read(path).update([row(simulated=111), row(cpu="b", simulated=222)])
    Page.read(path).update([row(experiment="compile", simulated=333)])
    Page.read(path).update([row(simulated=444, basis="fitted"), row(simulated=555)])
    text = path.read_text()
    assert re.findall(r"^## (.*)", text, re.MULTILINE) == ["compile on a", "rfc on a", "rfc on b"]
    assert re.findall(r"\| (\d{3}) \|", text) == ["333", "555", "444", "222"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tables", "notes.md"], b"not a page that validate wrote"),
        (["--tables", "."], b"Is a directory"),
        (["--cpu", "zen9"], b"zen9"),
        (["--only", "compile", "--cpu", "zen2"], b"nothing to run"),
    ],
)
def test_a_request_that_validate_cannot_meet_is_refused_at_once(tmp_path, options, message):
    (tmp_path / "notes.md").write_text("mine")
    done = wrongpath("validate", *options, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert (tmp_path / "notes.md").read_text() == "mine"


def test_a_fitted_figure_names_what_rests_on_it():
    for figure in published_figures():
        assert figure.experiment in NAMES
        assert figure.fitted or not figure.read_back
        if "/" in figure.fitted:
            assert (ROOT / figure.fitted).is_dir()
        elif figure.fitted:
            setting = load_profile(figure.cpu).setting(figure.fitted)
            assert setting.mark in ("source", "fitted"), (figure.cpu, figure.name)


def test_nothing_is_fitted_to_the_figures_that_are_kept_as_predictions():
    kept = [
        figure
        for figure in published_figures()
        if figure.cpu == "kabylake-u" or re.search("mode_[56]|sandbox|protect", figure.name)
    ]
    assert len(kept) == 13
    assert [figure for figure in kept if figure.fitted] == []
    fits = {s.note for cpu in cpu_names() for s in load_profile(cpu).settings if s.mark == "fitted"}
    assert [note for note in fits if re.search("modes? [56]|Kaby", note)] == []


def test_nothing_that_simulates_reads_the_published_figures():
    sources = (path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".cc", ".hh"))
    readers = {p.parent.name for p in sources if re.search(r"\.published\b", p.read_text())}
    assert readers == {"validation", "reports"}
    experiments = (ROOT / "src/python/wrongpath/experiments").glob("*.py")
    assert [p.name for p in experiments if "published" in p.read_text()] == ["published.py"]
