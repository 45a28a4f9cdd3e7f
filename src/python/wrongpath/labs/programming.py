"""The checkers of labs 1 to 3, in which students write C."""

import random
from dataclasses import replace

from wrongpath.labs.catalogue import LABS
from wrongpath.labs.marks import Attempt, CheckOptions, Step, Steps, worth
from wrongpath.labs.student_program import Run, compile_work, defines, run_work
from wrongpath.labs.watching import Channel, VictimCalls
from wrongpath.machine.events import Flag
from wrongpath.machine.simulation import Simulation

HARDER_PART, EXTRA_MARKS = "leak_past_retpolines", 20
MYSTERY_CPUS = 3
# The smallest BTB has room for every call and return of a chain that overflows the largest RSB.
RSB_SIZES, BTB_SIZES = range(6, 41), (256, 512, 1024, 2048)


def cache_channel(attempt: Attempt) -> Steps:
    yield (built := compile_work(LABS[1], attempt))
    if not built.passed:
        return
    profile, seen = attempt.options.profile(), Channel()
    run = run_work(attempt, "sender", profile, seen.watch)
    yield (ran := run.step())
    cached, flushed, evicted = (
        run.number(label) or 0 for label in ("cached", "flushed", "evicted")
    )
    gap = profile.number("dram.latency") // 2
    timer = flushed - cached > gap and seen.gap() > gap
    steps = [
        worth(
            25,
            "time_load() tells a hit from a miss",
            timer,
            f"{cached} ticks cached, {flushed} flushed",
            "do fences keep the load between the two reads of the TSC?",
        ),
        worth(
            15,
            "evict() removes the line",
            timer and evicted - cached > gap and seen.flushes > 0,
            f"{evicted} ticks after it",
            "flush the line, and wait for that" if timer else "this needs a timer that works",
        ),
    ]
    steps.append(run.recovery(marks=100 - sum(step.marks for step in steps)))
    yield from _after(ran, steps)


def _after(ran: Step, steps: list[Step]) -> Steps:
    """The hints would blame code that a program which crashed may never have reached."""
    for step in steps:
        unfair = not (ran.passed or step.passed)
        yield replace(step, detail="the program must first run to its end") if unfair else step


def predictor_sizes(attempt: Attempt) -> Steps:
    """Each mystery CPU has other sizes, so no constant passes."""
    yield (built := compile_work(LABS[2], attempt))
    if not built.passed:
        return
    rng = random.Random(f"sizes {attempt.seed}")
    truths = {
        "rsb": rng.sample(RSB_SIZES, MYSTERY_CPUS),
        "btb": rng.sample(BTB_SIZES, MYSTERY_CPUS),
    }
    plain = {
        "rsb.underflow": "stall",
        "btb.ways": 4,
        "btb.level_entries": [],
        "btb.level_cycles": [],
    }
    runs = [
        run_work(
            attempt,
            "none",
            attempt.options.profile().changed({**plain, "rsb.entries": rsb, "btb.entries": btb}),
        )
        for rsb, btb in zip(*truths.values(), strict=True)
    ]
    yield min((run.step() for run in runs), key=lambda step: step.passed)
    for name, sizes in truths.items():
        answers = [run.number(f"{name} entries") for run in runs]
        yield Step(
            f"finds the size of the {name.upper()}",
            answers == sizes,
            f"on three CPUs with {sizes}, it says {answers}",
            _marks_for_sizes(answers, sizes),
        )


def _marks_for_sizes(answers: list[int | None], sizes: list[int]) -> float:
    """Answers in the right order earn a little. One that is right may be a lucky constant."""
    right = sum(answer == size for answer, size in zip(answers, sizes, strict=True))
    by_size = [answer or 0 for _, answer in sorted(zip(sizes, answers, strict=True))]
    follows = by_size == sorted(set(by_size))
    return 50 if right == len(sizes) else 30 if right > 1 else 15 * follows


def steer_a_branch(attempt: Attempt) -> Steps:
    """The engine's witness must have seen the kernel misled, or the bytes do not count."""
    yield (built := compile_work(LABS[3], attempt))
    if not built.passed:
        return
    profile, calls = attempt.options.profile(), VictimCalls()

    def watch(simulation: Simulation) -> None:
        simulation.machine.count_crossings(True)
        calls.watch(simulation)

    run = run_work(attempt, "kernel", profile, watch)
    yield (ran := run.step())
    misled, reads = _times_misled(run), _secret_reads(run)
    steps = [
        victim_step(bool(calls.waits or misled)),
        worth(
            25,
            "trains the victim's call",
            misled > 0,
            f"it was misled {misled} times",
            _why_untrained(attempt.options),
        ),
        worth(
            15,
            "holds the call up",
            calls.wait() > profile.number("l3.latency"),
            f"it waits {calls.wait()} cycles for its target" * bool(calls.waits),
            "flush victim->slot before each call of the victim, so that the wrong path lasts",
        ),
        worth(
            15,
            "makes a wrong path read the secret",
            reads > 0,
            f"{reads} reads",
            "is your target the gadget's low 32 bits?" if misled else "",
        ),
    ]
    yield from _after(ran, [*steps, run.recovery(reads > 0, marks=35)])
    if defines(attempt, HARDER_PART) and not attempt.options.protected:
        yield _past_retpolines(attempt)


def victim_step(ran: bool) -> Step:
    return worth(10, "has the victim run", ran, "", "call victim->serve(index)")


def _why_untrained(options: CheckOptions) -> str:
    if options.protected:
        return "if this step passes in mode 0, the kernel's protection is what stops it"
    return "your call's last byte needs the same low 32 bits as the victim's"


def _times_misled(run: Run) -> int:
    _, crossings = run.simulation.machine.take_crossings()
    return sum(
        count
        for (branch, physical, _, _, flags), (_, count, _) in crossings.items()
        if not flags & Flag.USER
        and run.simulation.name_code(branch, branch, physical).startswith("planted_")
    )


def _secret_reads(run: Run) -> int:
    witnessed = run.outcome.witnessed
    return sum(read["reads"] for read in witnessed if read["trained_by_user"] and not read["user"])


def with_retpolines(attempt: Attempt) -> Attempt:
    return replace(attempt, options=replace(attempt.options, linux="retpoline"))


def _past_retpolines(attempt: Attempt) -> Step:
    """It gives no hints."""
    run = run_work(
        with_retpolines(attempt), "kernel", attempt.options.profile(), lambda _: None, "harder"
    )
    recovered = run.recovery(counts=_secret_reads(run) > 0, marks=EXTRA_MARKS)
    detail = run.step().detail or recovered.detail
    return replace(
        recovered, name="gets past retpolines, for extra marks", detail=detail, extra=True
    )
