"""A figure from hardware beside the simulator's, and tables of those."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field
from rich.table import Table
from rich.text import Text

from wrongpath import __version__
from wrongpath.experiments.published import Figure
from wrongpath.files import make_folder, write_atomically, write_json
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.terminal import new_table
from wrongpath.text import printable

FORMAT = 1
FILES = ("validation.json", "validation.md")
HEADINGS = ("experiment", "cpu", "figure", "basis", "hardware", "simulated", "error", "aim")
TOLERANCE = 0.15
COMPILE_POINTS, COMPILE_FACTOR = 4, 1.5
# A line that is touched in this share of the rounds counts as reached by the wrong path.
REACHED_PERCENT, WINDOW_TOLERANCE = 10, 2


class Comparison(BaseModel):
    experiment: str
    cpu: str
    name: str
    simulated: float
    hardware: float | None = None
    also: float | None = None  # from another run on hardware
    basis: Literal["fitted", "predicted"] = "predicted"
    source: str = ""
    note: str = ""
    # A share of rounds and the length of a window agree or disagree, and have no error in percent.
    kind: Literal["amount", "share", "window"] = "amount"
    spread_percent: float | None = None  # between repeats on hardware

    @classmethod
    def of(cls, figure: Figure, simulated: float) -> "Comparison":
        return cls(
            experiment=figure.experiment,
            cpu=figure.cpu,
            name=figure.name,
            simulated=simulated,
            hardware=figure.value,
            also=figure.also,
            basis="fitted" if figure.fitted else "predicted",
            source=figure.source,
            note="; ".join(filter(None, [figure.fitted, figure.note])),
        )

    @property
    def nearest(self) -> float | None:
        """The point of the measured range that is nearest to the simulated figure."""
        if self.hardware is None or self.also is None:
            return self.hardware
        return statistics.median([self.hardware, self.also, self.simulated])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def error_percent(self) -> float | None:
        if self.kind != "amount" or not self.nearest:
            return None
        return 100 * (self.simulated / self.nearest - 1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def meets_aim(self) -> bool | None:
        if self.hardware is not None and self.kind == "share":
            return (self.hardware >= REACHED_PERCENT) == (self.simulated >= REACHED_PERCENT)
        if self.hardware is not None and self.kind == "window":
            return abs(self.simulated - self.hardware) <= WINDOW_TOLERANCE
        if not (self.hardware and self.nearest):
            return None
        ratio = self.simulated / self.nearest
        if self.experiment != "compile":
            return abs(ratio - 1) <= TOLERANCE
        near = abs(self.simulated - self.hardware) <= COMPILE_POINTS
        return near and 1 / COMPILE_FACTOR <= ratio <= COMPILE_FACTOR

    def columns(self) -> list[str]:
        hardware = " to ".join(_number(x) for x in (self.hardware, self.also) if x is not None)
        if self.hardware is not None and self.kind != "amount":
            error = "agrees" if self.meets_aim else "disagrees"
        elif self.hardware is None or self.error_percent is None:
            error = ""
        elif self.experiment == "compile":
            error = f"{self.simulated - self.hardware:+.1f} points"
        else:
            error = f"{self.error_percent:+z.0f}%"
        aim = {True: "met", False: "MISSED", None: ""}[self.meets_aim]
        labels = [self.experiment, self.cpu, self.name, self.basis]
        return [*labels, hardware, _number(self.simulated), error, aim]


class Validation(BaseModel):
    format: int = FORMAT
    version: str = __version__
    comparisons: list[Comparison] = []

    def write(self, folder: Path) -> None:
        make_folder(folder)
        write_json(folder / "validation.json", self)
        rows = [[*each.columns(), each.note] for each in self.comparisons]
        text = Sheet("", [*HEADINGS, "note"], len(HEADINGS) + 1, rows).markdown()
        write_atomically(folder / "validation.md", text.encode(errors="replace"))


def comparison_table(title: str, comparisons: Sequence[Comparison]) -> Table:
    table = new_table(title, HEADINGS[:4], HEADINGS[4:])
    table.add_column("note")
    for each in comparisons:
        table.add_row(*(Text(printable(text)) for text in (*each.columns(), each.note)))
    return table


def summary(comparisons: Sequence[Comparison]) -> str:
    parts = []
    for basis in ("fitted", "predicted"):
        judged = [c for c in comparisons if c.basis == basis and c.error_percent is not None]
        if judged:
            errors = [abs(each.error_percent or 0) for each in judged]
            parts.append(
                f"{basis}: {sum(bool(each.meets_aim) for each in judged)} of {len(judged)} meet "
                f"their aim; mean error {statistics.mean(errors):.1f}%, "
                f"median {statistics.median(errors):.1f}%"
            )
    if agreed := [
        c.meets_aim for c in comparisons if c.kind != "amount" and c.hardware is not None
    ]:
        parts.append(f"speculation: {agreed.count(True)} of {len(agreed)} agree")
    if spreads := [c.spread_percent for c in comparisons if c.spread_percent is not None]:
        parts.append(
            f"spread between repeats on hardware: mean {statistics.mean(spreads):.1f}%, "
            f"worst {max(spreads):.1f}%"
        )
    return "\n".join(parts)


def _number(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z.{1 if abs(value) >= 10 else 2}f}"
