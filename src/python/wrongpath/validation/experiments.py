"""Every comparison with hardware, by name."""

from wrongpath.errors import choose
from wrongpath.folder import log
from wrongpath.parameters import Profile, load_profile
from wrongpath.validation import host
from wrongpath.validation.comparisons import EXPERIMENTS, Bench, compare, microbenchmarks
from wrongpath.validation.libraries import MissingLibraries
from wrongpath.validation.probe import host_profile
from wrongpath.validation.record import Record, shipped_records
from wrongpath.validation.table import Comparison

HOST = "host"
NAMES = (HOST, *EXPERIMENTS)


def run_experiment(name: str, bench: Bench, recorded: bool = False) -> list[Comparison]:
    """The host experiment covers each recorded part, and this machine unless `recorded` is set."""
    if (name := choose("experiment", name, NAMES)) != HOST:
        return compare(name, EXPERIMENTS[name](bench))
    own = None if recorded else host_profile()
    comparisons = _against_part(bench, own, None) if own else []
    for cpu, record in shipped_records().items():
        if not (own and record.part.is_described_by(own)):
            comparisons += _against_part(bench, load_profile(cpu), record)
    return comparisons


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
