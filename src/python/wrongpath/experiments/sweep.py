"""The matrix over a grid of parameters and seeds."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.experiments.matrix import Matrix, check_sampling, record, run_tasks, with_references
from wrongpath.experiments.results import MOST_RECORDS, Results
from wrongpath.experiments.runner import Progress, Runner
from wrongpath.parameters.kinds import Value
from wrongpath.sampling.options import Sampling

SEED = "seed"
MOST_POINTS = 10_000


@dataclass(frozen=True)
class Sweep:
    matrix: Matrix
    grid: Mapping[str, Sequence[Value]]  # by parameter key, or by SEED

    def run(
        self,
        folder: Path | str,
        jobs: int | None = None,
        progress: Progress = lambda done, total: None,
        *,
        scheduler: str | None = None,
        sampling: Sampling | None = None,
    ) -> Results:
        """Runs the cells that `folder` does not hold yet, and writes results.json there."""
        if (size := math.prod(map(len, self.grid.values()))) > MOST_POINTS:
            raise RequestError(f"the grid has {size:,} points; the limit is {MOST_POINTS:,}")
        points = [
            dict(zip(self.grid, values, strict=True))
            for values in itertools.product(*self.grid.values())
        ]
        each = len(list(self._matrix_at(points[0]).tasks())) if points else 0
        if size * each > MOST_RECORDS:
            raise RequestError(
                f"the sweep has {size * each:,} cells and leaks; the limit is {MOST_RECORDS:,}"
            )
        wanted = [(point, task) for point in points for task in self._matrix_at(point).tasks()]
        runner = Runner(Path(folder), jobs, scheduler, progress, keeps=True)
        needed = with_references([task for _, task in wanted])
        check_sampling(needed, sampling)
        with runner.claim(needed, len(wanted), points, sampling):
            done = run_tasks(needed, runner, sampling)
            results = Results(overrides=self.matrix.overrides())
            for point, task in wanted:
                record(results, task, done, varied=point)
            results.write(runner.folder)
        return results

    def _matrix_at(self, point: dict[str, Value]) -> Matrix:
        parameters = {key: value for key, value in point.items() if key != SEED}
        seed = point.get(SEED, self.matrix.seed)
        assert isinstance(seed, int)
        profiles = [profile.changed(parameters) for profile in self.matrix.profiles]
        return replace(self.matrix, profiles=profiles, seed=seed)
