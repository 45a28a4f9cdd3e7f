"""The checker of lab 5: a policy must stop the attacks and the random sequences, cheaply."""

from wrongpath.auditing.steering import try_steering
from wrongpath.errors import RequestError
from wrongpath.experiments.matrix import Matrix
from wrongpath.files import LARGEST_SOURCE, read_text
from wrongpath.guest.image import Job
from wrongpath.guest.programs import find_program
from wrongpath.labs.catalogue import LABS
from wrongpath.labs.marks import Attempt, Step, Steps
from wrongpath.labs.student_policy import StudentPolicy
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


def own_ibrs(attempt: Attempt) -> Steps:
    """Being cheap earns marks only for a policy that protects, and most need both."""
    options, profile = attempt.options, attempt.options.profile()
    try:
        text = read_text(attempt.path, LARGEST_SOURCE)
        policy = StudentPolicy("policy", attempt.path, text, confinement=options.confinement)
        steering = try_steering(
            Setup(profile, Job("", ()), seed=attempt.seed, policy=policy), SEQUENCES, PROMISES
        )
    except (PolicyError, RequestError) as error:
        yield Step("the policy runs", False, str(error))
        return
    workloads = [
        find_program("workload", str(LABS[5].folder / "interpreter")),
        find_program("workload", "pingpong").changed(iterations=100),
    ]
    attacks = [find_program("attack", name) for name in ATTACKS]
    plan = Matrix(
        [profile],
        workloads,
        attacks,
        modes=[0],
        policies=[policy],
        seed=attempt.seed,
        firmness=False,
    )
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
    holes = [
        f"{each.pair} by the {each.way}, {each.steered} times in {each.sequences}"
        for each in steering
        if each.steered
    ]
    yield Step("withstands random sequences", not holes, "".join(holes[:1]), 20 * (not holes))
    protects = not holes and all(leak.verdict == "blocked" for leak in results.leaks)
    for cell in results.cells:
        within = (cell.loss_percent or 0) <= BUDGETS[cell.workload]
        detail = f"{cell.loss_percent:z.1f}% of a budget of {BUDGETS[cell.workload]}%"
        yield Step(f"is cheap on {cell.workload}", within, detail, 20 * (within and protects))
