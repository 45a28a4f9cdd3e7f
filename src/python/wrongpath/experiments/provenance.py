"""What it takes to reproduce a folder's results. They themselves do not depend on any of it."""

import platform
import shutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

from wrongpath import __version__
from wrongpath.experiments.results import as_text
from wrongpath.experiments.tasks import source_digest
from wrongpath.files import read_json, write_json
from wrongpath.guest.cache import compiler_version

FORMAT = 1
FILE_NAME = "provenance.json"


class Provenance(BaseModel):
    format: int = FORMAT
    command: list[str] = []
    versions: dict[str, str] = {}


def own_command() -> list[str]:
    """That of this process, without the place at which wrongpath is installed."""
    program, *arguments = sys.argv or [""]
    return ["wrongpath" if Path(program).name == "wrongpath" else program, *arguments]


def write_provenance(folder: Path, command: Sequence[str]) -> None:
    versions = {
        "wrongpath": f"{__version__} (source {source_digest()})",
        "compiler of the guest": compiler_version().splitlines()[0]
        if shutil.which("gcc")
        else "none",
        "Python": platform.python_version(),
        "Capstone": metadata.version("capstone"),
    }
    record = Provenance(command=list(map(as_text, command)), versions=versions)
    write_json(folder / FILE_NAME, record)


def read_provenance(folder: Path) -> Provenance:
    path = folder / FILE_NAME
    return read_json(path, Provenance, FORMAT) if path.exists() else Provenance()
