"""The matrix over a grid of parameters, policies' options and seeds."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.experiments.matrix import Matrix
from wrongpath.experiments.plan import Plan
from wrongpath.experiments.results import MOST_RECORDS, Results
from wrongpath.experiments.results import SEED as SEED
from wrongpath.experiments.runner import Progress, Runner
from wrongpath.parameters.kinds import Value
from wrongpath.policies import PolicySource
from wrongpath.sampling.options import Sampling
from wrongpath.workers import Failure, run_apart

OF_A_POLICY = "policy."
MOST_POINTS = 10_000

Point = dict[str, Value | float]


@dataclass(frozen=True)
class Sweep:
    matrix: Matrix
    grid: Mapping[str, Sequence[Value | float]]  # by parameter key, by policy.OPTION or by SEED
    beside: Sequence[Matrix] = ()  # more rows, for those that make no grid with the matrix's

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
        if SEED in self.grid and self.matrix.seeds > 1:
            raise RequestError("give either several seeds or a list of them to vary, not both")
        points = [
            dict(zip(self.grid, values, strict=True))
            for values in itertools.product(*self.grid.values())
        ]
        each = sum(len(list(m.tasks())) for m in self._matrices_at(points[0])) if points else 0
        if size * each > MOST_RECORDS:
            raise RequestError(
                f"the sweep has {size * each:,} cells and leaks; the limit is {MOST_RECORDS:,}"
            )
        wanted = [
            (task, point | own)
            for point in points
            for matrix in self._matrices_at(point)
            for task, own in matrix.wanted()
        ]
        plan = Plan(wanted, self.matrix.overrides(), sampling, self.matrix.seeds)
        return plan.run(Runner(Path(folder), jobs, scheduler, progress, keeps=True))

    def _matrices_at(self, point: Point) -> list[Matrix]:
        parameters = {k: v for k, v in point.items() if k != SEED and k not in self._takers}
        seed = point.get(SEED, self.matrix.seed)
        assert isinstance(seed, int)
        return [
            replace(
                matrix,
                profiles=[profile.changed(parameters) for profile in matrix.profiles],
                policies=[policy and self._policy_at(policy, point) for policy in matrix.policies],
                seed=seed,
                seeds=self.matrix.seeds,
            )
            for matrix in (self.matrix, *self.beside)
        ]

    def _policy_at(self, policy: PolicySource, point: Point) -> PolicySource:
        for key, takers in self._takers.items():
            if policy.name in takers:
                policy = _with_option(policy, key, point[key])
        return policy

    @functools.cached_property
    def _takers(self) -> dict[str, set[str]]:
        """For each option in the grid, the names of the policies that have it."""
        policies = [each for m in (self.matrix, *self.beside) for each in m.policies if each]
        takers = {}
        for key in (key for key in self.grid if key.startswith(OF_A_POLICY)):
            refusals = {each.name: self._lacks(each, key) for each in policies}
            takers[key] = {name for name, refusal in refusals.items() if not refusal}
            if not takers[key]:
                raise RequestError("; ".join(refusals.values()) or f"{key} needs a --policy")
        return takers

    def _lacks(self, policy: PolicySource, key: str) -> str:
        """The message, if it has no such option. Its code runs in a process of its own."""
        name = key.removeprefix(OF_A_POLICY)
        if name in dict(policy.options):
            raise RequestError(f"{policy.name} sets {name}, so that cannot be varied too")

        def try_each() -> None:
            for value in self.grid[key]:
                _with_option(policy, key, value).storage_bits(self.matrix.profiles[0])

        answer = run_apart(try_each)
        if isinstance(answer, Failure) and f"it has no option {name}" not in answer.message:
            raise RequestError(answer.message)
        return answer.message if isinstance(answer, Failure) else ""


def _with_option(policy: PolicySource, key: str, value: object) -> PolicySource:
    """It keeps its name, since a record has the value among those that were varied."""
    text = str(int(value) if isinstance(value, bool) else value)
    return replace(policy, options=(*policy.options, (key.removeprefix(OF_A_POLICY), text)))
