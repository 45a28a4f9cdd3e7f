"""Guards the model against hardware's recorded figures, on any host."""

import statistics

import pytest
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.validation import host, probe, programs
from wrongpath.validation.record import shipped_records

RECORDS = shipped_records()
# Percent. The aims are 5 for each mean and 12 for the worst program; docs/accuracy.md says which
# are missed. These hold the model to what it does reach, so that it cannot get worse unnoticed.
MICROBENCHMARKS = {"zen3-epyc": 4, "zen4-epyc": 7}
PROGRAMS = {"zen3-epyc": (5, 12), "zen4-epyc": (5, 14)}


def errors(rows):
    return [abs(row.error_percent) for row in rows if row.hardware and row.standing != "unlike"]


@pytest.mark.parametrize("cpu", RECORDS)
def test_the_probes_stay_close_to_hardware(tmp_path, cpu):
    profile = load_profile(cpu)
    figures = probe.in_guest(Setup(profile, probe.guest_job(profile)), tmp_path)
    simulated = {(cpu, name): value for name, value in figures.items()}
    rows = host.compare_probes(profile, simulated, RECORDS[cpu].probes)
    timed = errors(row for row in rows if row.kind == "amount")
    assert len(timed) > 150
    assert statistics.mean(timed) < MICROBENCHMARKS[cpu]
    reached = {row.name: row.meets_aim for row in rows if row.kind != "amount"}
    assert reached == dict.fromkeys(RECORDS[cpu].probes.speculation, True)


@pytest.mark.parametrize("cpu", RECORDS)
def test_real_libraries_stay_close_to_hardware(tmp_path, cpu):
    profile = load_profile(cpu)
    simulated = programs.in_guest(profile, tmp_path).timings
    found = errors(host.compare_timings(profile, RECORDS[cpu].programs.timings, simulated))
    assert len(found) >= 12, "too few libraries are the versions that were recorded"
    mean, worst = PROGRAMS[cpu]
    assert statistics.mean(found) < mean
    assert max(found) < worst
