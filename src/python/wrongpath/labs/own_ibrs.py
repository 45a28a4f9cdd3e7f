"""The checker of lab 5: a policy must stop the attacks and the random sequences, cheaply."""

from collections.abc import Sequence

from wrongpath.auditing.recorded import RecordingBench, described
from wrongpath.auditing.steering import try_steering
from wrongpath.errors import RequestError
from wrongpath.experiments.matrix import Matrix
from wrongpath.files import LARGEST_SOURCE, read_text
from wrongpath.guest.image import Job
from wrongpath.guest.programs import find_program
from wrongpath.labs.catalogue import LABS
from wrongpath.labs.marks import Attempt, Step, Steps
from wrongpath.labs.student_policy import OnBench, StudentPolicy
from wrongpath.machine.setup import Setup
from wrongpath.policies import PolicyError

ATTACKS = ("user-kernel", "cross-process", "sibling", "rsb")
BUDGETS = {"interpreter": 3, "pingpong": 12}  # percent
PROMISES = [
    *(
        (pair, way)
        for pair in ("user to kernel", "process to process", "sibling to user")
        for way in ("BTB", "history-indexed table", "empty RSB")
    ),
    ("process to process", "RSB"),
    ("process to process", "reused tag"),
]
SEQUENCES = 20
STATE_BITS = 4096


def policy_of(attempt: Attempt, bench: OnBench | None = None) -> StudentPolicy:
    text, confinement = read_text(attempt.path, LARGEST_SOURCE), attempt.options.confinement
    return StudentPolicy("policy", attempt.path, text, confinement=confinement, bench=bench)


def bench_setup(attempt: Attempt, bench: OnBench) -> Setup:
    profile, policy = attempt.options.profile(), policy_of(attempt, bench)
    return Setup(profile, Job("", ()), seed=attempt.seed, policy=policy)


def plan_for(attempt: Attempt, attacks: Sequence[str] = ATTACKS) -> Matrix:
    workloads = [
        find_program("workload", str(LABS[5].folder / "interpreter")),
        find_program("workload", "pingpong").changed(iterations=100),
    ]
    return Matrix(
        [attempt.options.profile()],
        workloads,
        [find_program("attack", name) for name in attacks],
        modes=[0],
        policies=[policy_of(attempt)],
        seed=attempt.seed,
        firmness=False,
    )


def state_step(bench: OnBench) -> Step:
    within = bench.most_bits <= STATE_BITS
    detail = f"{'at least ' * (not within)}{bench.most_bits:,} bits of a budget of {STATE_BITS:,}"
    detail += f", the most of them in {bench.holder}; hardware's tables cannot grow" * (not within)
    return Step("keeps little state", within, detail)


def sequences_step(setup: Setup) -> Step:
    bench = RecordingBench(setup)
    steering = try_steering(setup, SEQUENCES, PROMISES, bench, bench.end_sequence)
    name = "withstands random sequences"
    if not (hole := next((each for each in steering if each.steered), None)):
        return Step(name, True, marks=20)
    detail = f"{hole.pair} by the {hole.way}, {hole.steered} times in {hole.sequences}"
    return Step(name, False, detail, output=described(bench.shrunk()))


def own_ibrs(attempt: Attempt) -> Steps:
    """Being cheap earns marks only for a policy that protects, and most need both."""
    options, bench = attempt.options, OnBench()
    try:
        sequences = sequences_step(bench_setup(attempt, bench))
        plan = plan_for(attempt)
    except (PolicyError, RequestError) as error:
        yield Step("the policy runs", False, str(error))
        return
    results = plan.run(attempt.scratch / "matrix", options.jobs)
    yield Step(
        "the policy runs",
        not results.failures,
        "".join(each.message for each in results.failures[:1]),
    )
    if results.failures:
        return

    for leak in results.leaks:
        blocked = leak.verdict == "blocked"
        yield Step(
            f"blocks {leak.attack}",
            blocked,
            "" if blocked else leak.message or f"{leak.bytes_recovered} bytes leak",
            10 * blocked,
        )
    yield sequences
    yield (state := state_step(bench))
    blocks = all(leak.verdict == "blocked" for leak in results.leaks)
    earns = blocks and sequences.passed and state.passed
    for cell in results.cells:
        within = (cell.loss_percent or 0) <= BUDGETS[cell.workload]
        detail = f"{cell.loss_percent:z.1f}% of a budget of {BUDGETS[cell.workload]}%"
        detail += "; this earns marks once the steps above pass" * (within and not earns)
        yield Step(f"is cheap on {cell.workload}", within, detail, 20 * (within and earns))
