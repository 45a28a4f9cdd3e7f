#!/usr/bin/env python3
"""What may a future IBRS cost and still beat retpolines, and what does it leave open?

future_ibrs.py [DIR [WORKLOAD...]]

The design is policies/priced_ibrs.py. docs/policies.md walks through this script.
"""

import sys
from dataclasses import replace
from pathlib import Path

from wrongpath import api

CPU = "skylake"
PRICE = "policy.entry_cycles"
PRICES = [0, 25, 50, 100, 200, 400]
# Those of the suite that spend time in the kernel, where both defences act.
WORKLOADS = ["lebench", "redis", "gcc"]
SEEDS = 3
DESIGN = api.find_policy("priced-ibrs")
DESIGNS_ROW, RETPOLINES_ROW = "mode 2, priced-ibrs", "Linux retpoline"


def rows(base: api.Matrix) -> list[api.Matrix]:
    """The design, Linux's retpolines, and today's IBRS in the kernel."""
    return [
        replace(base, modes=[2], policies=[DESIGN]),
        replace(base, modes=[], linux=["retpoline"]),
        replace(base, modes=[1]),
    ]


def costs(
    folder: Path, workloads: list[api.GuestProgram], prices: list[int], seeds: int
) -> api.Results:
    design, *others = rows(api.Matrix([api.cpu(CPU)], workloads, seeds=seeds))
    return api.Sweep(design, {PRICE: prices}, others).run(folder)


def leaks(folder: Path, attacks: list[str]) -> api.Results:
    plan = api.Matrix([api.cpu(CPU)], attacks=list(map(api.attack, attacks)))
    return api.run_together(rows(plan), folder)


def budgets(results: api.Results) -> dict[str, str]:
    """By workload: up to which price the design beats retpolines."""
    answers = {}
    for family in api.curves(results):
        ours, theirs = (dict(family.by_row.get(row, [])) for row in (DESIGNS_ROW, RETPOLINES_ROW))
        crossed = (
            each.place
            for each in family.crossings
            if (each.cheaper_below, each.cheaper_above) == (DESIGNS_ROW, RETPOLINES_ROW)
        )
        if not ours or ours.keys() != theirs.keys():
            answers[family.workload] = "unknown, since a cell has failed"
        elif ours[min(ours)] >= theirs[min(ours)]:
            answers[family.workload] = (
                "none: retpolines cost no more than the design at its cheapest"
            )
        else:
            answers[family.workload] = f"{next(crossed, f'over {max(ours):,}')} cycles"
    return answers


def main(folder: Path, workloads: list[str]) -> int:
    timed = costs(folder, list(map(api.workload, workloads)), PRICES, SEEDS)
    # The design says nothing of virtual machines.
    native = [name for name in api.program_names("attack") if not api.attack(name).manifest.kvm]
    attacked = leaks(folder / "leaks", native)
    print(api.normalised_times(timed).markdown())
    print(api.leak_grid(attacked).markdown())
    print(f"On {CPU}, the most that it may add to each kernel entry and still beat retpolines:")
    for workload, answer in budgets(timed).items():
        print(f"    {workload}: {answer}")
    own = [leak for leak in attacked.leaks if leak.mode == 2 and leak.verdict != "blocked"]
    print(f"It leaves open: {', '.join(f'{leak.attack} ({leak.verdict})' for leak in own)}")
    print(f"See {api.write_report(folder)} and {api.write_report(folder / 'leaks')}")
    return 1 if timed.failures or attacked.failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "m5out"), sys.argv[2:] or WORKLOADS))
