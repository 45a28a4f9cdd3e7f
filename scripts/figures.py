#!/usr/bin/env python3
"""Rewrites the manual's tables of losses from their sources.

The table of DragonFly's build comes from docs/accuracy-tables.md, which `wrongpath validate`
writes. The README's table and picture come from a folder that scripts/quickstart has filled.
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

from wrongpath import api
from wrongpath.machine.modes import MODES

ROOT = Path(__file__).resolve().parents[1]
PICTURE = "cost-against-protection"
COMPARED = re.compile(r"^\| mode\\_(\d) \| (\w+) \| ([\d.]+)[^|]* \| ([\d.]+) \|", re.MULTILINE)


def dragonfly_rows() -> list[list[str]]:
    rows = []
    sections = (ROOT / "docs" / "accuracy-tables.md").read_text().split("\n## ")
    for cpu in ("kabylake-u", "skylake", "haswell"):
        (section,) = (each for each in sections if each.startswith(f"compile on {cpu}\n"))
        cells = {}
        for mode, basis, published, simulated in COMPARED.findall(section):
            bold = "**" * (basis == "predicted")
            cells[mode] = f"{bold}{float(simulated):.1f}{bold} ({float(published):g})"
        rows.append([f"`{cpu}`", *(cells[mode] for mode in "12456")])
    return rows


def matrix_rows(folder: Path) -> list[list[str]]:
    results = api.read_results(folder)
    losses = {(cell.mode, cell.workload): cell.loss_percent for cell in results.cells}
    verdicts = {(leak.mode, leak.attack): leak.verdict for leak in results.leaks}
    return [
        [
            f"{mode} {meaning}",
            *(f"{losses[mode, name]:z,.0f}%" for name in ("syscall", "pingpong", "compile")),
            *(verdicts[mode, name] for name in ("user-kernel", "cross-process", "same-process")),
        ]
        for mode, meaning in MODES.items()
    ]


def is_current(page: Path, heading: str, rows: list[list[str]], rewrite: bool) -> bool:
    """Of the table whose first line starts with `heading`."""
    text = page.read_text()
    (table,) = re.finditer(rf"^{re.escape(heading)}.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    if body != table[1]:
        print(f"{page.relative_to(ROOT)} {'now has' if rewrite else 'should have'}:\n{body}")
    if rewrite:
        page.write_text(text[: table.start(1)] + body + text[table.end(1) :])
    return rewrite or body == table[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the default matrix, such as m5out")
    parser.add_argument("--check", action="store_true", help="change nothing; fail if one differs")
    given = parser.parse_args()
    tables = [(ROOT / "docs" / "accuracy.md", "| CPU | Mode 1 |", dragonfly_rows())]
    if given.folder:
        tables.append((ROOT / "README.md", "| Mode | `syscall` |", matrix_rows(given.folder)))
    if given.folder and not given.check:
        (picture,) = (given.folder / "figures").glob("cost-*syscall*.svg")
        shutil.copy(picture, ROOT / "docs" / f"{PICTURE}.svg")
    current = [is_current(*table, rewrite=not given.check) for table in tables]
    return 0 if all(current) else 1


if __name__ == "__main__":
    sys.exit(main())
