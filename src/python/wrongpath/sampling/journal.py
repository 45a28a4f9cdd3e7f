"""Keeps each timed interval, so that a run which was interrupted need not time it again."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from wrongpath.files import make_folder, write_json
from wrongpath.machine.meter import Reading


class Measurement(BaseModel):
    format: Literal[1] = 1
    region: Reading
    detailed_instructions: int


def kept_or_measured(path: Path, measure: Callable[[], Measurement]) -> Measurement:
    with suppress(OSError, ValidationError):
        return Measurement.model_validate_json(path.read_bytes())
    measurement = measure()
    make_folder(path.parent)
    write_json(path, measurement)
    return measurement
