"""Explains a student's own attempt, under the limits that its check has."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.auditing.steering import Steering, try_steering
from wrongpath.errors import RequestError
from wrongpath.experiments import trials
from wrongpath.experiments.results import Results
from wrongpath.explaining.explain import explain
from wrongpath.explaining.story import Story
from wrongpath.labs import own_ibrs
from wrongpath.labs.catalogue import LABS, read_ticket
from wrongpath.labs.checking import attempt_in
from wrongpath.labs.marks import Attempt, CheckOptions, Step
from wrongpath.labs.programming import HARDER_PART, victim_step, with_retpolines
from wrongpath.labs.student_policy import OnBench
from wrongpath.labs.student_program import compile_work, defines, run_work, setup_for
from wrongpath.labs.watching import VictimCalls
from wrongpath.recording.subject import Subject

ELSEWHERE = {
    1: "lab 1 has no wrong path to explain; `wrongpath lab check` shows what your code measures",
    2: "lab 2 has no secret to follow; `wrongpath lab check` shows what your code prints",
    4: "in lab 4, run: wrongpath explain --cpu cpu.toml --attack NAME --mode N",
}


@dataclass(frozen=True)
class Costs:
    """Of a policy in lab 5."""

    results: Results
    steering: list[Steering]
    state: Step


def explain_lab(
    folder: Path, options: CheckOptions, seed: int | None = None, harder: bool = False
) -> Story | Costs | Step:
    """A step is what keeps the work from running at all."""
    ticket = read_ticket(folder)
    if ticket.lab in ELSEWHERE:
        raise RequestError(ELSEWHERE[ticket.lab])
    with TemporaryDirectory() as scratch:
        attempt = attempt_in(folder, ticket, options, seed, Path(scratch))
        return _story(attempt, harder) if ticket.lab == 3 else _costs(attempt)


def _story(attempt: Attempt, harder: bool) -> Story | Step:
    if not (built := compile_work(LABS[3], attempt)).passed:
        return built
    if harder and not defines(attempt, HARDER_PART):
        raise RequestError(f"{attempt.path} does not define {HARDER_PART}() yet")
    if harder and not attempt.options.protected:
        attempt = with_retpolines(attempt)
    profile, arguments = attempt.options.profile(), ["harder"] * harder
    calls = VictimCalls()
    watch = (lambda simulation: None) if harder else calls.watch
    ran = run_work(attempt, "kernel", profile, watch, *arguments).step()
    if not ran.passed:
        return ran
    if not (harder or calls.waits):
        return victim_step(False)
    setup = setup_for(attempt, "kernel", profile, *arguments)
    return explain(Subject(attempt.path.name, setup, trials.control_for(setup)))


def _costs(attempt: Attempt) -> Costs:
    bench = OnBench()
    steering = try_steering(own_ibrs.bench_setup(attempt, bench), own_ibrs.SEQUENCES)
    results = own_ibrs.plan_for(attempt, ()).run(attempt.scratch / "matrix", attempt.options.jobs)
    return Costs(results, steering, own_ibrs.state_step(bench))
