"""Puts the samples of each mode together, into its figures and their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wrongpath.machine.meter import Reading
from wrongpath.machine.simulation import Outcome, Status
from wrongpath.machine.statistics import INDIRECT_KINDS
from wrongpath.sampling.clustering import Floats
from wrongpath.sampling.estimate import Samples, Weighting
from wrongpath.sampling.journal import Sample
from wrongpath.sampling.passes import Profiled

# No number of samples shows how far a warmed machine is from one that was timed all along. These
# allowances are fitted to the differences in docs/performance.md. The first is a share of the
# cycles, and also of a mode's extra cycles. The second is a share of the baseline's cycles.
BIAS, BIAS_OF_LOSS = 0.015, 0.002
INDIRECT_BRANCHES = [f"committed_0::{kind}" for kind in INDIRECT_KINDS]


@dataclass(frozen=True)
class Sampled:
    """The estimate for one mode."""

    outcome: Outcome
    samples: int = 0
    clusters: int = 0
    detailed_instructions: int = 0
    error: float | None = None  # of the cycles, as a fraction
    cycle_rates: Floats | None = None  # of each sample, for a user instruction
    estimator: Weighting | None = None
    errors: Floats | None = None  # of the cycles, as the estimator gives them

    def __post_init__(self) -> None:
        if self.error is None and (chance := self.chance_error()) is not None:
            object.__setattr__(self, "error", chance + BIAS)

    def ratio_error(self, baseline: "Sampled") -> float | None:
        """Of this one's cycles over those of another mode of the same run."""
        chance = self.chance_error(baseline)
        if chance is None or baseline.errors is self.errors:
            return chance
        return chance + BIAS_OF_LOSS + BIAS * abs(self._ratio(baseline) - 1)

    def chance_error(self, baseline: "Sampled | None" = None) -> float | None:
        """The part of either that more samples would lessen. Modes share most of theirs."""
        if self.estimator is None or self.errors is None:
            return None
        if baseline is None:
            return self.estimator.margin(self.errors) / self.outcome.region.cycles
        if baseline.errors is None:
            return None
        errors = self.errors - self._ratio(baseline) * baseline.errors
        return self.estimator.margin(errors) / baseline.outcome.region.cycles

    def _ratio(self, baseline: "Sampled") -> float:
        return self.outcome.region.cycles / baseline.outcome.region.cycles


def by_mode(
    run: Profiled,
    modes: Sequence[int],
    samples: dict[int, Sample],
    estimator_for: Callable[[Samples], Weighting],
    clusters: int,
) -> dict[int, Sampled]:
    """`samples` are by interval."""
    lengths = np.array([run.choice.intervals.activity[each].user_instructions for each in samples])
    results = {}
    for mode in modes:
        if refusals := [each.refused[mode] for each in samples.values() if mode in each.refused]:
            outcome = replace(run.outcome, status=Status.UNSUPPORTED, message=refusals[0])
            results[mode] = Sampled(outcome)
            continue
        timed = [each.by_mode[mode] for each in samples.values()]
        regions = [each.region for each in timed]
        # The region may end at another point of its last interval than in the first pass.
        scales = lengths / [region.total("numUserInsts") for region in regions]
        entries = scales * [region.total("kernelEntries") for region in regions]
        indirect = scales * [sum(map(region.total, INDIRECT_BRANCHES)) for region in regions]
        estimator = estimator_for(Samples(list(samples), entries, indirect))
        names = dict.fromkeys(name for region in regions for name in region.counters)
        counts = {name: scales * [each.counters.get(name, 0) for each in regions] for name in names}
        counters = {name: max(0, round(estimator.total(each))) for name, each in counts.items()}
        cycles = scales * [region.cycles for region in regions]
        total = Reading(max(1, round(estimator.total(cycles))), 0.0, counters)
        results[mode] = Sampled(
            replace(run.outcome, region=total),
            len(samples),
            clusters,
            sum(each.detailed_instructions for each in timed),
            cycle_rates=cycles / lengths,
            estimator=estimator,
            errors=estimator.errors(cycles),
        )
    return results
