"""What a hunt has tried and found, and the file that holds it."""

from pathlib import Path

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.explaining.story import Story
from wrongpath.files import read_json
from wrongpath.hunting.cases import Case

FORMAT = 1
FILE_NAME, FOLDER = "hunt.json", "found"


class Coverage(BaseModel):
    """Of one way to steer, between one pair of domains."""

    pair: str
    way: str
    cases: int = 0
    armed: int = 0  # of those, the ones that leak with all protection off, and their variations
    chosen: int = 0  # cases in which the victim leaked through the gadget that the trainer meant
    merely_wrong: int = 0  # those in which it leaked, but not as the trainer chose
    unconfirmed: list[Case] = []  # chosen ones that did not leak a whole secret by themselves


class Finding(BaseModel):
    folder: str  # within the output folder
    description: str
    case: Case  # as it was shrunk
    bytes_recovered: int
    story: Story
    cases_before: int
    # From the start until it was saved. Unlike all else, this depends on the host.
    seconds: float


class Hunt(BaseModel):
    format: int = FORMAT
    version: str = __version__
    title: str
    seed: int
    seconds: float = 0
    finished: bool = False  # otherwise it was interrupted, or is still running
    coverage: list[Coverage] = []
    findings: list[Finding] = []

    @property
    def cases(self) -> int:
        return sum(each.cases for each in self.coverage)


def read_hunt(folder: Path | str) -> Hunt:
    return read_json(Path(folder, FILE_NAME), Hunt, FORMAT)
