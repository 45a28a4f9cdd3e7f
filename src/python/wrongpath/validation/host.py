"""The simulator against a real part: the machine that it runs on, or a record of another."""

from collections.abc import Mapping

from wrongpath import forward_moved_names
from wrongpath.folder import log
from wrongpath.guest.cache import digest_of_large_file
from wrongpath.parameters import Profile
from wrongpath.validation import libraries, probe, programs
from wrongpath.validation.comparisons import Bench, Figures
from wrongpath.validation.record import Probes, Programs
from wrongpath.validation.table import Comparison

UNLIKE = {"system_call": "the host's own kernel"}
# Each of these is one parameter, or one row of the table of micro-ops.
LATENCIES = """multiply shift popcnt divide float_multiply float_divide vector_add atomic lfence bsf
crc32 pdep shift_cl cmov setcc adc complex_lea multiply_high divide64_small divide64_full x87_add
x87_multiply rdtsc rdtscp mfence indexed_load vector_load split_load l1 l2 l3 dram"""
CAPACITIES = """rob integer_scheduler load_scheduler vector_scheduler integer_register
vector_register flag_register load_queue store_queue rsb"""
READ_BACK = {
    "dtlb_miss",
    *(f"{name}_latency" for name in LATENCIES.split()),
    *(f"{name}_entries" for name in CAPACITIES.split()),
}
MOST_SPREAD_PERCENT = 3
PROGRAMS_WITHIN_PERCENT = 12


def measure_probes(profile: Profile, runs: int = probe.HOST_RUNS) -> Probes:
    """`profile` only sets the sizes of the experiments."""
    binary = digest_of_large_file(probe.executable())
    figures = probe.on_host(profile, runs=runs)
    reached = probe.speculation_names(profile)
    return Probes(
        binary=binary,
        microbenchmarks={name: value for name, value in figures.items() if name not in reached},
        speculation={name: value for name, value in figures.items() if name in reached},
    )


def measure_programs(bench: Bench) -> Programs:
    run = programs.on_host(progress=bench.progress)
    if noisy := [n for n, t in run.timings.items() if t.spread_percent > MOST_SPREAD_PERCENT]:
        log.warning(
            f"this machine is too busy for {', '.join(noisy)} to repeat within "
            f"{MOST_SPREAD_PERCENT}%"
        )
    return Programs(
        binary=digest_of_large_file(libraries.executable()),
        routines=run.routines,
        versions=libraries.versions(),
        timings=run.timings,
    )


def compare_probes(
    profile: Profile, simulated: Figures, hardware: Probes | None = None
) -> list[Comparison]:
    """Without `hardware`, this machine is measured.

    A profile that names the probe in any of its `fitted` marks counts as fitted throughout.
    """
    hardware = hardware or measure_probes(profile)
    if hardware.binary != digest_of_large_file(probe.executable()):
        log.warning("the record was measured with another build of the probe")
    recorded = hardware.microbenchmarks.keys() | hardware.speculation.keys()
    if unknown := sorted(name for name in recorded if (profile.name, name) not in simulated):
        log.warning(f"the guest's probe has no figure for {', '.join(unknown)}")
    probed = {name for _, name in simulated} - {probe.CORE_HZ, *probe.GUEST_ONLY}
    if lacking := sorted(probed - recorded):
        log.warning(f"the record has no figure for {', '.join(lacking)}")
    fitted = any(s.mark == "fitted" and "wrongpath probe" in s.note for s in profile.settings)
    timed = [
        Comparison(
            experiment="host probe",
            cpu=profile.name,
            name=name,
            hardware=value,
            simulated=simulated[profile.name, name],
            basis="fitted" if fitted else "predicted",
            read_back=name in READ_BACK,
            unlike=UNLIKE.get(name, ""),
            note=UNLIKE.get(name, ""),
        )
        for name, value in hardware.microbenchmarks.items()
        if name != probe.CORE_HZ and (profile.name, name) in simulated
    ]
    return timed + [
        Comparison(
            experiment="host speculation",
            cpu=profile.name,
            name=name,
            hardware=value,
            simulated=simulated[profile.name, name],
            basis="fitted" if fitted else "predicted",
            kind="window" if name.endswith("_window") else "share",
        )
        for name, value in hardware.speculation.items()
        if (profile.name, name) in simulated
    ]


def compare_programs(
    bench: Bench, profile: Profile, hardware: Programs | None = None
) -> list[Comparison]:
    """Without `hardware`, this machine is measured."""
    hardware = hardware or measure_programs(bench)
    bench.progress(0, 1)
    simulated = programs.in_guest(profile, bench.folder / "programs")
    if hardware.binary != digest_of_large_file(libraries.executable()):
        log.warning(
            "the record was measured with another build of the programs"
            + _differences(hardware.versions, libraries.versions())
        )
    elif hardware.routines != simulated.routines:
        log.warning("the C library chose other routines in the guest than on hardware")
    return compare_timings(profile, hardware.timings, simulated.timings)


def compare_timings(
    profile: Profile,
    hardware: Mapping[str, programs.Timing],
    simulated: Mapping[str, programs.Timing],
) -> list[Comparison]:
    """In thousands of cycles. A program that did other work on hardware is not compared."""
    comparisons = []
    for name, timing in simulated.items():
        row = Comparison(
            experiment="host programs",
            cpu=profile.name,
            name=f"{name}_kilocycles",
            simulated=timing.cycles / 1000,
            within_percent=PROGRAMS_WITHIN_PERCENT,
        )
        if not (real := hardware.get(name)):
            row.note = "not in the record"
        elif (real.checksum, real.slices) != (timing.checksum, timing.slices):
            row.note = "it computed something else on hardware"
        else:
            row.hardware, row.spread_percent = real.cycles / 1000, real.spread_percent
            row.note = f"spread {real.spread_percent:.1f}%"
        comparisons.append(row)
    return comparisons


def _differences(recorded: Mapping[str, str], here: Mapping[str, str]) -> str:
    return "".join(
        f"; {name} was {version} and is {here[name]}"
        for name, version in recorded.items()
        if here.get(name, version) != version
    )


forward_moved_names(__name__)
