"""Every comparison with hardware, by name."""

from wrongpath.errors import choose
from wrongpath.folder import log
from wrongpath.validation import host
from wrongpath.validation.comparisons import EXPERIMENTS, Bench, compare, microbenchmarks
from wrongpath.validation.probe import host_profile
from wrongpath.validation.table import Comparison

HOST = "host"
NAMES = (HOST, *EXPERIMENTS)


def run_experiment(name: str, bench: Bench) -> list[Comparison]:
    if (name := choose("experiment", name, NAMES)) != HOST:
        return compare(name, EXPERIMENTS[name](bench))
    if not (profile := host_profile()):
        log.warning("no profile describes this machine's CPU, so nothing is compared with it")
        return []
    probes = host.compare_probes(profile, microbenchmarks(bench, [profile]))
    return probes + host.compare_programs(bench, profile)
