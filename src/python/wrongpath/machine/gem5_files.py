"""stats.txt and config.json, in gem5's layouts."""

import json
import resource
from typing import Any

from wrongpath import __version__
from wrongpath.machine.meter import Reading
from wrongpath.machine.setup import Setup

FORMAT = 1
TICKS_PER_SECOND = 10**12
BEGIN = "---------- Begin Simulation Statistics ----------"
END = "---------- End Simulation Statistics   ----------"
INDIRECT_KINDS = ("IndirectUncond", "CallIndirect")

Row = tuple[str, float, str]


def ticks(cycles: int, core_hz: int) -> int:
    return cycles * TICKS_PER_SECOND // core_hz


def format_stats(
    region: Reading, descriptions: dict[str, str], core_hz: int, now: int, label: str = ""
) -> str:
    """One dump, of a region that ends at cycle `now`. `label` precedes each description."""
    rows = _global_rows(region, core_hz, now)
    for name, description in descriptions.items():
        unit = "Cycle" if name.lower().endswith("cycles") else "Count"
        rows.append((name, region.counters.get(name, 0), f"{description} ({unit})"))
    rows[8:] = sorted([*rows[8:], *_derived_rows(region.counters)], key=lambda row: row[0])
    label = label and f"{label}: "
    lines = [
        f"{name:<40} {_number(value):>12} {'':21} # {label}{text}" for name, value, text in rows
    ]
    return "\n".join(["", BEGIN, *lines, "", END, ""])


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.6f}"


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else float("nan")


def _global_rows(region: Reading, core_hz: int, now: int) -> list[Row]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    rate = _ratio(region.instructions, region.host_seconds)
    return [
        ("simSeconds", region.cycles / core_hz, "simulated time (Second)"),
        ("simTicks", ticks(region.cycles, core_hz), "simulated time (Tick)"),
        ("finalTick", ticks(now, core_hz), "time since power-on; never reset (Tick)"),
        ("simFreq", TICKS_PER_SECOND, "ticks in a simulated second ((Tick/Second))"),
        ("hostSeconds", float(region.host_seconds), "real time (Second)"),
        ("hostMemory", peak, "peak memory of the simulator (Byte)"),
        ("simInsts", region.instructions, "instructions committed (Count)"),
        ("hostInstRate", rate, "instructions in a real second ((Count/Second))"),
    ]


def _derived_rows(counters: dict[str, int]) -> list[Row]:
    rows: list[Row] = []
    for name, value in counters.items():
        owner, _, last = name.rpartition(".")
        if last == "numCycles":
            instructions = counters[f"{owner}.commitStats0.numInsts"]
            rows += [
                (f"{owner}.cpi", _ratio(value, instructions), "cycles per instruction (Ratio)"),
                (f"{owner}.ipc", _ratio(instructions, value), "instructions per cycle (Ratio)"),
            ]
        elif last == "overallMisses::total":
            rate = _ratio(value, counters[f"{owner}.overallAccesses::total"])
            rows.append((f"{owner}.overallMissRate::total", rate, "misses per access (Ratio)"))
        elif last == "BTBHits":
            rows += _predictor_rows(owner, counters)
    return rows


def _predictor_rows(owner: str, counters: dict[str, int]) -> list[Row]:
    def count(name: str) -> int:
        return counters[f"{owner}.{name}"]

    wrong_returns = count("mispredicted_0::Return")
    rows: list[Row] = [
        ("BTBHitRatio", _ratio(count("BTBHits"), count("BTBLookups")), "hits per lookup (Ratio)"),
        ("condPredicted", count("lookups_0::DirectCond"), "conditional predictions (Count)"),
        ("condIncorrect", count("mispredicted_0::DirectCond"), "those that were wrong (Count)"),
        (
            "indirectMisses",
            count("indirectLookups") - count("indirectHits"),
            "misses in the history-indexed predictor (Count)",
        ),
        (
            "indirectMispredicted",
            sum(count(f"mispredicted_0::{kind}") for kind in INDIRECT_KINDS),
            "indirect jumps and calls mispredicted (Count)",
        ),
        ("ras.incorrect", wrong_returns, "returns mispredicted (Count)"),
        ("ras.correct", count("committed_0::Return") - wrong_returns, "returns predicted (Count)"),
    ]
    return [(f"{owner}.{name}", value, text) for name, value, text in rows]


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

    def core(path: str) -> dict[str, Any]:
        caches = {"icache": "l1i", "dcache": "l1d", "l2cache": "l2"}
        tlbs = {"itb": "itlb", "dtb": "dtlb", "l2tlb": "stlb"}
        tables = ("history", "direction", "btb", "indirect", "rsb", "isolation", "spec_ctrl")
        mmu = {name: node(f"{path}.mmu.{name}", "Tlb", **groups[key]) for name, key in tlbs.items()}
        return node(
            path,
            "Core",
            numThreads=setup.threads,
            **groups["core"],
            decode=groups["decode"],
            prefetch=groups["prefetch"],
            **{
                name: node(f"{path}.{name}", "Cache", **groups[key]) for name, key in caches.items()
            },
            mmu=node(f"{path}.mmu", "Translator", **mmu),
            branchPred=node(
                f"{path}.branchPred", "CorePredictor", **{t: groups[t] for t in tables}
            ),
            units=groups["units"],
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
        **groups["system"],
        **{
            name: groups[name] for name in ("identity", "topology", "clock", "dram", "noise", "sim")
        },
        l3=node("system.l3", "Cache", **groups["l3"]),
        cpu=[core(f"system.cpu{n if setup.cores > 1 else ''}") for n in range(setup.cores)],
    )
    root = node("root", "Root", format=FORMAT, version=__version__, system=system)
    return json.dumps(root, indent=2) + "\n"
