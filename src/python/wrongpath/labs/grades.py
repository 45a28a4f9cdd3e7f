"""A class's marks, and the files that hold them."""

import json

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.labs.marks import Step
from wrongpath.labs.submissions import Skipped
from wrongpath.reports.sheets import FileNames, Sheet
from wrongpath.text import printable

FORMAT = 1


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
    file: str = ""  # the one that was marked
    extra: int = 0  # marks beyond the 100

    def row(self) -> list[str]:
        passed = "yes" if self.passed else "no"
        score = str(self.score) if self.steps else ""  # a gradebook would take a 0 for a mark
        return [self.student, str(self.lab or ""), score, passed, self.problem, self.note]

    def add_note(self, note: str) -> None:
        self.note = "; ".join(filter(None, [self.note, note]))

    def tests(self) -> list[dict[str, object]]:
        """The steps, as Gradescope wants them."""
        return [
            {
                "name": f"Lab {self.lab}: {step.name}" if self.lab else step.name,
                "score": round(step.marks, 2),
                "status": "passed" if step.passed else "failed",
                "output": printable("\n".join(filter(None, [step.detail, step.output]))),
            }
            for step in self.steps or [Step("can be marked", False, self.problem)]
        ]


class Grades(BaseModel):
    format: int = FORMAT
    version: str = __version__
    seed: int
    grades: list[Grade] = []
    skipped: list[Skipped] = []

    def sheet(self) -> Sheet:
        headings = ["student", "lab", "score", "passed", "problem", "note"]
        return Sheet("", headings, len(headings), [grade.row() for grade in self.grades])

    def skipped_sheet(self) -> Sheet:
        rows = [[each.path, each.student, each.reason] for each in self.skipped]
        return Sheet("", ["path", "student", "reason"], 3, rows)

    def files(self) -> dict[str, bytes]:
        """By their names in the output folder."""
        texts = {
            "grades.json": self.model_dump_json(indent=2) + "\n",
            "grades.csv": self.sheet().csv(),
            "skipped.csv": self.skipped_sheet().csv(),
        }
        name_for = FileNames(any_letters=True)
        for student in dict.fromkeys(grade.student for grade in self.grades):
            own = [grade for grade in self.grades if grade.student == student]
            results = {
                "score": sum(grade.score + grade.extra for grade in own),
                "output": printable(f"The work of {student}, marked by wrongpath {self.version}."),
                "output_format": "text",
                "test_output_format": "text",
                "test_name_format": "text",
                "tests": [test for grade in own for test in grade.tests()],
            }
            folder = name_for(student if any(map(str.isalnum, student)) else "student")
            texts[f"gradescope/{folder}/results.json"] = json.dumps(results, indent=2) + "\n"
        return {name: text.encode() for name, text in texts.items()}
