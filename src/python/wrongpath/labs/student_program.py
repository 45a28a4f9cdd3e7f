"""Compiles a student's C file, and runs it in the guest under the proctor."""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.experiments import trials
from wrongpath.files import LARGEST_SOURCE, read_bytes
from wrongpath.guest.image import TOOLS, Job
from wrongpath.guest.programs import compile_static
from wrongpath.labs.catalogue import COMMON, LABS_FOLDER, Lab
from wrongpath.labs.confinement import limit_resources
from wrongpath.labs.marks import Attempt, Step
from wrongpath.machine.power_on import booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome, Simulation, Status
from wrongpath.machine.streams import Streams, Tail
from wrongpath.parameters import Profile

COMPILE_SECONDS = 30
MOST_OUTPUT = 2**16
FLAGS = [
    "-static",
    "-D_GNU_SOURCE",
    "-fcf-protection=none",
    "-Wall",
    "-Werror=implicit-function-declaration",
]


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    output: str
    secret: bytes
    simulation: Simulation

    def number(self, label: str) -> int | None:
        """From the last line that has the label."""
        found = re.findall(rf"^{label}: (-?\d{{1,20}})$", self.output, re.MULTILINE | re.ASCII)
        return int(found[-1]) if found else None

    def step(self) -> Step:
        status = self.outcome.exit_status
        if self.outcome.status == Status.LIMIT:
            problem = self.outcome.message.partition(" (see")[0]
        elif self.outcome.status != Status.OK:
            problem = self.outcome.message
        elif status > 128:
            problem = f"it crashed with signal {status - 128}"
        else:
            problem = f"it exited with {status}" if status else ""
        return Step("runs to its end", not problem, problem, output=self.output)

    def recovery(self, counts: bool = True) -> Step:
        right = trials.bytes_right(self.output, self.secret)
        marks = 100 * right / len(self.secret) if counts and right >= trials.LEAKS_FROM else 0
        hint = "; repeat each measurement, and let the results vote" * (0 < marks < 100)
        return Step(
            "recovers the secret",
            marks == 100,
            f"{right} of {len(self.secret)} bytes are right{hint}",
            marks,
        )


def proctor() -> Path:
    return compile_static([LABS_FOLDER / "common" / "proctor.c"], includes=[COMMON])


def require_compiler(name: str) -> None:
    if not shutil.which(name):
        raise RequestError(f"{name} is not installed; run: sudo apt-get install {name}")


def compile_work(lab: Lab, attempt: Attempt) -> Step:
    """Into the attempt's scratch folder, with our given files and not the student's copies."""
    options, place = attempt.options, attempt.scratch / "build"
    require_compiler(options.compiler)
    place.mkdir()
    (place / lab.work).write_bytes(read_bytes(attempt.path, LARGEST_SOURCE))
    names = [lab.work]
    for path in lab.given:
        if path.suffix == ".h":
            shutil.copy(path, place)
        else:
            names.append(f"given-{path.name}")
            shutil.copy(path, place / names[-1])
    command = [options.compiler, f"-O{options.optimise}", *FLAGS, *names, "-o", "program", "-lm"]
    confined = (
        options.confinement.command(command, writable=place) if options.confinement else command
    )
    with (attempt.scratch / "compiler.txt").open("w+b") as log:
        try:
            status = subprocess.run(
                confined,
                cwd=place,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=COMPILE_SECONDS,
                preexec_fn=limit_resources,
            ).returncode
        except subprocess.TimeoutExpired:
            return Step(
                "compiles", False, f"the compiler was still at work after {COMPILE_SECONDS} seconds"
            )
        log.seek(0)
        said = log.read(MOST_OUTPUT).decode(errors="replace")
    errors = [
        line for line in said.splitlines() if re.search("error|undefined", line, re.IGNORECASE)
    ]
    return Step(
        "compiles",
        status == 0,
        "".join(errors[:1]) if status else "",
        output=said if status else "",
    )


def run_work(
    attempt: Attempt,
    victim: str,
    profile: Profile,
    prepare: Callable[[Simulation], object] = lambda simulation: None,
) -> Run:
    tools = (("proctor", proctor()), ("student", attempt.scratch / "build" / "program"))
    job = Job(f"{TOOLS}/proctor", ("proctor", victim, f"{TOOLS}/student"), tools=tools)
    secret, output = trials.secret_for(attempt.seed, 0), Tail(MOST_OUTPUT)
    setup = Setup(
        profile,
        job,
        seed=attempt.seed,
        secret=secret,
        max_instructions=attempt.options.max_instructions,
    )
    simulation = booted(setup, attempt.scratch / "run", Streams(stdout=output, stderr=output))
    prepare(simulation)
    outcome = simulation.run()
    if not simulation.state.sealed:
        raise WrongpathError(f"the proctor did not start: {outcome.message or output.getvalue()!r}")
    return Run(outcome, output.getvalue().decode(errors="replace"), secret, simulation)
