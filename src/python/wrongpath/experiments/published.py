"""Figures that others measured on hardware, from configs/published.toml."""

import functools
from dataclasses import dataclass
from typing import Literal

from wrongpath.files import ROOT, read_toml

FORMAT = 1
FILE = ROOT / "configs" / "published.toml"
WITHIN_PERCENT = 15  # the aim, where a figure has no other


@dataclass(frozen=True)
class Row:
    mode: int = 0
    pti: bool = False
    linux: str | None = None


@dataclass(frozen=True)
class Figure:
    experiment: str
    cpu: str
    name: str
    value: float
    source: str
    also: float | None = None  # from another run
    fitted: str = ""  # the parameter that was copied from it or tuned to it
    note: str = ""
    read_back: bool = False  # simulating it only shows that parameter again
    unlike: str = ""  # why the simulation is not of the same thing, if it is not
    in_tsc_cycles: bool = False
    within_percent: float = WITHIN_PERCENT
    within_points: float | None = None  # instead, for a figure that is itself in percent
    # The cells that a report shows it beside, and the figure of theirs that it stands for.
    workload: str = ""
    rows: tuple[Row, ...] = ()
    measures: Literal["loss", "microseconds", "iterations_a_second"] = "loss"


@functools.cache
def published_figures() -> tuple[Figure, ...]:
    data = read_toml(FILE, FORMAT)
    sources = data.pop("sources")
    figures = []
    for experiment, cpus in data.items():
        for cpu, table in cpus.items():
            shared = {key: value for key, value in table.items() if not isinstance(value, dict)}
            for name, own in table.items():
                if isinstance(own, dict):
                    fields = shared | own
                    fields["source"] = sources[fields["source"]]
                    fields["rows"] = tuple(Row(**row) for row in fields.get("rows", ()))
                    figures.append(Figure(experiment, cpu, name, **fields))
    return tuple(figures)


def published(experiment: str, cpu: str) -> dict[str, Figure]:
    return {f.name: f for f in published_figures() if (f.experiment, f.cpu) == (experiment, cpu)}


def published_for(cpu: str, workload: str, row: Row) -> Figure | None:
    return _by_cell().get((cpu, workload, row))


@functools.cache
def _by_cell() -> dict[tuple[str, str, Row], Figure]:
    return {(f.cpu, f.workload, row): f for f in published_figures() for row in f.rows}
