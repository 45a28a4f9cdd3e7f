"""The five labs, and a student's folder for one of them."""

import json
import random
import secrets
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from wrongpath.errors import RequestError, choose
from wrongpath.files import ROOT, make_folder, read_toml, validated, write_atomically

FORMAT = 1
LABS_FOLDER = ROOT / "labs"
COMMON = ROOT / "attack-poc" / "common"
TICKET = "lab.toml"


@dataclass(frozen=True)
class Lab:
    number: int
    name: str
    title: str
    work: str  # the one file that a student edits and hands in
    library: tuple[Path, ...] = ()  # more sources and headers, beside those in harness/

    @property
    def folder(self) -> Path:
        return LABS_FOLDER / f"{self.number}-{self.name}"

    @property
    def has_variants(self) -> bool:
        """Whether each student has a CPU of their own."""
        return self.work == "answers.toml"

    @property
    def given(self) -> list[Path]:
        """All that the student's file is compiled with."""
        own = sorted((self.folder / "harness").glob("*"))
        common = [LABS_FOLDER / "common" / name for name in ("lab.h", "crash.c")]
        return [*own, *common, *self.library] if own else []


LABS = {
    lab.number: lab
    for lab in (
        Lab(1, "cache-channel", "Time the cache, and signal through it", "receiver.c"),
        Lab(2, "predictor-sizes", "Discover the BTB and the RSB by measurement", "measure.c"),
        Lab(
            3,
            "steer-a-branch",
            "Steer a planted victim's branch",
            "steer.c",
            tuple(
                COMMON / name
                for name in ("branch.S", "branch.h", "channel.c", "channel.h", "device.h")
            ),
        ),
        Lab(4, "mode-matrix", "Predict, then measure, the mode matrix", "answers.toml"),
        Lab(5, "your-own-ibrs", "Design your own IBRS within a budget", "policy.py"),
    )
}


class Ticket(BaseModel):
    """What lab.toml holds."""

    model_config = ConfigDict(extra="forbid")

    lab: int = Field(ge=1, le=len(LABS))
    variant: int = Field(default=0, ge=0, lt=2**63)  # decides lab 4's CPU


def find_lab(number: int | str) -> Lab:
    return LABS[int(choose("lab", str(number), list(map(str, LABS))))]


def read_ticket(folder: Path) -> Ticket:
    if not (folder / TICKET).exists():
        raise RequestError(f"{folder} has no {TICKET}; `wrongpath lab start N DIR` makes one")
    return validated(folder / TICKET, Ticket, read_toml(folder / TICKET, FORMAT))


def own_cpu(variant: int) -> dict[str, object]:
    """How a student's CPU in lab 4 differs from skylake."""
    rng = random.Random(f"variant {variant}")
    return {
        "spec_ctrl.ibrs": rng.choice(["legacy", "enhanced"]),
        "spec_ctrl.ibrs_erases": rng.random() < 0.3,
        "spec_ctrl.write_cycles": rng.randrange(100, 1500, 10),
        "spec_ctrl.ibpb_cycles": rng.randrange(300, 6000, 50),
    }


def start_lab(number: int | str, folder: Path) -> Lab:
    """Copies the handout and the starter. It never writes over a file."""
    lab, variant = find_lab(number), secrets.randbelow(10**9)
    files = {
        "README.md": (lab.folder / "README.md").read_text(),
        lab.work: (lab.folder / "starter" / lab.work).read_text(),
    }
    files[TICKET] = f"format = {FORMAT}\nlab = {lab.number}\nvariant = {variant}\n"
    files |= {f"given/{path.name}": path.read_text() for path in lab.given}
    files |= {
        f"interpreter/{path.name}": path.read_text() for path in lab.folder.glob("interpreter/*")
    }
    if lab.has_variants:
        settings = "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in own_cpu(variant).items()
        )
        files["cpu.toml"] = f'format = 1\nbase = "skylake"\n{settings}'
    if taken := [name for name in files if (folder / name).exists()]:
        raise RequestError(f"{folder / taken[0]} exists already; choose another folder")
    for name, text in files.items():
        make_folder((folder / name).parent)
        write_atomically(folder / name, text.encode())
    return lab
