"""What Linux's mitigations add to kernel operations, as Behrens measured with LEBench."""

import statistics
from pathlib import Path

from wrongpath.experiments.published import published
from wrongpath.experiments.results import Cell
from wrongpath.machine.linux_rows import SINCE_2022

CPUS = ("haswell", "skylake", "icelake", "zen2", "zen3")
AMD_THUNKS = "spectre_v2=retpoline,lfence"  # Linux's default there until March 2022
OFF = {
    "spectre_v2": "spectre_v2=off",
    "pti": "pti=off",
    "buffer_clearing": "mds=off tsx_async_abort=off",
}


def command_lines(cpu: str) -> dict[str, str]:
    """From the defaults of 2021, they turned one mitigation off after another.

    Each line is named after the one that the next line lacks. A CPU may never have had some.
    """
    figures = published("lebench", cpu)
    names = [
        name for name in ("buffer_clearing", "pti", "spectre_v2") if f"{name}_percent" in figures
    ]
    on = {"pti": "pti=auto"} | ({"spectre_v2": AMD_THUNKS} if cpu.startswith("zen") else {})
    return {
        name: " ".join(
            [
                SINCE_2022,
                *(option for kept, option in on.items() if kept not in names[:n]),
                *(OFF[gone] for gone in names[:n]),
            ]
        )
        for n, name in enumerate([*names, "none"])
    }


def mean_time(folder: Path, cell: Cell) -> float:
    """The geometric mean of the operations' times, which the workload prints."""
    lines = (folder / cell.folder / "output.txt").read_text().splitlines()
    return statistics.geometric_mean(float(line.rpartition(":")[2]) for line in lines)
