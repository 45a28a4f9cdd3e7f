"""The three audits, and the file that holds their findings."""

from pathlib import Path

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.auditing.crossings import Crossings, count_crossings
from wrongpath.auditing.steering import Steering
from wrongpath.auditing.two_secrets import Difference, first_difference
from wrongpath.files import write_json
from wrongpath.recording.subject import Subject

FORMAT = 1
FILE_NAME = "audit.json"


class Finding(BaseModel):
    title: str
    difference: Difference | None = None  # a workload has no secret
    crossings: Crossings


class Audit(BaseModel):
    format: int = FORMAT
    version: str = __version__
    programs: list[Finding] = []
    steering: list[Steering] = []

    def write(self, folder: Path) -> None:
        write_json(folder / FILE_NAME, self)


def examine(subject: Subject, secret_symbol: str | None = None, has_secret: bool = True) -> Finding:
    difference = first_difference(subject, secret_symbol) if has_secret or secret_symbol else None
    return Finding(title=subject.title, difference=difference, crossings=count_crossings(subject))
