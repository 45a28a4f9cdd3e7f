"""Marks a class: a folder with a folder for each student. docs/labs.md says what is promised."""

import contextlib
import functools
import hashlib
import os
import secrets
import signal
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.errors import RequestError
from wrongpath.experiments.results import as_text
from wrongpath.experiments.runner import Progress
from wrongpath.files import write_atomically, write_json
from wrongpath.folder import replacing
from wrongpath.guest.image import own_tools
from wrongpath.guest.kernel import patched_kernel
from wrongpath.labs.catalogue import LABS, LABS_FOLDER, TICKET, Ticket, read_ticket
from wrongpath.labs.checking import check_work
from wrongpath.labs.confinement import Confinement, require_confinement
from wrongpath.labs.marks import CheckOptions, Marks, Step
from wrongpath.labs.student_program import require_compiler
from wrongpath.reports.sheets import Sheet
from wrongpath.workers import Failure, available_cpus, run_all

FORMAT = 1
FILES = ("grades.json", "grades.csv")
SECONDS = 180


class Grade(BaseModel):
    student: str
    lab: int | None = None
    score: int = 0
    passed: bool = False
    problem: str = ""  # the first step that failed
    note: str = ""
    variant: int | None = None
    seed: int = 0  # `wrongpath lab check --seed` repeats the check
    steps: list[Step] = []

    def row(self) -> list[str]:
        passed = "yes" if self.passed else "no"
        return [self.student, str(self.lab or ""), str(self.score), passed, self.problem, self.note]


class Grades(BaseModel):
    format: int = FORMAT
    version: str = __version__
    seed: int
    grades: list[Grade] = []

    def sheet(self) -> Sheet:
        headings = ["student", "lab", "score", "passed", "problem", "note"]
        return Sheet("", headings, len(headings), [grade.row() for grade in self.grades])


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
    """Writes grades.json and grades.csv into `output`. The secrets follow from `seed`."""
    options = options or CheckOptions()
    work = _submissions(folder, output, lab)
    require_confinement()
    require_compiler(options.compiler)
    own_tools()
    patched_kernel()
    jobs = options.jobs or available_cpus()
    options = replace(options, jobs=1, confinement=Confinement((folder, output, LABS_FOLDER)))
    marked = Grades(seed=secrets.randbits(63) if seed is None else seed)
    grades = {place: Grade(student=as_text(place.relative_to(folder).parts[0])) for place in work}
    for grade in grades.values():
        own = hashlib.sha256(f"{marked.seed} {grade.student}".encode())
        grade.seed = int.from_bytes(own.digest()[:7])
    with TemporaryDirectory() as scratch:
        mark = functools.partial(_mark, folder, lab, options, seconds, Path(scratch))
        tasks = ((place, functools.partial(mark, place, grades[place].seed)) for place in work)
        progress(0, len(work))
        for done, (place, answer) in enumerate(run_all(tasks, jobs), start=1):
            _enter(grades[place], answer, seconds)
            progress(done, len(work))
    for place, grade in grades.items():
        with contextlib.suppress(RequestError):
            ticket = _ticket(place, folder, lab)
            grade.lab, grade.variant = ticket.lab, ticket.variant
    marked.grades = list(grades.values())
    _note_copies(marked.grades)
    with replacing(output, *FILES):
        write_json(output / FILES[0], marked)
        write_atomically(output / FILES[1], marked.sheet().csv().encode())
    return marked


def _submissions(folder: Path, output: Path, lab: int | None) -> list[Path]:
    """A student's folder is a lab's, or holds those of several."""
    if not folder.is_dir():
        raise RequestError(f"{folder} is not a folder")
    if (folder / TICKET).exists():
        raise RequestError(f"{folder} is one student's folder; give the folder that holds them all")
    students = [
        p
        for p in sorted(folder.iterdir())
        if p.is_dir() and not p.name.startswith(".") and p.resolve() != output.resolve()
    ]
    if not students:
        raise RequestError(f"{folder} holds no students' folders")
    mark, most = (LABS[lab].work, 1) if lab else (TICKET, len(LABS))
    found = []
    for student in students:
        inner = [path.parent for path in sorted(student.glob(f"*/{mark}"))[:most]]
        found += inner if inner and not os.path.lexists(student / mark) else [student]
    return found


def _require_own(path: Path, folder: Path) -> None:
    """A link could lead to another student's work, and a pipe would never end."""
    if path.resolve() != folder.resolve() / path.relative_to(folder) or (
        path.exists() and not path.is_file()
    ):
        raise RequestError(f"{path.relative_to(folder)} is a link, or is not a plain file")


def _ticket(place: Path, folder: Path, lab: int | None) -> Ticket:
    _require_own(place / TICKET, folder)
    if lab and not (place / TICKET).exists():
        return Ticket(lab=lab)
    ticket = read_ticket(place)
    return Ticket(lab=lab or ticket.lab, variant=ticket.variant)


def _mark(
    folder: Path,
    lab: int | None,
    options: CheckOptions,
    seconds: int,
    scratch: Path,
    place: Path,
    seed: int,
) -> Marks:
    """In a process of its own, which the alarm ends with all that it has started."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)
    ticket = _ticket(place, folder, lab)
    _require_own(place / LABS[ticket.lab].work, folder)
    with TemporaryDirectory(dir=scratch) as own:
        return check_work(place, ticket, options, seed, Path(own))


def _enter(grade: Grade, answer: Marks | Failure, seconds: int) -> None:
    if isinstance(answer, Failure):
        late = answer.signal == signal.SIGALRM
        grade.problem = f"it took more than {seconds} seconds" if late else as_text(answer.message)
        return
    grade.steps = [
        replace(step, detail=as_text(step.detail), output=as_text(step.output[-2000:]))
        for step in answer.steps
    ]
    grade.score, grade.passed = answer.score, answer.passed
    if failure := answer.first_failure:
        grade.problem = as_text(f"{failure.name}: {failure.detail}".removesuffix(": "))


def _note_copies(grades: list[Grade]) -> None:
    for grade in grades:
        same = [
            other.student
            for other in grades
            if other.student != grade.student and other.variant == grade.variant
        ]
        if grade.variant and same:
            grade.note = f"the same {TICKET} as {', '.join(same[:5])}"
