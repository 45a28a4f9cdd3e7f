"""A table of text, and its forms as CSV, Markdown and LaTeX."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from wrongpath.files import make_folder, write_atomically
from wrongpath.text import for_latex, for_markdown, for_spreadsheet

FIRST_SEED_ONLY = "This table is of the first seed alone."


@dataclass
class Sheet:
    title: str
    headings: list[str]
    labels: int  # so many columns hold labels, and the rest figures
    rows: list[list[str]] = field(default_factory=list)
    note: str = ""

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(for_spreadsheet, row) for row in (self.headings, *self.rows))
        return text.getvalue()

    def markdown(self) -> str:
        rule = ["---" if n < self.labels else "---:" for n in range(len(self.headings))]
        headings, *rows = (list(map(for_markdown, row)) for row in (self.headings, *self.rows))
        return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))

    def _repr_markdown_(self) -> str:
        """For notebooks."""
        return self.markdown()

    def latex(self) -> str:
        """It needs no package."""
        headings, *rows = (
            " & ".join(map(for_latex, row)) + r" \\" for row in (self.headings, *self.rows)
        )
        columns = "l" * self.labels + "r" * (len(self.headings) - self.labels)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", headings, r"\hline", *rows]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])

    def files(self) -> dict[str, bytes]:
        """By suffix."""
        texts = {"csv": self.csv(), "md": self.markdown(), "tex": self.latex()}
        return {suffix: text.encode(errors="replace") for suffix, text in texts.items()}

    def save(self, folder: Path, name: str) -> None:
        make_folder(folder)
        for suffix, content in self.files().items():
            write_atomically(folder / f"{name}.{suffix}", content)


class FileNames:
    """Gives each title a file name of its own."""

    def __init__(self, any_letters: bool = False) -> None:
        self._taken: set[str] = set()
        self._others = r"[\W_]+" if any_letters else r"[^a-z0-9]+"

    def __call__(self, title: str) -> str:
        words = re.sub(self._others, "-", unicodedata.normalize("NFC", title).lower()).strip("-")
        name = stem = words.encode()[:120].decode(errors="ignore")
        while name in self._taken:
            name = f"{stem}-{len(self._taken)}{name[len(stem) :]}"
        self._taken.add(name)
        return name
