"""Keeps each timed interval, so that a run which was interrupted need not time it again."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from wrongpath.files import make_folder, write_json
from wrongpath.machine.meter import Reading


class Measurement(BaseModel):
    region: Reading
    detailed_instructions: int


class Sample(BaseModel):
    """One interval in every mode."""

    format: Literal[2] = 2
    by_mode: dict[int, Measurement] = {}
    refused: dict[int, str] = {}  # why the guest does not have a mode


def kept_or_measured(path: Path, measure: Callable[[], Sample]) -> Sample:
    with suppress(OSError, ValidationError):
        return Sample.model_validate_json(path.read_bytes())
    sample = measure()
    make_folder(path.parent)
    write_json(path, sample)
    return sample
