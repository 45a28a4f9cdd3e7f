"""Figures that others measured on hardware, from configs/published.toml."""

import functools
from dataclasses import dataclass

from wrongpath.files import ROOT, read_toml

FORMAT = 1
FILE = ROOT / "configs" / "published.toml"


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
