"""Compiles a student's C file, and runs it in the guest under the proctor."""

import re
import shutil
import signal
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
from wrongpath.machine.symbols import Symbols
from wrongpath.parameters import Profile

COMPILE_SECONDS = 30
MOST_OUTPUT = 2**16
FLAGS = [
    "-static",
    "-D_GNU_SOURCE",
    "-fcf-protection=none",
    "-g",
    "-Wall",
    "-Werror=implicit-function-declaration",
]
SIGNALS = {
    signal.SIGSEGV.value: "a bad address",
    signal.SIGILL.value: "bytes that are no instruction",
    signal.SIGFPE.value: "a division by zero",
    signal.SIGABRT.value: "abort()",
}
FRAME = re.compile(r"^(?:crashed at|called from): ([0-9a-f]{1,16})\n", re.MULTILINE)  # see crash.c
MOST_FRAMES = 16


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    output: str
    secret: bytes
    simulation: Simulation
    crashed_at: str = ""  # a line of the student's file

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
            problem += f" ({meaning})" if (meaning := SIGNALS.get(status - 128)) else ""
            problem += f" at {self.crashed_at}" if self.crashed_at else ""
        else:
            problem = f"it exited with {status}" if status else ""
        shown = FRAME.sub("", self.output).rstrip("\n")
        return Step("runs to its end", not problem, problem, output=shown)

    def recovery(self, counts: bool = True, marks: float = 100) -> Step:
        """Each byte earns its share of the marks."""
        right = trials.bytes_right(self.output, self.secret)
        share = right / len(self.secret) if counts and right >= trials.LEAKS_FROM else 0
        hint = "; repeat each measurement, and let the results vote" * (0 < share < 1)
        return Step(
            "recovers the secret",
            share == 1,
            f"{right} of {len(self.secret)} bytes are right{hint}",
            marks * share,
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
    if (done := _run_tool(attempt, command)) is None:
        late = f"the compiler was still at work after {COMPILE_SECONDS} seconds"
        return Step("compiles", False, late)
    status, said = done
    errors = [
        line for line in said.splitlines() if re.search("error|undefined", line, re.IGNORECASE)
    ]
    return Step(
        "compiles",
        status == 0,
        "".join(errors[:1]) if status else "",
        output=said if status else "",
    )


def _run_tool(attempt: Attempt, command: list[str]) -> tuple[int, str] | None:
    """Its status and what it printed, or None if it takes too long. It works in the build."""
    place, confinement = attempt.scratch / "build", attempt.options.confinement
    with (attempt.scratch / "tool.txt").open("w+b") as log:
        try:
            status = subprocess.run(
                confinement.command(command, writable=place) if confinement else command,
                cwd=place,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=COMPILE_SECONDS,
                preexec_fn=limit_resources,
            ).returncode
        except subprocess.TimeoutExpired:
            return None
        log.seek(0)
        return status, log.read(MOST_OUTPUT).decode(errors="replace")


def defines(attempt: Attempt, function: str) -> bool:
    program = attempt.scratch / "build" / "program"
    return bool(Symbols(None, [program]).find(function))


def _crash_line(attempt: Attempt, output: str) -> str:
    """The innermost frame that is in the student's file, with its text."""
    if not (frames := FRAME.findall(output)[-MOST_FRAMES:]):
        return ""
    _, said = _run_tool(attempt, ["addr2line", "-is", "-e", "program", *frames]) or (1, "")
    name = attempt.path.name
    if not (found := re.search(rf"^{re.escape(name)}:([1-9]\d{{0,8}})", said, re.MULTILINE)):
        return ""
    lines = read_bytes(attempt.path, LARGEST_SOURCE).splitlines()
    text = b"".join(lines[int(found[1]) - 1 :][:1]).decode(errors="replace").strip()
    return f"{name}:{found[1]}: {text[:80]}"


def setup_for(attempt: Attempt, victim: str, profile: Profile, *arguments: str) -> Setup:
    """For the program that `compile_work` has made."""
    tools = (("proctor", proctor()), ("student", attempt.scratch / "build" / "program"))
    words = ("proctor", victim, f"{TOOLS}/student", *arguments)
    return Setup(
        profile,
        Job(f"{TOOLS}/proctor", words, tools=tools),
        mode=attempt.options.mode,
        linux=attempt.options.linux,
        seed=attempt.seed,
        secret=trials.secret_for(attempt.seed, 0),
        max_instructions=attempt.options.max_instructions,
    )


def run_work(
    attempt: Attempt,
    victim: str,
    profile: Profile,
    prepare: Callable[[Simulation], object] = lambda simulation: None,
    *arguments: str,
) -> Run:
    setup, output = setup_for(attempt, victim, profile, *arguments), Tail(MOST_OUTPUT)
    simulation = booted(setup, attempt.scratch / "run", Streams(stdout=output, stderr=output))
    prepare(simulation)
    outcome = simulation.run()
    if outcome.status == Status.UNSUPPORTED:
        raise RequestError(outcome.message)
    if not simulation.state.sealed:
        raise WrongpathError(f"the proctor did not start: {outcome.message or output.getvalue()!r}")
    printed = output.getvalue().decode(errors="replace")
    return Run(outcome, printed, setup.secret, simulation, _crash_line(attempt, printed))
