"""The checkers of labs 1 to 3, in which students write C."""

import random

from wrongpath.labs.catalogue import LABS
from wrongpath.labs.marks import Attempt, Step, Steps
from wrongpath.labs.student_program import compile_work, run_work
from wrongpath.machine.events import Flag

MYSTERY_CPUS = 3
# The smallest BTB has room for every call and return of a chain that overflows the largest RSB.
RSB_SIZES, BTB_SIZES = range(6, 41), (256, 512, 1024, 2048)


def cache_channel(attempt: Attempt) -> Steps:
    yield (built := compile_work(LABS[1], attempt))
    if not built.passed:
        return
    profile = attempt.options.profile()
    run = run_work(attempt, "sender", profile)
    yield run.step()
    cached, flushed, evicted = (
        run.number(label) or 0 for label in ("cached", "flushed", "evicted")
    )
    gap = profile.number("dram.latency") // 2
    timer = flushed - cached > gap
    hint = "; do fences keep the load between the two reads of the TSC?" * (not timer)
    yield Step(
        "time_load() tells a hit from a miss",
        timer,
        f"{cached} ticks cached, {flushed} flushed{hint}",
    )
    yield Step(
        "evict() removes the line", timer and evicted - cached > gap, f"{evicted} ticks after it"
    )
    yield run.recovery()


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
            50 * (answers == sizes),
        )


def steer_a_branch(attempt: Attempt) -> Steps:
    """The engine's witness must have seen the kernel misled, or the bytes do not count."""
    yield (built := compile_work(LABS[3], attempt))
    if not built.passed:
        return
    run = run_work(
        attempt,
        "kernel",
        attempt.options.profile(),
        lambda simulation: simulation.machine.count_crossings(True),
    )
    yield run.step()
    calls = run.number("victim runs") or 0
    yield Step(
        "has the victim run",
        calls > 0,
        f"it ran {calls} times" if calls else "call victim->serve(index)",
    )
    _, crossings = run.simulation.machine.take_crossings()
    misled = sum(
        count
        for (branch, physical, _, _, flags), (_, count, _) in crossings.items()
        if not flags & Flag.USER
        and run.simulation.name_code(branch, branch, physical).startswith("planted_")
    )
    hint = "your call's last byte needs the same low 32 bits as the victim's"
    yield Step(
        "trains the victim's call", misled > 0, f"it was misled {misled} times" if misled else hint
    )
    reads = sum(
        read["reads"]
        for read in run.outcome.witnessed
        if read["trained_by_user"] and not read["user"]
    )
    hint = "is your target the gadget's low 32 bits, and does the call wait for a flushed slot?"
    yield Step("makes a wrong path read the secret", reads > 0, f"{reads} reads" if reads else hint)
    yield run.recovery(counts=reads > 0)
