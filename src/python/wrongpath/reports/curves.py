"""Each row's cost along one key of a sweep, and where one row's crosses another's."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from wrongpath.experiments.results import SEED, Results
from wrongpath.reports.means import RowMeans, row_means
from wrongpath.reports.views import grouped, row_label, workloads_of

GEOMETRIC_MEAN = "geometric mean"
Curve = list[tuple[Any, float]]


@dataclass(frozen=True)
class Crossing:
    """It lies on the straight lines between two points of the sweep."""

    key: str
    workload: str
    cpu: str
    cheaper_below: str  # a row's label
    cheaper_above: str
    at: float
    loss_percent: float

    @property
    def place(self) -> str:
        return f"{self.at:,.0f}" if abs(self.at) >= 100 else f"{self.at:.3g}"


@dataclass(frozen=True)
class Curves:
    key: str
    workload: str
    cpu: str
    by_row: dict[str, Curve]  # the key's values, with the loss in percent
    crossings: list[Crossing]


def is_numeric(curve: Curve) -> bool:
    return all(type(value) in (int, float) for value, _ in curve)


def curves(results: Results) -> Iterator[Curves]:
    names = workloads_of(results)
    for cpu, rows in grouped(row_means(results), lambda row: row.cpu).items():
        for key in rows[0].varied:
            if len({str(row.varied.get(key)) for row in rows}) > 1:
                along = _along(rows, key)
                for workload in [*names, *[None] * (len(names) > 1)]:
                    yield _curves(along, key, workload, cpu)


def crossings(results: Results) -> list[Crossing]:
    return [each for family in curves(results) for each in family.crossings]


def _along(rows: Sequence[RowMeans], key: str) -> list[dict[str, list[RowMeans]]]:
    """Rows by their label without the key. Those of one dict agree in all other keys."""
    points = grouped(rows, lambda row: str({k: v for k, v in row.varied.items() if k != key}))
    return [
        grouped(group, lambda row: row_label(row.example, key, SEED)) for group in points.values()
    ]


def _curves(
    along: list[dict[str, list[RowMeans]]], key: str, workload: str | None, cpu: str
) -> Curves:
    found = Curves(key, workload or GEOMETRIC_MEAN, cpu, {}, [])
    for rivals in along:
        own = {
            label: curve for label, rows in rivals.items() if (curve := _curve(rows, key, workload))
        }
        found.by_row.update(own)
        for one, other in itertools.combinations(own, 2):
            found.crossings.extend(_crossings(found, one, other))
    return found


def _curve(rows: list[RowMeans], key: str, workload: str | None) -> Curve:
    times = ((row, row.times.get(workload) if workload else row.geometric_mean) for row in rows)
    curve = [(row.varied.get(key), 100 * (time.value - 1)) for row, time in times if time]
    return sorted(curve) if is_numeric(curve) else curve


def _crossings(family: Curves, one: str, other: str) -> Iterator[Crossing]:
    ours, theirs = family.by_row[one], family.by_row[other]
    if not (is_numeric(ours) and is_numeric(theirs)):
        return
    rival = dict(theirs)
    apart = [(x, y, y - rival[x]) for x, y in ours if x in rival and y != rival[x]]
    for (x, y, gap), (next_x, next_y, next_gap) in itertools.pairwise(apart):
        if (gap < 0) != (next_gap < 0):
            share = gap / (gap - next_gap)
            below, above = (one, other) if gap < 0 else (other, one)
            at, loss = x + share * (next_x - x), y + share * (next_y - y)
            yield Crossing(family.key, family.workload, family.cpu, below, above, at, loss)
