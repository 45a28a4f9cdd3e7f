"""Samples a run until its error is small enough, and puts the estimates together."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wrongpath import forward_moved_names
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import write_atomically
from wrongpath.machine import gem5_files
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.machine.streams import Streams
from wrongpath.sampling.choice import FEWEST_SAMPLES
from wrongpath.sampling.clustering import cluster
from wrongpath.sampling.estimate import Weighting, calibrated
from wrongpath.sampling.journal import Sample
from wrongpath.sampling.options import Sampling
from wrongpath.sampling.passes import Passes, Profiled
from wrongpath.sampling.results import Sampled as Sampled
from wrongpath.sampling.results import by_mode
from wrongpath.sampling.simpoint_files import Point, read_points, write_points

# Samples are added until the errors that their choice causes are below these shares of the cycles.
CYCLES_GOAL, LOSS_GOAL = 0.05, 0.01
# Fewer than CONVINCING_SAMPLES may hide a large error, so such a run starts with TRIAL_SAMPLES.
CONVINCING_SAMPLES, TRIAL_SAMPLES = 30, 60
MOST_FURTHER_PASSES = 2
# Another pass over a long run costs as much as the first, so it is not made for a near miss.
LONG_RUN_SAMPLES, NEAR_MISS = 100, 1.5


def sample(
    setup: Setup,
    modes: Sequence[int],
    sampling: Sampling,
    folder: Path,
    jobs: int,
    streams: Streams | None = None,
    guest: Guest | None = None,
    journal: Path | None = None,
    cycles_goal: float = CYCLES_GOAL,
) -> dict[int, Sampled]:
    """Estimates for `modes`. The program runs in `setup.mode`, and only once with `streams`.

    A `guest` must be switchable. The `journal` is a folder that belongs to these inputs alone.
    """
    sampling.check(setup.cpus)
    points = read_points(sampling.points) if sampling.points else None
    began = time.perf_counter()
    setup = replace(setup, job=replace(setup.job, switchable=True), detailed=False)
    guest, streams = guest or Guest.of(setup), streams or Streams()
    with TemporaryDirectory() as scratch:
        passes = Passes(setup, guest, streams, modes, jobs, Path(scratch), journal)
        run = passes.first(folder, sampling.interval, samples=points is None)
        intervals = run.choice.intervals
        if run.outcome.status != Status.OK or not intervals:
            return dict.fromkeys(modes, Sampled(run.outcome))
        if points is None:
            results = _from_own_choice(passes, run, sampling.max_k, folder, cycles_goal)
        elif (last := max(point.interval for point in points)) >= len(intervals):
            raise RequestError(f"{sampling.points} names interval {last} of {len(intervals)}")
        else:
            results = _from_points(passes, run, points)

    core_hz = setup.profile.number("clock.core_hz")
    for result in results.values():
        result.outcome.region.host_seconds = (time.perf_counter() - began) / len(modes)
    dumps = (
        gem5_files.format_stats(
            region, run.descriptions, core_hz, region.cycles, f"sampled, mode {mode}"
        )
        for mode, region in ((mode, result.outcome.region) for mode, result in results.items())
    )
    write_atomically(folder / "stats.txt", "".join(dumps).encode())
    return results


def _from_points(passes: Passes, run: Profiled, points: list[Point]) -> dict[int, Sampled]:
    intervals = run.choice.intervals
    samples = _usable(passes.samples(intervals, (point.interval for point in points)))
    shares = np.array([sum(p.weight for p in points if p.interval == each) for each in samples])
    lengths = [intervals.lengths[each] for each in samples]
    estimator = Weighting(intervals.user_instructions * shares / shares.sum() / lengths)
    return by_mode(run, passes.modes, samples, lambda timed: estimator, len(points))


def _from_own_choice(
    passes: Passes, run: Profiled, max_k: int, folder: Path, cycles_goal: float
) -> dict[int, Sampled]:
    choice, intervals = run.choice, run.choice.intervals
    clustering = cluster(np.array(intervals.projected), max_k)
    write_points(clustering.points, folder / "simpoint")

    def estimates() -> dict[int, Sampled]:
        samples = _usable(passes.samples(intervals, choice.chosen))
        calibrate = functools.partial(calibrated, intervals, clustering.labels, choice.chances)
        return by_mode(run, passes.modes, samples, calibrate, len(clustering.points))

    further_passes = MOST_FURTHER_PASSES
    if len(choice.chosen) >= CONVINCING_SAMPLES:
        choice.fill_gaps(clustering.labels)
    else:
        choice.grow_to(
            max(min(TRIAL_SAMPLES, choice.budget), len(choice.chosen) + 1), clustering.labels
        )
        further_passes -= 1
    results = estimates()
    for _ in range(further_passes):
        # Twice the samples give 0.7 times the error. A few to spare may save another pass.
        excess, count = _excess(results, passes.setup.mode, cycles_goal), len(choice.chosen)
        wanted = min(choice.budget, 1.25 * count * excess**2)
        tolerated = NEAR_MISS if count >= LONG_RUN_SAMPLES else 1
        if excess <= tolerated or wanted < count + FEWEST_SAMPLES:
            break
        choice.grow_to(math.ceil(wanted), clustering.labels)
        results = estimates()
    return results


def _excess(results: dict[int, Sampled], base_mode: int, cycles_goal: float) -> float:
    """The largest of the errors, each over its goal."""
    timed = {mode: result for mode, result in results.items() if result.samples}
    errors = [(result.chance_error(), cycles_goal) for result in timed.values()]
    if base_mode in timed:
        errors += [(each.chance_error(timed[base_mode]), LOSS_GOAL) for each in timed.values()]
    return max((math.inf if error is None else error / goal for error, goal in errors), default=0)


def _usable(samples: dict[int, Sample]) -> dict[int, Sample]:
    """Under detailed timing, a program that watches the clock can end before its last interval."""
    usable = {
        interval: sample
        for interval, sample in samples.items()
        if all(each.region.total("numUserInsts") for each in sample.by_mode.values())
    }
    if not usable:
        raise WrongpathError("under detailed timing, the program ended before every sample")
    return usable


forward_moved_names(__name__)
