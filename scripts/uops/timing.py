"""The cores that have tables of micro-ops, and an entry of such a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations


@dataclass(frozen=True)
class Core:
    name: str
    title: str
    width: int
    amd: bool = False


CORES = (
    Core("haswell", "Haswell", 4),
    Core("skylake", "Skylake and Kaby Lake", 4),
    Core("icelake", "Ice Lake", 5),
    Core("goldencove", "Golden Cove", 6),
    Core("zen2", "Zen 2", 5, amd=True),
    Core("zen3", "Zen 3", 6, amd=True),
)


@dataclass
class Timing:
    slots: int = 1
    ports: list[str] = field(default_factory=list)
    latency: int = 0
    sources: dict[str, int] = field(default_factory=dict)
    results: dict[str, int] = field(default_factory=dict)
    slowest: int = 0
    busy: float = 0
    interval: float = 0
    fuses: bool = False
    reads_target: bool = False

    def toml(self) -> str:
        """The fields that differ from their defaults, each after a comma."""
        counts = Counter(self.ports).items()
        ports = " ".join(f"{count}*{name}" if count > 1 else name for name, count in counts)
        fields = {
            "slots": self.slots != 1 and self.slots,
            "ports": ports and f'"{ports}"',
            "latency": self.latency,
            "from": _inline(self.sources),
            "to": _inline(self.results),
            "slowest": self.slowest,
            "busy": self.busy and f"{self.busy:g}",
            "interval": self.interval and f"{self.interval:g}",
            "fuses": self.fuses and "true",
            "reads_target": self.reads_target and "true",
        }
        return "".join(f", {name} = {value}" for name, value in fields.items() if value)


def port_bound(uops: Sequence[str]) -> float:
    """The cycles that an instance needs of its busiest ports, with the best assignment."""
    kinds = {frozenset(ports) for ports in uops}
    unions = {
        frozenset[str]().union(*chosen) for n in (1, 2, 3) for chosen in combinations(kinds, n)
    }
    loads = (sum(set(ports) <= union for ports in uops) / len(union) for union in unions)
    return max(loads, default=0)


def _inline(cycles: Mapping[str, int]) -> str:
    pairs = ", ".join(f"{name} = {value}" for name, value in cycles.items())
    return pairs and f"{{ {pairs} }}"
