"""The choice of samples and the estimator, on made-up runs whose totals are known."""

import numpy as np
import pytest
from wrongpath.sampling.choice import Choice
from wrongpath.sampling.estimate import ENTRIES, INDIRECT, Samples, calibrated
from wrongpath.sampling.profile import Activity, Intervals

LENGTH = 2_000_000


def made_up_run(rng, count):
    """Its phases drift, its kernel entries come in bursts, and its noise is skewed."""
    labels = np.clip(np.linspace(0, 6, count) + rng.normal(0, 1, count), 0, 6).astype(np.intp)
    entries = rng.lognormal(3, 1.3, count).astype(int)
    activity = [Activity(LENGTH, 2000 * each, each, 0, 0) for each in entries.tolist()]
    rates = rng.uniform(0.5, 1.5, 7)[labels] * rng.lognormal(0, 0.15, count)
    return activity, labels, LENGTH * rates + 9000 * entries


def after_first_pass(activity, seed):
    choice = Choice(intervals := Intervals(0, length=LENGTH), seed)
    for each in activity:
        intervals.activity.append(each)
        intervals.user_instructions += each.user_instructions
        intervals.instructions += each.user_instructions + each.kernel_instructions
        for interval in choice.due():
            assert interval >= len(intervals) + 1  # there is room to warm
    choice.close()
    return choice


def estimate(choice, labels, cycles):
    chosen = sorted(choice.chosen)
    activity = np.array(choice.intervals.activity, dtype=float)[chosen]
    samples = Samples(chosen, activity[:, ENTRIES], activity[:, INDIRECT])
    estimator = calibrated(choice.intervals, labels, choice.chances, samples)
    return estimator.total(cycles[chosen]), estimator.margin(estimator.errors(cycles[chosen]))


@pytest.mark.parametrize(("count", "samples"), [(200, 15), (1500, 60)])
def test_the_error_covers_the_truth_about_95_times_in_100(count, samples):
    activity, labels, cycles = made_up_run(np.random.default_rng(3), count)
    misses, errors = [], []
    for seed in range(200):
        choice = after_first_pass(activity, seed)
        choice.grow_to(samples, labels)
        total, error = estimate(choice, labels, cycles)
        misses.append(total - cycles.sum())
        errors.append(error)
    assert np.mean(np.abs(misses) <= errors) >= 0.92
    assert abs(np.mean(misses)) < 0.25 * np.std(misses)
    assert np.median(errors) < 3.5 * np.std(misses)


def test_each_interval_is_chosen_as_often_as_its_chance_says():
    activity, labels, _ = made_up_run(np.random.default_rng(4), 400)
    times = np.zeros(400)
    for seed in range(500):
        choice = after_first_pass(activity, seed)
        choice.grow_to(100, labels)
        times[list(choice.chosen)] += 1
    assert times / 500 == pytest.approx(choice.chances, abs=0.1)
    assert times.sum() / 500 == pytest.approx(choice.chances.sum(), rel=0.01)


def test_one_long_sleep_is_always_timed_and_stands_for_itself_alone():
    activity = [Activity(LENGTH, 0, 0, 0, 0)] * 3000
    activity[1234] = Activity(LENGTH, 0, 0, 10**10, 0)
    labels, cycles = np.zeros(3000, dtype=np.intp), np.array([sum(each) for each in activity])
    choice = after_first_pass(activity, 1)
    assert 1234 not in choice.chosen
    choice.fill_gaps(labels)
    assert estimate(choice, labels, cycles) == pytest.approx((cycles.sum(), 0), abs=1000)


def test_a_sample_that_missed_its_burst_of_kernel_entries_does_not_bias_the_total():
    activity, labels, _ = made_up_run(np.random.default_rng(5), 500)
    choice = after_first_pass(activity, 1)
    choice.grow_to(60, labels)
    chosen, entries = sorted(choice.chosen), np.array(activity, dtype=float)[:, ENTRIES]
    seen = entries[chosen] * (np.arange(len(chosen)) % 3 > 0)
    samples = Samples(chosen, seen, np.zeros(len(chosen)))
    estimator = calibrated(choice.intervals, labels, choice.chances, samples)
    assert estimator.total(seen) == pytest.approx(entries.sum(), rel=0.02)


def test_samples_grow_with_the_square_root_of_the_run():
    short, long = (after_first_pass([Activity(LENGTH, 0, 0, 0, 0)] * n, 1) for n in (10**4, 10**5))
    assert 2.5 < len(long.chosen) / len(short.chosen) < 4
