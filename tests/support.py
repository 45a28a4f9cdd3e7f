"""What the tests share."""

import io
import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import forked
from wrongpath.experiments.matrix import Matrix
from wrongpath.files import ROOT
from wrongpath.guest.image import TOOLS, Job
from wrongpath.guest.programs import compile_static, find_program
from wrongpath.machine import power_on
from wrongpath.machine.setup import Setup
from wrongpath.machine.shared_boot import RecentBoots
from wrongpath.machine.simulation import Outcome, Simulation
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy
from wrongpath.recording.subject import Subject

WRONGPATH = Path(sys.executable).with_name("wrongpath")
NATIVE = ROOT / "build" / "release"
PROGRAMS = Path(__file__).with_name("programs")
RELEASED = Path(__file__).with_name("released")
SYSCTL = "/proc/sys/machdep/spectre_mitigation"
TRY_MODES = f"for m in 0 1 2 4 5 6; do echo $m 2>&- >{SYSCTL} && echo $m; done"
BOOTS = RecentBoots()


def profile_of(cpu, **overrides):
    """Write `core.rob_entries` as `core__rob_entries`."""
    changes = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_profile(cpu).changed(changes)


def skylake(**overrides):
    return profile_of("skylake", **overrides)


def executable(name):
    return compile_static([PROGRAMS / f"{name}.c"])


def program_job(name, *arguments):
    """A job for tests/programs/NAME.c."""
    return Job(f"{TOOLS}/{name}", (name, *map(str, arguments)), tools=((name, executable(name)),))


def shell_job(script, *tools):
    named = tuple((name, executable(name)) for name in tools)
    return Job(f"{TOOLS}/sh", ("sh", "-c", script), tools=named)


@dataclass
class Run:
    outcome: Outcome
    output: str
    simulation: Simulation

    def count(self, name):
        return self.outcome.region.total(name)


def booted(folder, job, profile=None, **setup):
    output = io.BytesIO()
    streams = Streams(stdout=output, stderr=output)
    return power_on.booted(Setup(profile or skylake(), job, **setup), folder, streams)


def finish(simulation):
    outcome = simulation.run()
    return Run(outcome, simulation.streams.stdout.getvalue().decode(), simulation)


def simulate(folder, job, profile=None, **setup):
    """It may go on from an earlier test's boot, which test_shared_boot.py shows to be the same."""
    output = io.BytesIO()
    streams = Streams(stdout=output, stderr=output)
    return finish(BOOTS.start(Setup(profile or skylake(), job, **setup), folder, streams))


def wrongpath(*arguments, cwd, stdin=b""):
    """Runs the command. Its results go to CWD/m5out."""
    return forked.run([WRONGPATH, *arguments], cwd, stdin)


def results_in(folder):
    return json.loads((folder / "m5out" / "results.json").read_text())


def without_host_times(results):
    for record in results["cells"] + results["leaks"]:
        del record["host_seconds"]
    return results


def leaks_of(folder, attacks, profile=None, modes=(0,), policy="builtin", **plan):
    programs = [find_program("attack", name) for name in attacks]
    matrix = Matrix(
        [profile or skylake()],
        attacks=programs,
        modes=modes,
        policies=[find_policy(str(policy))],
        firmness=False,
        **plan,
    )
    return matrix.run(folder, jobs=1).leaks


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def compile_on_host(source, *flags):
    program = source.with_suffix("")
    subprocess.run(
        ["gcc", "-O2", f"-I{ROOT}/guest/include", *flags, source, "-o", program], check=True
    )
    return program


def subject(attack, cpu="skylake", policy="builtin", **setup):
    plain = Setup(load_profile(cpu), Job("", ()), policy=find_policy(policy), **setup)
    return Subject.of_program(find_program("attack", attack), plain)
