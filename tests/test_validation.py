"""The probe measures what a profile says, and validate sets the figures side by side."""

import json
import re

import pytest
from support import skylake, wrongpath
from wrongpath.experiments.published import published_figures
from wrongpath.files import ROOT
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.validation import probe
from wrongpath.validation.comparisons import EXPERIMENTS
from wrongpath.validation.table import Comparison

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
    profile = skylake(rsb__underflow=underflow).changed(dict(UNUSUAL.values()))
    groups = probe.ALL_GROUPS if underflow == "stall" else "calls"
    found = probe.in_guest(Setup(profile, probe.guest_job(profile, groups)), tmp_path)
    expected = {name: value for name, (_, value) in UNUSUAL.items() if name in found}
    assert len(expected) == (len(UNUSUAL) if underflow == "stall" else 1)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.15)
    assert found[probe.CORE_HZ] == pytest.approx(profile["clock.core_hz"], rel=0.01)


def test_the_probe_command_shows_the_host_beside_the_guest(tmp_path):
    done = wrongpath("probe", "--cpu", "excavator", cwd=tmp_path)
    assert done.returncode == 0
    assert re.search(rb"multiply_latency +\w+ +[\d.]+ +4\.0\d +[-+]\d+%", done.stdout)
    assert re.search(rb"l2_latency +fitted +19\.0 +19\.\d", done.stdout)


def test_validate_marks_each_figure_and_keeps_its_misses(tmp_path):
    done = wrongpath("validate", "--only", "system_call", cwd=tmp_path)
    assert done.returncode == 0
    written = json.loads((tmp_path / "m5out/validation.json").read_text())["comparisons"]
    figures = {each["name"]: each for each in written}
    assert figures["mode_1_extra_ns"]["basis"] == "fitted"
    assert figures["mode_1_extra_ns"]["simulated"] == pytest.approx(488, rel=0.15)
    assert figures["plain_ns"]["basis"] == "predicted"
    misses = sum(not each["meets_aim"] for each in written)
    assert done.stdout.count(b"MISSED") == misses
    assert (tmp_path / "m5out/validation.md").read_text().count("MISSED") == misses


@pytest.mark.parametrize(
    ("hardware", "also", "simulated", "met"),
    [
        (58, None, 53, False),
        (58, None, 55, True),
        (2, None, 3.5, False),
        (2.4, 5, 6, True),
        (2.4, 5, 7, False),
        (2.4, 5, 1.5, False),
    ],
)
def test_a_compile_cell_needs_both_four_points_and_a_factor(hardware, also, simulated, met):
    figures = {"hardware": hardware, "also": also, "simulated": simulated}
    assert Comparison(experiment="compile", cpu="x", name="x", **figures).meets_aim == met


def test_a_fitted_figure_names_a_parameter_that_rests_on_a_figure():
    for figure in published_figures():
        assert figure.experiment in EXPERIMENTS
        if figure.fitted:
            setting = load_profile(figure.cpu).setting(figure.fitted)
            assert setting.mark in ("source", "fitted"), (figure.cpu, figure.name)


def test_nothing_that_simulates_reads_the_published_figures():
    sources = (path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".cc", ".hh"))
    readers = {p.parent.name for p in sources if re.search(r"\.published\b", p.read_text())}
    assert readers == {"validation", "reports"}
    experiments = (ROOT / "src/python/wrongpath/experiments").glob("*.py")
    assert [p.name for p in experiments if "published" in p.read_text()] == ["published.py"]
