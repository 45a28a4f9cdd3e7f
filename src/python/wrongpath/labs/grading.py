"""Marks a class. docs/labs.md says what is promised."""

import functools
import hashlib
import secrets
import signal
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.errors import RequestError
from wrongpath.experiments.results import as_text
from wrongpath.experiments.runner import Progress
from wrongpath.files import make_folder, write_atomically
from wrongpath.folder import locked, log, replacing, set_aside
from wrongpath.guest.image import own_tools
from wrongpath.guest.kernel import patched_kernel
from wrongpath.labs.catalogue import LABS, LABS_FOLDER, TICKET, Ticket, read_ticket
from wrongpath.labs.checking import check_work
from wrongpath.labs.confinement import Confinement, require_confinement
from wrongpath.labs.grades import FORMAT as FORMAT
from wrongpath.labs.grades import Grade as Grade
from wrongpath.labs.grades import Grades as Grades
from wrongpath.labs.marks import CheckOptions, Marks
from wrongpath.labs.student_program import require_compiler
from wrongpath.labs.submissions import Skipped, Submission, handed_in, path_of
from wrongpath.workers import Failure, available_cpus, run_all

FILES = ("grades.json", "grades.csv")
SECONDS = 180


def grade_class(
    folder: Path,
    output: Path,
    options: CheckOptions | None = None,
    *,
    lab: int | None = None,
    seed: int | None = None,
    seconds: int = SECONDS,
    progress: Progress = lambda done, total: None,
) -> Grades:
    """From a folder or an archive, into `output`. The secrets follow from `seed`."""
    options = options or CheckOptions()
    handed = handed_in(folder, lab, output)
    require_confinement()
    require_compiler(options.compiler)
    own_tools()
    patched_kernel()
    jobs = options.jobs or available_cpus()
    hidden = (folder if folder.is_dir() else folder.parent, output, LABS_FOLDER)
    options = replace(options, jobs=1, confinement=Confinement(hidden))
    marked = Grades(seed=secrets.randbits(63) if seed is None else seed)
    marked.skipped = [
        Skipped(**{name: as_text(text) for name, text in each}) for each in handed.skipped
    ]
    with TemporaryDirectory() as scratch:
        tasks = []
        for number, submission in enumerate(handed.submissions):
            place = Path(scratch, str(number))
            marked.grades.append(grade := _blank_grade(submission, marked.seed))
            if not grade.problem and (ticket := _lay_out(submission, grade, place, lab)):
                mark = functools.partial(_mark, place, ticket, options, grade.seed, seconds)
                tasks.append((number, mark))
        progress(0, len(tasks))
        for done, (number, answer) in enumerate(run_all(tasks, jobs), start=1):
            _enter(marked.grades[number], answer, seconds, Path(scratch, str(number)))
            progress(done, len(tasks))
    _note_copies(marked.grades)
    files = marked.files()
    with locked(output):
        former = {str(p.relative_to(output)) for p in output.glob("gradescope/*/results.json")}
        if aside := set_aside(output, sorted(former - files.keys())):
            log.warning("the results of other students have moved to %s", aside)
        with replacing(output, *files):
            for name, content in files.items():
                make_folder((output / name).parent)
                write_atomically(output / name, content)
    return marked


def _blank_grade(submission: Submission, seed: int) -> Grade:
    student = as_text(submission.student)
    return Grade(
        student=student,
        lab=submission.lab,
        problem=as_text(submission.problem),
        note=as_text(submission.note),
        seed=int.from_bytes(hashlib.sha256(f"{seed} {student}".encode()).digest()[:7]),
        file=as_text(path_of(submission.work)) if submission.work else "",
    )


def _lay_out(submission: Submission, grade: Grade, place: Path, only: int | None) -> Ticket | None:
    """Writes a lab's folder. Without a ticket, the grade says why it cannot be marked."""
    assert submission.lab and submission.work
    lab, given = LABS[submission.lab], submission.ticket
    place.mkdir()
    (place / lab.work).write_bytes(submission.work.content or b"")
    try:
        if not given or given.problem:
            raise RequestError(f"{TICKET} {given.problem if given else 'is missing'}")
        (place / TICKET).write_bytes(given.content or b"")
        ticket = read_ticket(place)
        if ticket.lab != lab.number and not only:
            raise RequestError(f"{TICKET} is of lab {ticket.lab}")
        if "variant" not in ticket.model_fields_set:
            raise RequestError(f"{TICKET} has no variant")
    except RequestError as error:
        if not lab.has_variants:
            return Ticket(lab=lab.number)
        problem = as_text(str(error)).replace(f"{place}/", "")
        grade.problem = f"not marked: {problem}, and only that file says which CPU was measured"
        return None
    grade.variant = ticket.variant
    return Ticket(lab=lab.number, variant=ticket.variant)


def _mark(place: Path, ticket: Ticket, options: CheckOptions, seed: int, seconds: int) -> Marks:
    """In a process of its own, which the alarm ends with all that it has started."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)
    with TemporaryDirectory(dir=place) as scratch:
        return check_work(place, ticket, options, seed, Path(scratch))


def _enter(grade: Grade, answer: Marks | Failure, seconds: int, place: Path) -> None:
    def plain(text: str) -> str:
        return as_text(text).replace(f"{place}/", "")

    if isinstance(answer, Failure):
        late = answer.signal == signal.SIGALRM
        grade.problem = f"it took more than {seconds} seconds" if late else plain(answer.message)
        return
    grade.steps = [
        replace(step, detail=plain(step.detail), output=plain(step.output[-2000:]))
        for step in answer.steps
    ]
    grade.score, grade.passed, grade.extra = answer.score, answer.passed, answer.extra
    grade.add_note(f"{answer.extra} extra marks" * bool(answer.extra))
    if failure := answer.first_failure:
        grade.problem = plain(f"{failure.name}: {failure.detail}".removesuffix(": "))


def _note_copies(grades: list[Grade]) -> None:
    for grade in grades:
        same = [
            other.student
            for other in grades
            if other.student != grade.student and other.variant == grade.variant
        ]
        if grade.variant and same:
            grade.add_note(f"the same {TICKET} as {', '.join(same[:5])}")
