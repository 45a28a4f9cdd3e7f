"""Counts predictions that one domain used and another had trained."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from wrongpath._engine import STRUCTURES
from wrongpath.machine.events import Flag
from wrongpath.machine.simulation import Simulation
from wrongpath.recording.subject import Subject

BOUNDARIES = {
    "privilege": Flag.OTHER_PRIVILEGE,
    "process": Flag.OTHER_PROCESS,
    "thread": Flag.OTHER_THREAD,
    "machine": Flag.OTHER_MACHINE,
}
# Code is named by its page's contents, so before its process has had time to end.
SLICE = 200_000


class Crossing(BaseModel):
    """Addresses are those of a branch's last byte."""

    branch: int
    symbol: str
    user: bool
    trainer: int
    trainer_symbol: str
    structure: str
    boundaries: list[str]
    uses: int = 0
    misled: int = 0  # uses that sent fetch down a wrong path
    # Those of them that went where the trainer had gone. The others were merely wrong.
    chosen: int = 0


class Crossings(BaseModel):
    """Over the whole program, wrong paths included. The kernel is one domain in every process."""

    predictions: int = 0  # of indirect branches and returns
    totals: dict[str, int] = {}  # by boundary
    branches: list[Crossing] = []  # the most chosen first, and then the most used


def count_crossings(subject: Subject) -> Crossings:
    found: dict[tuple[int, ...], Crossing] = {}
    predictions = 0
    with TemporaryDirectory() as scratch:
        simulation = subject.started(Path(scratch))
        simulation.machine.count_crossings(True)
        while not simulation.program_is_over:
            simulation.advance(SLICE)
            more, uses = simulation.machine.take_crossings()
            predictions += more
            for key, (used, misled, chosen) in uses.items():
                if (same := (key[0], *key[2:])) not in found:
                    found[same] = _named(simulation, *key)
                found[same].uses += used
                found[same].misled += misled
                found[same].chosen += chosen
        subject.check_ending(simulation)
    branches = sorted(found.values(), key=lambda each: (-each.chosen, -each.uses, each.branch))
    met = [name for name in BOUNDARIES if name != "machine" or subject.setup.hosts]
    totals = {name: sum(each.uses for each in branches if name in each.boundaries) for name in met}
    return Crossings(predictions=predictions, totals=totals, branches=branches)


def _named(
    simulation: Simulation, branch: int, physical: int, trainer: int, structure: int, flags: int
) -> Crossing:
    same_program = (
        trainer >> 63
        or trainer == branch
        or not flags & (Flag.OTHER_PROCESS | Flag.OTHER_PRIVILEGE)
    )
    same_program = same_program and not (flags & Flag.OTHER_MACHINE and simulation.setup.nests)
    return Crossing(
        branch=branch,
        symbol=simulation.name_code(branch, branch, physical),
        user=bool(flags & Flag.USER),
        trainer=trainer,
        trainer_symbol=simulation.name_code(trainer, branch, physical) if same_program else "",
        structure=STRUCTURES[structure],
        boundaries=[name for name, flag in BOUNDARIES.items() if flags & flag],
    )
