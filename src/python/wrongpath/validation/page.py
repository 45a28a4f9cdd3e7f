"""A Markdown page with a table for each experiment and CPU, which can be rewritten in parts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.files import make_folder, read_bytes, write_atomically
from wrongpath.reports.sheets import Sheet
from wrongpath.validation.table import HEADINGS, STANDINGS, Comparison, summary

TITLE = "# Accuracy tables\n"
INTRODUCTION = """
`wrongpath validate --tables FILE` wrote this page, and replaces each table that it runs again.
[accuracy.md](accuracy.md) describes the experiments, the bases and the aims. A note that names a
parameter says what was fitted to that figure, or what the figure reads back.
"""
# Those with most to say about programs that nothing was fitted to come first.
ORDER = ("compile", "host programs", "rfc", "system_call", "unixbench", "host speculation")
SECTION = re.compile(r"^## ([^\n]*) on ([^\n]*)\n(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)


@dataclass
class Page:
    path: Path
    sections: dict[tuple[str, str], str]  # by experiment and CPU

    @classmethod
    def read(cls, path: Path) -> "Page":
        text = read_bytes(path).decode(errors="replace") if path.exists() else TITLE
        if not text.startswith(TITLE):
            raise RequestError(f"{path} is not a page that validate wrote; choose another --tables")
        return cls(path, {(name, cpu): body.strip() for name, cpu, body in SECTION.findall(text)})

    def update(self, comparisons: Sequence[Comparison]) -> None:
        groups = defaultdict(list)
        for each in comparisons:
            groups[each.experiment, each.cpu].append(each)
        self.sections = Page.read(self.path).sections  # another run may have added to it
        self.sections |= {key: _body(rows) for key, rows in groups.items()}
        text = "".join(
            f"\n## {name} on {cpu}\n\n{self.sections[name, cpu]}\n"
            for name, cpu in sorted(self.sections, key=_position)
        )
        make_folder(self.path.parent)
        write_atomically(self.path, f"{TITLE}{INTRODUCTION}{text}".encode(errors="replace"))


def _position(key: tuple[str, str]) -> tuple[int, tuple[str, str]]:
    return ORDER.index(key[0]) if key[0] in ORDER else len(ORDER), key


def _body(comparisons: Sequence[Comparison]) -> str:
    ordered = sorted(comparisons, key=lambda c: (c.hardware is None, STANDINGS.index(c.standing)))
    rows = [[*each.columns()[2:], each.note] for each in ordered]
    table = Sheet("", [*HEADINGS[2:], "note"], len(HEADINGS), rows).markdown()
    points = "".join(f"- {line}\n" for line in summary(comparisons).splitlines())
    return f"{points}\n{table}".strip()
