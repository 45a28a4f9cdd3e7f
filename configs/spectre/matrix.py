#!/usr/bin/env python3
"""DragonFly BSD's IBRS and IBPB modes: what each costs, and what still leaks.

Copy this file and edit it. It takes the arguments of `wrongpath matrix`, and each one that you give
overrules the plan below. docs/python.md describes the API.
"""

from pathlib import Path
from typing import Any

from wrongpath import api
from wrongpath.cli import script

PLAN = api.Matrix(
    profiles=[api.cpu("skylake")],  # or api.cpu("skylake", {"spec_ctrl.ibpb_cycles": 2000})
    modes=[0, 1, 2, 4, 5, 6],  # 1 is IBRS in the kernel, 2 is IBRS always, and 4 adds IBPB
    workloads=[api.workload(name) for name in ("syscall", "pingpong", "compile")],
    attacks=[api.attack(name) for name in ("user-kernel", "cross-process", "same-process")],
    policies=[api.find_policy("builtin")],
)


def experiment(plan: api.Matrix, folder: Path, **how: Any) -> api.Results:
    """Each cell has its `loss_percent`, and each leak its `verdict`."""
    return plan.run(folder, **how)


if __name__ == "__main__":
    script(PLAN, experiment)
