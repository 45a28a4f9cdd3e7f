"""The shipped CPUs: what Linux makes of each, and the command that shows them."""

import re

import pytest
from support import SYSCTL, TRY_MODES, results_in, shell_job, simulate, wrongpath
from wrongpath.machine.modes import supported_modes
from wrongpath.machine.simulation import Status
from wrongpath.parameters import cpu_names, load_profile

EIBRS = "Enhanced / Automatic IBRS"
# What Linux picks for spectre_v2, whether it wants PTI, and what it says of Retbleed.
PICKS = {
    "haswell": ("Retpolines", True, "Not affected"),
    "haswell-ep": ("Retpolines", True, "Not affected"),
    "skylake": ("IBRS", True, "Mitigation: IBRS"),
    "kabylake-u": ("IBRS", True, "Mitigation: IBRS"),
    "icelake": (EIBRS, False, "Not affected"),
    "goldencove": (EIBRS, False, "Not affected"),
    "excavator": ("Retpolines", False, "Mitigation: untrained return thunk"),
    "zen2": ("Retpolines", False, "Mitigation: untrained return thunk"),
    "zen3": ("Retpolines", False, "Not affected"),
    "zen4": (EIBRS, False, "Not affected"),
    "zen5": (EIBRS, False, "Not affected"),
}


def boot(folder, profile, script=TRY_MODES, **setup):
    return simulate(folder, shell_job(script), profile, detailed=False, **setup)


@pytest.mark.parametrize("cpu", PICKS)
def test_linux_picks_the_mitigations_of_the_real_part(tmp_path, cpu):
    profile = load_profile(cpu)
    run = boot(tmp_path, profile, linux="default")
    spectre_v2, pti, retbleed = PICKS[cpu]
    facts = run.outcome.facts
    assert facts["vulnerabilities/spectre_v2"].startswith(f"Mitigation: {spectre_v2};")
    assert "IBPB: conditional" in facts["vulnerabilities/spectre_v2"]
    assert ("pti" in facts["flags"].split()) == pti
    assert facts["vulnerabilities/retbleed"].startswith(retbleed)
    modes = [0, 4] if cpu == "excavator" else [0, 1, 2, 4, 5, 6]
    assert list(map(int, run.output.split())) == supported_modes(profile) == modes
    assert not re.search("unchecked MSR|Call Trace", (tmp_path / "console.log").read_text())


@pytest.mark.parametrize("cpu", PICKS)
def test_the_original_microcode_has_no_speculation_controls(tmp_path, cpu):
    profile = load_profile(cpu).changed({"identity.microcode_updated": False})
    run = boot(
        tmp_path, profile, f"cat {SYSCTL}; grep -m1 microcode /proc/cpuinfo", linux="default"
    )
    revision = hex(profile["identity.original_microcode"])
    assert run.output.split() == ["-1", "microcode", ":", revision]
    assert not {"ibrs", "ibpb", "stibp", "md_clear"} & set(run.outcome.facts["flags"].split())
    assert supported_modes(profile) == [0]
    assert ("pti" in run.outcome.facts["flags"].split()) == PICKS[cpu][1]


@pytest.mark.parametrize(
    ("cpu", "cores", "threads"), [("haswell-ep", 8, 2), ("zen3", 6, 2), ("excavator", 2, 1)]
)
def test_linux_finds_a_parts_own_topology_and_clock(tmp_path, cpu, cores, threads):
    script = "nproc; cat /sys/devices/system/cpu/cpu0/topology/thread_siblings_list; sleep 2"
    run = boot(tmp_path, load_profile(cpu), script, cores=cores, threads=threads)
    assert run.output.split() == [str(cores * threads), "0-1" if threads == 2 else "0"]
    seconds = run.outcome.region.cycles / load_profile(cpu)["clock.core_hz"]
    assert seconds == pytest.approx(2, abs=0.02)


def test_a_mode_that_a_cpu_lacks_is_never_a_number(tmp_path):
    plan = ["--modes", "1,4", "--workloads", "syscall:50", "--attacks", "same-process"]
    done = wrongpath("matrix", "--cpu", "excavator", *plan, cwd=tmp_path)
    assert done.returncode == 0
    assert re.search(rb"1 IBRS in the kernel +unsupported +unsupported", done.stdout)
    results = results_in(tmp_path)
    assert [(c["status"], c["loss_percent"] is None) for c in results["cells"]] == [
        (Status.UNSUPPORTED, True),
        (Status.OK, False),
    ]
    assert results["leaks"][0]["verdict"] == "unsupported"


def test_cpus_lists_every_profile_and_shows_each_parameters_source(tmp_path):
    listed = wrongpath("cpus", cwd=tmp_path).stdout.decode()
    assert set(PICKS) <= set(cpu_names()) <= set(listed.split())
    shown = wrongpath(
        "cpus", "Haswell", "spec_ctrl", "--set=spec_ctrl.ibrs_erases=on", cwd=tmp_path
    )
    text = shown.stdout.decode()
    assert re.search(r"spec_ctrl.ibpb_cycles = \d+\n.*\n +source: Jonathan Behrens", text)
    assert re.search(r"spec_ctrl.ibrs_stops_returns = true\n.*\n +fitted: DragonFly", text)
    assert re.search(r"spec_ctrl.ibrs_erases = true\n.*\n +set", text)
    assert "core.rob_entries" not in text
    assert wrongpath("cpus", "haswell", "nonsense", cwd=tmp_path).returncode == 2


def test_another_part_only_assumes_what_it_takes_from_its_base():
    assert load_profile("kabylake-u").setting("core.rob_entries").mark == "source"
    borrowed = load_profile("zen2").setting("history.footprint")
    assert (borrowed.mark, borrowed.note.partition(":")[0]) == ("assumed", "as skylake")
