#!/usr/bin/env python3
"""Ranks the worked policies, beside today's controls, by leaks closed, cost and storage.

policy_study.py [DIR [WORKLOAD...]]
"""

import sys
from pathlib import Path

from wrongpath import api

# Each policy, in the mode that it is meant for. The first three are today's controls.
DESIGNS = [
    ("builtin", 1),
    ("builtin", 2),
    ("builtin", 4),
    ("privilege-tags", 2),
    ("address-space-tags", 0),
    ("target-encryption", 0),
    ("epoch-ibpb", 4),
    ("history-per-domain", 0),
]
ATTACKS = ["user-kernel", "cross-process", "same-process", "sibling", "rsb", "retbleed", "bhi"]


def study(folder: Path, workloads: list[api.GuestProgram], attacks: list[str]) -> api.Results:
    plans = [
        api.Matrix(
            [api.cpu("skylake")],
            workloads,
            [api.attack(name) for name in attacks],
            modes=[mode],
            policies=[api.find_policy(policy)],
        )
        for policy, mode in DESIGNS
    ]
    return api.run_together(plans, folder)


if __name__ == "__main__":
    output = Path(sys.argv[1] if sys.argv[1:] else "m5out")
    sizes = {"syscall": 2000, "pingpong": 500, "compile": 1}
    chosen = [api.workload(name, sizes.get(name)) for name in sys.argv[2:] or sizes]
    print(api.ranking(study(output, chosen, ATTACKS)).markdown())
    print(f"See {api.write_report(output)}")
