#!/usr/bin/env python3
"""DragonFly BSD's IBRS and IBPB modes: what each costs, and what still leaks.

It takes the arguments of `wrongpath matrix`; try --help. The same experiment from Python:

    from pathlib import Path
    from wrongpath.experiments.matrix import Matrix
    from wrongpath.guest.programs import find_program
    from wrongpath.parameters import load_profile

    results = Matrix(
        [load_profile("skylake")],
        workloads=[find_program("workload", "syscall")],
        attacks=[find_program("attack", "user-kernel")],
    ).run(Path("m5out"))
"""

import sys

from wrongpath.cli import main

if __name__ == "__main__":
    main(["matrix", *sys.argv[1:]])
