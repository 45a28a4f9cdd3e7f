"""Runs the microbenchmarks of guest/probe on the host, in the guest and on a bare machine."""

import statistics
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from wrongpath._engine import Stop
from wrongpath.errors import WrongpathError
from wrongpath.experiments import trials
from wrongpath.files import ROOT
from wrongpath.guest.cache import cached, run_tool
from wrongpath.guest.compiler import compile_static, compiled
from wrongpath.guest.image import TOOLS, Job
from wrongpath.guest.toolchain import Recipe
from wrongpath.machine.boot import enter_long_mode
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.parameters import Profile, cpu_names, load_profile
from wrongpath.validation.record import Part

SOURCES = ROOT / "guest" / "probe"
ALL_GROUPS = "instructions,stores,window,memory,speculation,calls,branches,predictors"
SPECULATION = "speculation"
SIZES = ("l1i.size", "l1d.size", "l2.size", "l3.size", "itlb.entries", "dtlb.entries")
# The guest has no noise but its timer. The host has neighbours, and a sibling that comes and goes.
GUEST_TRIES, HOST_TRIES, HOST_RUNS = 4, 40, 11
RECORD_RUNS = 150  # enough to outlast a neighbour's busy spell
LARGER_IS_BETTER = ("_entries", "_hz")
CORE_HZ = "core_hz"
# Hardware runs the probe as a user's program, so no record has these.
GUEST_ONLY = ("ibrs_extra", "cr3_write", "verw", "ibpb", "syscall_and_sysret")


def executable() -> Path:
    return compile_static(sorted(SOURCES.glob("*.c")))


def host_profile() -> Profile | None:
    """The shipped profile with this machine's vendor, family and model."""
    return next(filter(Part.of_host().is_described_by, map(load_profile, cpu_names())), None)


def on_host(profile: Profile, groups: str = ALL_GROUPS, runs: int = HOST_RUNS) -> dict[str, float]:
    """`profile` only sets the sizes of the experiments. Only the quietest runs count."""
    reached = speculation_names(profile) if SPECULATION in groups else set()
    return typical([_host_run(profile, groups) for _ in range(runs)], reached)


def speculation_names(profile: Profile) -> set[str]:
    return _host_run(profile, SPECULATION).keys() - {CORE_HZ}


def typical(runs: Sequence[Mapping[str, float]], reached: Set[str]) -> dict[str, float]:
    """Noise slows a probe or halves a capacity far more often than it flatters one, so each figure
    is the second best of the quietest runs. Those in `reached` have no best, and are medians.
    """
    names = [name for name in runs[0] if all(name in run for run in runs)]
    times = [name for name in names if name not in reached and not name.endswith(LARGER_IS_BETTER)]

    def times_beaten(run: Mapping[str, float]) -> int:
        return sum(other[name] < run[name] for name in times for other in runs)

    quiet = sorted(runs, key=times_beaten)[:HOST_RUNS]
    figures = {}
    for name in names:
        values = sorted((run[name] for run in quiet), reverse=name.endswith(LARGER_IS_BETTER))
        figures[name] = statistics.median(values) if name in reached else values[:2][-1]
    return figures


def guest_job(profile: Profile, groups: str = ALL_GROUPS) -> Job:
    argv = ("probe", *_arguments(profile, GUEST_TRIES, groups))
    return Job(f"{TOOLS}/probe", argv, tools=(("probe", executable()),))


def in_guest(setup: Setup, folder: Path) -> dict[str, float]:
    """`setup` has a job from guest_job()."""
    streams, output = trials.captured()
    outcome = trials.checked(booted(setup, folder, streams).run(), output.getvalue(), folder)
    if outcome.status != Status.OK:
        raise WrongpathError(f"the probe failed on {setup.profile.name}: {outcome.message}")
    return _parse(output.getvalue().decode())


def privileged(profile: Profile) -> dict[str, float]:
    """The CPU must have IBPB."""
    source, load_address, rounds_register = SOURCES / "privileged.S", 0x10_0000, 7
    code = compiled("program", "object", Recipe("gcc", ("-r", "-nostdlib"), (source,))).path

    def build(folder: Path) -> None:
        run_tool(["objcopy", "-O", "binary", "--only-section=.text", code, "image"], folder)

    image = cached("program", [code.read_bytes()], build) / "image"
    machine = Setup(profile, Job("", ())).new_machine()
    machine.write(load_address, image.read_bytes())
    enter_long_mode(machine, load_address)
    machine.detailed = True
    results = {}
    for name in ("", "cr3_write", "verw", "", "ibpb", "", "syscall_and_sysret"):
        began = machine.cycle
        if machine.run(10**6)[0] != Stop.HYPERCALL:
            raise WrongpathError(f"the privileged probe failed on {profile.name}")
        results[name] = (machine.cycle - began) / machine.register(rounds_register)
    del results[""]
    return results


def _host_run(profile: Profile, groups: str) -> dict[str, float]:
    return _parse(run_tool([str(executable()), *_arguments(profile, HOST_TRIES, groups)]))


def _arguments(profile: Profile, tries: int, groups: str) -> list[str]:
    return [str(tries), groups, *(str(profile[key]) for key in (*SIZES, "stlb.entries"))]


def _parse(output: str) -> dict[str, float]:
    return {name: float(value) for name, value in map(str.split, output.splitlines())}
