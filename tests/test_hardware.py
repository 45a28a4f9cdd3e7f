"""Real libraries are timed alike on both sides, and hardware's figures can be kept and reused."""

import json
from pathlib import Path

import pytest
from support import wrongpath
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.parameters import load_profile
from wrongpath.validation import experiments, host, libraries, probe, programs
from wrongpath.validation.comparisons import Bench
from wrongpath.validation.programs import Timing
from wrongpath.validation.record import Part, Probes, Programs, Record, record_of, shipped_records
from wrongpath.validation.table import Comparison, summary

EPYC = load_profile("zen3-epyc")


def timing(cycles, checksum="ab"):
    return Timing(cycles=cycles, slices=2, checksum=checksum)


@pytest.fixture(scope="module")
def native():
    return programs.on_host(repeats=2, processes=1)


@pytest.fixture
def record():
    return Record(
        part=Part(vendor="AuthenticAMD", family=25, model=1, brand='A "quoted" name'),
        probes=Probes(binary="0", microbenchmarks={"multiply_latency": 6, "odd.name": 1e-7}),
        programs=Programs(binary="0", routines="0", versions={}, timings={"lua": timing(5)}),
    )


def test_each_slice_counts_with_its_least_time_in_the_yardsticks_cycles():
    run = programs.from_outputs(["cd 100\nlua ab 50 10 90\n", "cd 100\nlua ab 70 80 20\n"])
    assert run.timings == {"lua": timing(60)}


def test_neither_a_lucky_process_nor_a_disturbed_one_decides_a_slices_time():
    outputs = [f"cd 100\nlua ab 100 {ticks} 1\n" for ticks in (70, 99, 150, 160)]
    assert programs.from_outputs(outputs).timings == {"lua": timing(100)}


def test_repeats_give_their_median_and_their_spread():
    combined = programs.combined([timing(1030), timing(990), timing(1000)])
    assert (combined.cycles, combined.spread_percent) == (1000, 4.0)


def test_a_repeat_outlasts_a_busy_spell(monkeypatch):
    ticks = iter([150, 130, 140, 160, 135, 101, 145, 100, 102, 101])
    monkeypatch.setattr(programs, "run_tool", lambda *_, env: f"cd 1\nlua ab 1 {next(ticks)} 0\n")
    assert programs.on_host(repeats=1, processes=4).timings == {"lua": timing(101)}


def test_repeats_that_computed_different_things_are_refused():
    with pytest.raises(WrongpathError, match="something else"):
        programs.combined([timing(1000), timing(1000, "other")])


def test_the_guest_does_the_hosts_work_without_entering_the_kernel(tmp_path, native):
    guest = programs.in_guest(EPYC, tmp_path, rounds=1)
    assert guest.routines == native.routines
    assert list(guest.counters) == list(native.timings)
    for name, counters in guest.counters.items():
        assert guest.timings[name].checksum == native.timings[name].checksum
        assert guest.timings[name].slices == native.timings[name].slices
        assert counters.total("kernelEntries") == counters.total("interrupts"), name
        # The engine's own count includes the checksums, which the slices leave out.
        assert guest.timings[name].cycles == pytest.approx(counters.cycles, rel=0.15)


def test_the_shipped_records_are_of_their_profiles_and_of_these_programs(native):
    assert "zen3-epyc" in shipped_records()
    for cpu, shipped in shipped_records().items():
        assert record_of(load_profile(cpu)) == shipped
        assert shipped.programs.timings.keys() == native.timings.keys()
    assert record_of(load_profile("zen3")) is None


def test_a_program_is_compared_only_if_hardware_did_the_same_work():
    hardware = {"same": timing(1000), "changed": timing(1000, "other")}
    simulated = dict.fromkeys(["same", "changed", "new"], timing(500))
    rows = host.compare_timings(EPYC, hardware, simulated)
    assert [row.error_percent for row in rows] == [-50, None, None]


def test_the_hosts_microbenchmarks_come_from_its_quietest_runs():
    quiet = [{"load": 4 + n, "rob_entries": 250 + n, "line": 10 * n} for n in range(11)]
    busy = [{"load": 20, "rob_entries": 128, "line": 0}] * 30
    figures = probe.typical([*busy, *quiet], {"line"})
    assert figures == {"load": 5, "rob_entries": 259, "line": 50}


def test_the_hosts_own_system_call_and_a_parameter_read_back_are_no_results():
    names = ("system_call", "l2_latency", "taken_branch")
    probes = Probes(binary="0", microbenchmarks=dict.fromkeys(names, 10))
    rows = host.compare_probes(EPYC, {(EPYC.name, name): 10 for name in names}, probes)
    assert [(row.standing, row.meets_aim) for row in rows] == [
        ("unlike", None),
        ("read back", None),
        ("fitted", True),
    ]
    assert shipped_records()["zen3-epyc"].probes.microbenchmarks.keys() >= host.READ_BACK


@pytest.mark.parametrize(
    ("own", "recorded", "measured"),
    [("zen3-epyc", False, []), ("haswell", False, ["haswell"]), ("haswell", True, [])],
)
def test_validate_uses_every_record_whatever_the_machine(monkeypatch, own, recorded, measured):
    monkeypatch.setattr(experiments, "host_profile", lambda: load_profile(own))
    monkeypatch.setattr(experiments, "_against_part", lambda _, cpu, record: [(cpu.name, record)])
    compared = experiments.run_experiment("host", Bench(Path()), recorded)
    assert dict(compared) == shipped_records() | dict.fromkeys(measured)


def test_missing_libraries_are_named_by_their_packages(monkeypatch):
    monkeypatch.setitem(libraries.PACKAGES, "libabsent-dev", ("z", "absent"))
    with pytest.raises(RequestError, match=r"apt-get install libabsent-dev$"):
        libraries.executable()


@pytest.mark.parametrize(
    ("name", "hardware", "simulated", "agree"),
    [
        ("line", 0, 9, True),
        ("line", 20, 100, True),
        ("line", 9, 10, False),
        ("line", 100, 0, False),
        ("return_window", 0, 2, True),
        ("return_window", 20, 23, False),
    ],
)
def test_speculation_agrees_or_disagrees_and_has_no_error(name, hardware, simulated, agree):
    probes = Probes(binary="0", microbenchmarks={}, speculation={name: hardware})
    (row,) = host.compare_probes(EPYC, {(EPYC.name, name): simulated}, probes)
    assert (row.meets_aim, row.error_percent) == (agree, None)
    assert summary([row]) == f"speculation: {int(agree)} of 1 agree"


def test_a_record_reads_back_as_it_was_written(tmp_path, record):
    record.write(tmp_path / "part.toml")
    assert Record.read(tmp_path / "part.toml") == record


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("format = 1", "format = 2", "format is 2"), ("cycles = 5", "cycles = 0", "lua.cycles")],
)
def test_a_faulty_record_is_refused(tmp_path, record, old, new, message):
    record.write(path := tmp_path / "part.toml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(RequestError, match=message):
        Record.read(path)


def test_the_probe_compares_with_a_record_and_says_that_its_binary_differs(tmp_path, record):
    record.write(tmp_path / "part.toml")
    done = wrongpath("probe", "--cpu", "zen3-epyc", "--against", "part.toml", cwd=tmp_path)
    assert done.returncode == 0
    assert b"another build of the probe" in done.stderr
    written = json.loads((tmp_path / "m5out/validation.json").read_text())["comparisons"]
    (row,) = (Comparison(**each) for each in written if each["experiment"] == "host probe")
    assert (row.name, row.hardware) == ("multiply_latency", 6)
    assert row.simulated == pytest.approx(3, rel=0.05)
    assert b"the record has no figure for adc_latency" in done.stderr
    assert "adc_latency" not in {each["name"] for each in written}
    assert "cr3_write" in {each["name"] for each in written}
    assert b"read back  The figure is a parameter" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cpu", "haswell", "--recorded"], b"no record of haswell"),
        (["--record", "a.toml", "--recorded"], b"only one of"),
        (["--record", "."], b"is a folder"),
        (["--against", "absent.toml"], b"absent.toml"),
    ],
)
def test_a_request_for_a_record_that_cannot_be_met_is_refused(tmp_path, arguments, message):
    done = wrongpath("probe", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
