"""A figure from hardware beside the simulator's, and tables of those."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field
from rich.table import Table

from wrongpath import __version__, forward_moved_names
from wrongpath.experiments.published import WITHIN_PERCENT, Figure
from wrongpath.files import make_folder, write_atomically, write_json
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.terminal import new_table

FORMAT = 1
FILES = ("validation.json", "validation.md")
HEADINGS = ("experiment", "cpu", "figure", "basis", "hardware", "simulated", "error", "aim")
# Only the first two are results.
STANDINGS = ("predicted", "fitted", "read back", "unlike")
# A line that is touched in this share of the rounds counts as reached by the wrong path.
REACHED_PERCENT, WINDOW_TOLERANCE = 10, 2
LEGEND = f"""\
predicted  Nothing was tuned to the figure.
fitted     Something was, so the figure shows only that the model can express it.
read back  The figure is a parameter, and is not counted.
unlike     Hardware was timed under other software, and the figure is not counted.
error      How far the simulated figure is above or below hardware's.
aim        Whether that is within its bound, {WITHIN_PERCENT:g}% unless the docs say otherwise."""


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
    # These four are as in a published figure.
    read_back: bool = False
    unlike: str = ""
    within_percent: float = WITHIN_PERCENT
    within_points: float | None = None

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
            note="; ".join(filter(None, [figure.unlike, figure.fitted, figure.note])),
            read_back=figure.read_back,
            unlike=figure.unlike,
            within_percent=figure.within_percent,
            within_points=figure.within_points,
        )

    @property
    def standing(self) -> str:
        return "unlike" if self.unlike else "read back" if self.read_back else self.basis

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
        if self.hardware is None or self.error_percent is None or self.standing != self.basis:
            return None
        if self.within_points is not None:
            return abs(self.simulated - self.hardware) <= self.within_points
        return abs(self.error_percent) <= self.within_percent

    def columns(self) -> list[str]:
        hardware = " to ".join(_number(x) for x in (self.hardware, self.also) if x is not None)
        if self.hardware is not None and self.kind != "amount":
            error = "agrees" if self.meets_aim else "disagrees"
        elif self.hardware is None or self.error_percent is None:
            error = ""
        elif self.within_points is not None:
            error = f"{self.simulated - self.hardware:+z.1f} points"
        else:
            error = f"{self.error_percent:+z.0f}%"
        aim = {True: "met", False: "MISSED", None: ""}[self.meets_aim]
        labels = [self.experiment, self.cpu, self.name, self.standing]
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
        table.add_texts(*each.columns(), each.note)
    return table


def summary(comparisons: Sequence[Comparison]) -> str:
    parts = []
    for standing in STANDINGS:
        rows = [c for c in comparisons if c.standing == standing and c.error_percent is not None]
        if rows and rows[0].meets_aim is None:
            parts.append(f"{standing}: {len(rows)}, not counted")
        elif rows:
            met = sum(bool(each.meets_aim) for each in rows)
            parts.append(f"{standing}: {met} of {len(rows)} meet their aim; {_mean_errors(rows)}")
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


def _mean_errors(rows: Sequence[Comparison]) -> str:
    points = [abs(c.simulated - (c.hardware or 0)) for c in rows if c.within_points is not None]
    percents = [abs(c.error_percent or 0) for c in rows if c.within_points is None]
    return "; ".join(
        f"mean error {statistics.mean(errors):.1f}{unit}, worst {max(errors):.1f}{unit}"
        for errors, unit in ((points, " points"), (percents, "%"))
        if errors
    )


def _number(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z.{1 if abs(value) >= 10 else 2}f}"


forward_moved_names(__name__)
