"""Figures that others measured on hardware, from configs/published.toml."""

import functools
from dataclasses import dataclass

from wrongpath.files import ROOT, read_toml

FORMAT = 1
FILE = ROOT / "configs" / "published.toml"
WITHIN_PERCENT = 15  # the aim, where a figure has no other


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
                    figures.append(Figure(experiment, cpu, name, **fields))
    return tuple(figures)


def published(experiment: str, cpu: str) -> dict[str, Figure]:
    return {f.name: f for f in published_figures() if (f.experiment, f.cpu) == (experiment, cpu)}
