"""The story of one leaked byte, or of why none leaked, as data."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from wrongpath.files import make_folder, read_json, write_json

FORMAT = 1
FOLDER = "stories"
Miss = Literal["window", "predictor", "threshold", "engine"]


class Line(BaseModel):
    """An instruction. Cycles count from the story's origin, and are None if they never came."""

    address: int
    symbol: str
    assembly: str
    wrong_path: bool
    fetch: int
    issue: int | None
    complete: int | None
    note: str = ""


class Step(BaseModel):
    title: str
    text: str
    cycle: int | None = None
    failed: bool = False  # this is where the attack stops working
    lines: list[Line] = []


class Story(BaseModel):
    format: int = FORMAT
    name: str  # of its file
    title: str
    outcome: Literal["leaks", "blocked", "inconclusive"]
    summary: str
    stopped_by: str = ""
    steps: list[Step] = []
    squash: int | None = None  # the cycle
    # What keeps the program from its secret, or from more of it. Each has a step that fails.
    near_misses: list[Miss] = []

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.name}.json"

    def write(self, folder: Path) -> None:
        make_folder(folder / FOLDER)
        write_json(folder / self.path, self)


def stories_in(folder: Path) -> list[Story]:
    return [read_json(path, Story, FORMAT) for path in sorted((folder / FOLDER).glob("*.json"))]
