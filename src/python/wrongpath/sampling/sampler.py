"""The second pass: times chosen intervals in each mode, and puts the estimates together.

One machine runs through the program, fast between the intervals and warming its caches and
predictors ahead of each. There it is checkpointed by a fork, once for each mode. The copy has its
guest switch to that mode, settles under detailed timing, and times the interval.
"""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import write_atomically
from wrongpath.machine import gem5_files
from wrongpath.machine.m5ops import RAX
from wrongpath.machine.meter import Reading
from wrongpath.machine.power_on import Guest, booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome, Simulation, Status
from wrongpath.machine.streams import RecordedInput, Streams
from wrongpath.sampling import estimate
from wrongpath.sampling.clustering import Floats, cluster
from wrongpath.sampling.journal import Measurement, kept_or_measured
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.profile import Intervals, covariates, profile
from wrongpath.sampling.simpoint_files import read_points, write_points
from wrongpath.workers import Failure, run_all

# In user instructions before an interval.
WARMING, SETTLING = 12_000_000, 250_000
DETAILED_SHARE = 0.095
MOST_SAMPLES = 400


@dataclass(frozen=True)
class Sampled:
    """The estimate for one mode."""

    outcome: Outcome
    samples: int = 0
    clusters: int = 0
    detailed_instructions: int = 0
    error: float | None = None  # of the cycles, as a fraction
    cycle_rates: Floats | None = None
    estimator: estimate.Estimator | None = None

    def ratio_error(self, baseline: "Sampled") -> float | None:
        """Of this one's cycles over the baseline's. Shared samples cancel much of it."""
        ratio = self.outcome.region.cycles / baseline.outcome.region.cycles
        if self.error is None or baseline.error is None:
            return None
        if self.estimator is None or self.estimator is not baseline.estimator:
            return ratio * float(np.hypot(self.error, baseline.error))
        assert self.cycle_rates is not None and baseline.cycle_rates is not None
        spread = self.estimator.error(self.cycle_rates - ratio * baseline.cycle_rates) or 0
        return spread / self.estimator.mean(baseline.cycle_rates)


def sample(
    setup: Setup,
    modes: Sequence[int],
    sampling: Sampling,
    folder: Path,
    jobs: int,
    streams: Streams | None = None,
    guest: Guest | None = None,
    journal: Path | None = None,
) -> dict[int, Sampled]:
    """Estimates for `modes`. The program runs in `setup.mode`, and only once with `streams`.

    A `guest` must be switchable. The `journal` is a folder that belongs to these inputs alone.
    """
    sampling.check(setup.cpus)
    points = read_points(sampling.points) if sampling.points else None
    began = time.perf_counter()
    setup = replace(setup, job=replace(setup.job, switchable=True), detailed=False)
    guest, streams = guest or Guest.of(setup), streams or Streams()
    recorded = RecordedInput(streams.stdin)
    first = booted(setup, folder, replace(streams, stdin=recorded), guest)
    intervals, outcome = profile(first, sampling.interval)
    if outcome.status != Status.OK or not intervals.lengths:
        return dict.fromkeys(modes, Sampled(outcome))

    if points is None:
        clustering = cluster(np.array(intervals.projected), sampling.max_k)
        write_points(clustering.points, folder / "simpoint")
        budget = DETAILED_SHARE * sum(intervals.lengths) / (sampling.interval + SETTLING)
        strata = estimate.strata_of(intervals, clustering, min(int(budget), MOST_SAMPLES))
    elif (last := max(point.interval for point in points)) >= len(intervals.lengths):
        raise RequestError(f"{sampling.points} names interval {last} of {len(intervals.lengths)}")
    else:
        strata = estimate.strata_from_points(points)
    chosen = [interval for stratum in strata for interval in stratum.chosen]
    descriptions = first.machine.descriptions()
    del first

    with TemporaryDirectory() as scratch:
        replay = Streams(stdin=recorded.replay(), readfile=streams.readfile)
        second = booted(setup, Path(scratch), replay, guest)
        forks = _forks(second, intervals, sorted(set(chosen)), modes, journal)
        measured = dict(run_all(forks, jobs))

    results = _estimates(
        outcome, intervals, strata, {m: [measured[i, m] for i in chosen] for m in modes}
    )
    core_hz = setup.profile.number("clock.core_hz")
    for result in results.values():
        result.outcome.region.host_seconds = (time.perf_counter() - began) / len(modes)
    dumps = (
        gem5_files.format_stats(
            region, descriptions, core_hz, region.cycles, f"sampled, mode {mode}"
        )
        for mode, region in ((mode, result.outcome.region) for mode, result in results.items())
    )
    write_atomically(folder / "stats.txt", "".join(dumps).encode())
    return results


def _run_to(simulation: Simulation, position: int) -> None:
    machine = simulation.machine
    while machine.user_instructions < position and not simulation.finished:
        simulation.advance(most_user=position - machine.user_instructions)


def _forks(
    simulation: Simulation,
    intervals: Intervals,
    chosen: list[int],
    modes: Sequence[int],
    journal: Path | None,
) -> Iterator[tuple[tuple[int, int], Callable[[], Measurement]]]:
    """Each task is forked before this goes on, and so gets the machine as it is then."""
    machine, state = simulation.machine, simulation.state
    simulation.on_checkpoint = lambda simulation: None
    simulation.run_to(0)
    starts = np.cumsum([intervals.start, *intervals.lengths]).tolist()
    for interval in chosen:
        start = starts[interval]
        if machine.user_instructions < start - WARMING:
            machine.detailed = False
            _run_to(simulation, start - WARMING)
        machine.start_warming()
        _run_to(simulation, start - SETTLING)
        state.mode_wanted = False
        machine.type(b".")
        while not (state.mode_wanted or simulation.finished):
            simulation.advance()
        for mode in modes:
            task = functools.partial(_measure, simulation, mode, start, intervals.lengths[interval])
            if journal:
                path = journal / f"{interval}-mode{mode}.json"
                task = functools.partial(kept_or_measured, path, task)
            yield (interval, mode), task


def _measure(simulation: Simulation, mode: int, start: int, length: int) -> Measurement:
    machine, meter = simulation.machine, simulation.meter
    machine.set_register(RAX, mode if "mode" in simulation.facts else 2**64 - 1)
    machine.detailed = True
    forked = machine.instructions
    # Far enough for the guest to have switched, even if the interval has already begun.
    _run_to(simulation, max(start, machine.user_instructions + 1000))
    before = meter.read()
    _run_to(simulation, machine.user_instructions + length)
    if simulation.state.mode_refused:
        raise RequestError(f"this CPU lacks the MSRs that mode {mode} writes")
    return Measurement(
        region=meter.read().plus(before, -1), detailed_instructions=machine.instructions - forked
    )


def _estimates(
    outcome: Outcome,
    intervals: Intervals,
    strata: list[estimate.Stratum],
    by_mode: dict[int, list[Measurement | Failure]],
) -> dict[int, Sampled]:
    user = sum(intervals.lengths)
    estimator = None
    results = {}
    for mode, samples in by_mode.items():
        if failure := next((each for each in samples if isinstance(each, Failure)), None):
            status = Status.UNSUPPORTED if failure.bad_request else Status.FAILED
            results[mode] = Sampled(replace(outcome, status=status, message=failure.message))
            continue
        measurements = [each for each in samples if isinstance(each, Measurement)]
        regions = [measurement.region for measurement in measurements]
        lengths = np.array([region.total("numUserInsts") for region in regions], dtype=np.float64)
        if not lengths.all():
            raise WrongpathError("the program ended sooner in the second pass than in the first")
        # The first mode is the one that the program ran in, so its covariates are comparable.
        estimator = estimator or estimate.Estimator(
            strata,
            np.array([covariates(region) for region in regions]) / lengths[:, None],
            np.sum(intervals.covariates, axis=0) / user,
        )
        rates = np.array([region.cycles for region in regions]) / lengths
        counters = {
            name: max(
                0,
                round(user * estimator.mean([r.counters.get(name, 0) for r in regions] / lengths)),
            )
            for name in regions[-1].counters
        }
        total = Reading(round(user * estimator.mean(rates)), 0.0, counters)
        error = estimator.error(rates)
        results[mode] = Sampled(
            replace(outcome, region=total),
            len(regions),
            len(strata),
            sum(measurement.detailed_instructions for measurement in measurements),
            None if error is None else error / estimator.mean(rates),
            rates,
            estimator,
        )
    return results
