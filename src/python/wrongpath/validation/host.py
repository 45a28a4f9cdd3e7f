"""The simulator against the machine that it runs on."""

import functools
import subprocess
import tempfile
import time
from pathlib import Path

from wrongpath.errors import WrongpathError
from wrongpath.guest.image import Job
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile
from wrongpath.validation import probe
from wrongpath.validation.comparisons import Bench, Figures
from wrongpath.validation.suite import make_suite
from wrongpath.validation.table import Comparison

NATIVE_RUNS = 15
# What these measure is not only the CPU.
NOTES = {"system_call": "the host's own kernel", "page_walk": "nested, on a virtual machine"}


def compare_probes(profile: Profile, simulated: Figures) -> list[Comparison]:
    """A profile that names the probe in any of its `fitted` marks counts as fitted throughout."""
    fitted = any(s.mark == "fitted" and "wrongpath probe" in s.note for s in profile.settings)
    return [
        Comparison(
            experiment="host probe",
            cpu=profile.name,
            name=name,
            hardware=value,
            simulated=simulated[profile.name, name],
            basis="fitted" if fitted and name not in NOTES else "predicted",
            note=NOTES.get(name, ""),
        )
        for name, value in probe.on_host(profile).items()
        if name != probe.CORE_HZ
    ]


def compare_programs(bench: Bench, profile: Profile) -> list[Comparison]:
    """In millions of cycles. The host's are its best time at the clock that the probe finds."""
    with tempfile.TemporaryDirectory() as scratch:
        suite = make_suite(Path(scratch))
        core_hz = probe.on_host(profile, "none")[probe.CORE_HZ]
        native = {name: _best_seconds(command) * core_hz for name, command in suite.items()}
        simulated = bench.each(
            {
                name: functools.partial(_cycles, profile, command, scratch, bench.folder / name)
                for name, command in suite.items()
            }
        )
    return [
        Comparison(
            experiment="host programs",
            cpu=profile.name,
            name=f"{name}_megacycles",
            hardware=native[name] / 1e6,
            simulated=simulated[name] / 1e6,
        )
        for name in suite
    ]


def _best_seconds(command: list[str]) -> float:
    times = []
    for _ in range(NATIVE_RUNS):
        began = time.perf_counter()
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    return min(times)


def _cycles(profile: Profile, command: list[str], inputs: str, folder: Path) -> int:
    job = Job(command[0], tuple(command), from_host=True, copies=(Path(inputs),))
    outcome = booted(Setup(profile, job), folder).run()
    if outcome.status != Status.OK or outcome.exit_status:
        raise WrongpathError(f"{command[0]} failed in the guest: {outcome.message}")
    return outcome.region.cycles
