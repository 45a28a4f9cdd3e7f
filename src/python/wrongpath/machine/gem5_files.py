"""stats.txt and config.json, in gem5's layouts."""

import json
import math
import resource
from collections.abc import Collection
from typing import Any

from wrongpath import __version__
from wrongpath.machine import statistics
from wrongpath.machine.meter import Reading
from wrongpath.machine.setup import Setup
from wrongpath.machine.statistics import INDIRECT_KINDS as INDIRECT_KINDS
from wrongpath.machine.statistics import OF_A_POLICY, Row, ending_in, unit_of

FORMAT = 1
TICKS_PER_SECOND = 10**12
BEGIN = "---------- Begin Simulation Statistics ----------"
END = "---------- End Simulation Statistics   ----------"


def ticks(cycles: int, core_hz: int) -> int:
    return cycles * TICKS_PER_SECOND // core_hz


def format_stats(
    region: Reading, descriptions: dict[str, str], core_hz: int, now: int, label: str = ""
) -> str:
    """One dump, of a region that ends at cycle `now`. `label` precedes each description."""
    values = {name: 0 for name in descriptions if OF_A_POLICY in name} | region.values()
    counts = statistics.derived_counts(values)
    rows = [
        *((name, values[name], f"{text} ({unit_of(name)})") for name, text in descriptions.items()),
        *counts,
        *statistics.derived_ratios(values | {name: value for name, value, _ in counts}),
        *_renamed_rows(descriptions),
    ]
    rows.sort(key=lambda row: row[0].replace("::total", "::~"))  # a total ends its vector
    rows = [*_global_rows(region, core_hz, now), *rows]
    label = label and f"{label}: "
    lines = [
        f"{name:<40} {_number(value):>12} {'':21} # {label}{text}" for name, value, text in rows
    ]
    return "\n".join(["", BEGIN, *lines, "", END, ""])


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.6f}"


def _global_rows(region: Reading, core_hz: int, now: int) -> list[Row]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    values, elapsed = region.values(), ticks(region.cycles, core_hz)
    ops = sum(values[name] for name in ending_in("numOps", values))

    def rate(count: float) -> float:
        return statistics.ratio(count, region.host_seconds)

    return [
        ("simSeconds", region.cycles / core_hz, "simulated time (Second)"),
        ("simTicks", elapsed, "simulated time (Tick)"),
        ("finalTick", ticks(now, core_hz), "time since power-on; never reset (Tick)"),
        ("simFreq", TICKS_PER_SECOND, "ticks in a simulated second ((Tick/Second))"),
        ("hostSeconds", float(region.host_seconds), "real time (Second)"),
        ("hostTickRate", rate(elapsed), "ticks in a real second ((Tick/Second))"),
        ("hostMemory", peak, "peak memory of the simulator (Byte)"),
        ("simInsts", region.instructions, "instructions committed (Count)"),
        ("simOps", ops, "micro-ops committed, one for each instruction under fast timing (Count)"),
        (
            "hostInstRate",
            rate(region.instructions),
            "instructions in a real second ((Count/Second))",
        ),
        ("hostOpRate", rate(ops), "micro-ops in a real second ((Count/Second))"),
    ]


def _renamed_rows(names: Collection[str]) -> list[Row]:
    """A script that reads one of these finds no number that gem5 would mean otherwise."""
    return [
        (name.removesuffix(new) + old, math.nan, f"not modelled; see {new} ({unit_of(new)})")
        for old, new in statistics.RENAMED.items()
        for name in ending_in(new, names)
    ]


def format_config(setup: Setup) -> str:
    """A tree of the resolved parameters. Each node's `path` is its prefix in stats.txt."""

    def node(path: str, kind: str, **values: Any) -> dict[str, Any]:
        name = path.rpartition(".")[2]
        return {"type": kind, "cxx_class": f"wp::{kind}", "name": name, "path": path, **values}

    groups: dict[str, Any] = {}
    for key, value in setup.profile.values().items():
        *tables, last = key.split(".")
        table = groups
        for name in tables:
            table = table.setdefault(name, {})
        table[last] = value

    placed = set()

    def group(name: str) -> Any:
        placed.add(name)
        return groups[name]

    def core(path: str) -> dict[str, Any]:
        caches = {"icache": "l1i", "dcache": "l1d", "l2cache": "l2"}
        tlbs = {"itb": "itlb", "dtb": "dtlb", "l2tlb": "stlb"}
        tables = ("history", "direction", "btb", "indirect", "rsb", "isolation", "spec_ctrl")
        mmu = {name: node(f"{path}.mmu.{name}", "Tlb", **group(key)) for name, key in tlbs.items()}
        return node(
            path,
            "Core",
            numThreads=setup.threads,
            **group("core"),
            decode=group("decode"),
            prefetch=group("prefetch"),
            **{name: node(f"{path}.{name}", "Cache", **group(key)) for name, key in caches.items()},
            mmu=node(f"{path}.mmu", "Translator", **mmu),
            branchPred=node(f"{path}.branchPred", "CorePredictor", **{t: group(t) for t in tables}),
            units=group("units"),
        )

    system = node(
        "system",
        "Machine",
        profile=setup.profile.name,
        mode=setup.mode,
        policy=setup.policy.name if setup.policy else None,
        timing="detailed" if setup.detailed else "fast",
        seed=setup.seed,
        kernel=str(setup.kernel or "built-in"),
        command_line=setup.command_line(),
        program=list(setup.job.argv),
        **group("system"),
        l3=node("system.l3", "Cache", **group("l3")),
        cpu=[core(f"system.cpu{n if setup.cores > 1 else ''}") for n in range(setup.cores)],
    )
    system |= {name: table for name, table in groups.items() if name not in placed}
    root = node("root", "Root", format=FORMAT, version=__version__, system=system)
    return json.dumps(root, indent=2) + "\n"
