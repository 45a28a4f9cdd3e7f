"""Times one interval in each mode.

The modes share all that they can: the warming of caches and predictors, and a stretch of detailed
timing in which the state settles that warming does not reach. Then the machine is forked, and each
copy has its guest switch to a mode, settles for a little longer, and times the interval.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.machine.simulation import Simulation
from wrongpath.sampling.journal import Measurement, Sample
from wrongpath.sampling.profile import Intervals, region_is_over
from wrongpath.sampling.switching import NotBorrowedError, switch_by_helper, switch_in_place
from wrongpath.workers import Failure, run_apart

# Each begins about this many instructions before the interval.
WARMING, SETTLING, SETTLING_IN_MODE = 4_000_000, 500_000, 100_000


@dataclass(frozen=True)
class Place:
    """Of an interval, in the machine's user instructions."""

    warm_from: int
    settle_from: int
    switch_at: int
    start: int
    end: int

    @classmethod
    def of(cls, intervals: Intervals, interval: int) -> "Place":
        start = intervals.position(interval)
        leads = (WARMING, SETTLING, SETTLING_IN_MODE)
        warm, settle, switch = (start - round(lead * intervals.user_share) for lead in leads)
        return cls(warm, settle, switch, start, intervals.position(interval + 1))


def warm_up(simulation: Simulation, place: Place, is_warm: bool = False) -> None:
    """The guest does exactly what it would under fast timing.

    To fill a last-level cache would take far longer than the rest of the warming. So after a
    stretch of fast timing, it starts out with the pages that the guest has used most recently.
    """
    machine = simulation.machine
    if not is_warm or place.warm_from - machine.user_instructions > place.start - place.warm_from:
        machine.detailed = False
        _run_to(simulation, place.warm_from)
        machine.assume_recent_pages()
    machine.start_warming()
    _run_to(simulation, place.settle_from)


def time_interval(simulation: Simulation, place: Place, modes: Sequence[int]) -> Sample:
    """Follows warm_up(), and uses the simulation up."""
    warmed = simulation.machine.instructions
    simulation.machine.detailed = True
    _run_to(simulation, place.switch_at)
    sample = Sample()
    for mode in modes:
        if mode != simulation.setup.mode:
            timed = _in_mode(simulation, mode, functools.partial(_time, simulation, place, warmed))
            if isinstance(timed, Measurement):
                sample.by_mode[mode] = timed
            else:
                sample.refused[mode] = timed
    if simulation.setup.mode in modes:
        sample.by_mode[simulation.setup.mode] = _time(simulation, place, warmed)
    return sample


def _in_mode(
    simulation: Simulation, mode: int, time: Callable[[], Measurement]
) -> Measurement | str:
    """In a fork. A string says why the guest does not have the mode."""

    def attempt(switch: Callable[[Simulation, int], None]) -> Measurement | str | None:
        simulation.machine.detailed = False  # so that the switch leaves no trace in the caches
        try:
            switch(simulation, mode)
        except NotBorrowedError:
            return None
        except RequestError as refusal:
            return str(refusal)
        simulation.machine.detailed = True
        return time()

    def forked(switch: Callable[[Simulation, int], None]) -> Measurement | str | None:
        result = run_apart(functools.partial(attempt, switch))
        if isinstance(result, Failure):
            raise WrongpathError(result.message)
        return result

    result = forked(switch_in_place) or forked(switch_by_helper)
    assert result
    return result


def _time(simulation: Simulation, place: Place, warmed: int) -> Measurement:
    machine, meter = simulation.machine, simulation.meter
    _run_to(simulation, place.start)
    before = meter.read()
    _run_to(simulation, machine.user_instructions + place.end - place.start)
    return Measurement(
        region=meter.read().plus(before, -1), detailed_instructions=machine.instructions - warmed
    )


def _run_to(simulation: Simulation, position: int) -> None:
    machine = simulation.machine
    while machine.user_instructions < position and not region_is_over(simulation):
        machine.begin_epoch()
        simulation.advance(most_user=position - machine.user_instructions)
