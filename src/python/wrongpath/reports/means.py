"""Each row's figures over its seeds, with the geometric mean of its workloads."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wrongpath.experiments.results import SEED, Cell, Results
from wrongpath.reports.views import grouped, measured, row_label, workloads_of

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float | None = None  # of the confidence interval, which takes two seeds

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        if len(values) < 2:
            return cls(values[0])
        from scipy.special import stdtrit

        reach = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
        return cls(
            statistics.fmean(values), reach * statistics.stdev(values) / math.sqrt(len(values))
        )


@dataclass(frozen=True)
class RowMeans:
    """Times are over those of the baseline under the same seed."""

    cpu: str
    label: str
    cells: dict[str, list[Cell]]  # by workload, with one for each seed
    times: dict[str, Estimate]  # of the workloads that ran under every seed
    geometric_mean: Estimate | None  # if they all did

    @property
    def example(self) -> Cell:
        return next(iter(self.cells.values()))[0]

    @property
    def varied(self) -> dict[str, Any]:
        return {key: value for key, value in self.example.varied.items() if key != SEED}


def row_means(results: Results) -> list[RowMeans]:
    workloads, rows = workloads_of(results), []
    for (cpu, label), cells in grouped(
        results.cells, lambda c: (c.cpu, row_label(c, SEED))
    ).items():
        by_workload = grouped(cells, lambda cell: cell.workload)
        times = {
            name: [1 + (cell.cost_percent or 0) / 100 for cell in runs]
            for name, runs in by_workload.items()
            if all(map(measured, runs))
        }
        overall = None
        if len(times) == len(workloads):
            each_seed = zip(*times.values(), strict=False)
            overall = Estimate.of([statistics.geometric_mean(run) for run in each_seed])
        estimates = {name: Estimate.of(runs) for name, runs in times.items()}
        rows.append(RowMeans(cpu, label, by_workload, estimates, overall))
    return rows
