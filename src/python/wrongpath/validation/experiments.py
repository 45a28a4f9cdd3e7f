"""Every comparison with hardware, by name."""

from wrongpath.errors import choose
from wrongpath.folder import log
from wrongpath.parameters import Profile, load_profile
from wrongpath.validation import host, virtual
from wrongpath.validation.comparisons import EXPERIMENTS, Bench, compare, microbenchmarks
from wrongpath.validation.libraries import MissingLibraries
from wrongpath.validation.probe import host_profile
from wrongpath.validation.record import Record, shipped_records
from wrongpath.validation.table import Comparison

HOST = "host"
NAMES = (HOST, *EXPERIMENTS, virtual.NAME)


def run_experiment(name: str, bench: Bench, recorded: bool = False) -> list[Comparison]:
    """The host experiment covers each recorded part, and so is the same on any machine.

    Unless `recorded` is set, it also measures this machine if that has a profile but no record.
    """
    if (name := choose("experiment", name, NAMES)) == virtual.NAME:
        return virtual.compare_virtual(bench)
    if name != HOST:
        return compare(name, EXPERIMENTS[name](bench))
    parts: dict[str, Record | None] = {**shipped_records()}
    if not recorded and (own := host_profile()):
        parts.setdefault(own.name, None)
    return [
        comparison
        for cpu in bench.among(*parts)
        for comparison in _against_part(bench, load_profile(cpu), parts[cpu])
    ]


def _against_part(bench: Bench, profile: Profile, record: Record | None) -> list[Comparison]:
    figures = microbenchmarks(bench, [profile])
    probes = host.compare_probes(profile, figures, record.probes if record else None)
    if record and not record.programs:
        return probes
    try:
        return probes + host.compare_programs(bench, profile, record.programs if record else None)
    except MissingLibraries as error:
        log.warning(str(error))
        return probes
