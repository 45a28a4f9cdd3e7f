"""Writes configs/uops from the measurements of uops.info.

    .venv/bin/python scripts/uops/write_tables.py FOLDER

FOLDER holds the CSV files of ashvardanian/AssemblyStats. Only forms that the engine implements are
written. A newer instruction takes the timing of its class in units.toml until this is run again.
"""

import argparse
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import derive
import published
import zen3
from timing import CORES, Core, Timing

TABLES = Path(__file__).resolve().parents[2] / "configs" / "uops"
SOURCE = "uops.info (Abel and Reineke), as exported in ashvardanian/AssemblyStats"
NOTES = (
    "Written by scripts/uops/write_tables.py: change that, not this. Where the latencies between "
    "a form's operands differ, which pair has which is recalled."
)
AMD_NOTES = (
    "The integer ports are assumed, from throughputs and from AMD's guide as recalled, and so are "
    "the vector ports of forms that were measured without any. The ALUs are 0 to 3, and FP0 to FP3 "
    "are c to f."
)
CORE_NOTES = {
    "goldencove": "Port a is the ALU that uops.info calls B. Additions of an immediate to a 64-bit "
    "register are folded at rename, which hardware does only for small ones.",
    "zen3": "Port 4 takes only branches, and port 5 stands for FP4 and FP5, which "
    "together take one operation a cycle. The x87 forms and the slowest divisions are our "
    "own measurements.",
}


def table(core: Core, timings: Mapping[str, Timing]) -> str:
    groups = defaultdict(list)
    for form in sorted(timings):
        groups[timings[form].toml()].append(form)
    notes = [f"Micro-ops of {core.title}.", NOTES, AMD_NOTES * core.amd, CORE_NOTES.get(core.name)]
    lines = [f"# {line}" for line in textwrap.wrap(" ".join(filter(None, notes)), 98)]
    lines += ["format = 1", f'source = "{SOURCE}"', "timings = ["]
    lines += [f'  {{ forms = "{"; ".join(forms)}"{fields} }},' for fields, forms in groups.items()]
    return "\n".join([*lines, "]", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the tables of micro-ops.")
    parser.add_argument("folder", type=Path, help="holds uops.info's CSV files")
    folder = parser.parse_args().folder
    for core in CORES:
        rows = published.read(folder, core.name)
        timings = {form: derive.timing(row, rows, core) for form, row in rows.items()}
        if core.name == "zen3":
            zen3.amend(timings)
        (TABLES / f"{core.name}.toml").write_text(table(core, timings))
        print(f"{core.name}: {len(timings)} forms")


if __name__ == "__main__":
    main()
