"""Takes a machine through the program, and forks it ahead of each interval that is to be timed."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wrongpath.errors import WrongpathError
from wrongpath.machine.power_on import Guest, booted
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Outcome, Simulation
from wrongpath.machine.streams import RecordedInput, Streams
from wrongpath.sampling.choice import Choice
from wrongpath.sampling.journal import Sample, kept_or_measured
from wrongpath.sampling.profile import Intervals, profiling
from wrongpath.sampling.timing import Place, time_interval, warm_up
from wrongpath.workers import Failure, run_all

# Each is named by the position of its interval.
Forks = Iterator[tuple[int, Callable[[], Sample]]]


@dataclass(frozen=True)
class Profiled:
    outcome: Outcome
    choice: Choice
    descriptions: dict[str, str]  # of the counters


@dataclass
class Passes:
    """The program's streams see only the first."""

    setup: Setup
    guest: Guest
    streams: Streams
    modes: Sequence[int]
    jobs: int
    scratch: Path
    journal: Path | None
    _timed: dict[int, Sample] = field(default_factory=dict)
    _input: RecordedInput = field(init=False)  # of the first pass

    def first(self, folder: Path, length: int, samples: bool) -> Profiled:
        """Profiles the program. Meanwhile its forks take `samples`."""
        simulation = booted(self.setup, folder, self.streams, self.guest)
        self._input = RecordedInput(simulation.streams.stdin)
        simulation.streams = replace(simulation.streams, stdin=self._input)
        choice = Choice(Intervals(0, length=length))

        def forks() -> Forks:
            nonlocal choice
            for intervals in profiling(simulation, length):
                if intervals is not choice.intervals:
                    choice = Choice(intervals)
                for interval in choice.due() if samples else ():
                    yield self._fork(self._run_ahead, simulation, Place.of(intervals, interval))

        # One that fails, as it does if it needs input that has yet to come, is left for later.
        for position, sample in run_all(forks(), self.jobs):
            if not isinstance(sample, Failure):
                self._timed[position] = sample
        choice.close()
        return Profiled(simulation.conclude(), choice, simulation.machine.descriptions())

    def samples(self, intervals: Intervals, chosen: Iterable[int]) -> dict[int, Sample]:
        """Makes another pass, if some of these intervals have not been timed."""
        places = {interval: Place.of(intervals, interval) for interval in sorted(chosen)}
        if missing := [place for place in places.values() if place.start not in self._timed]:
            for position, sample in run_all(self._repeat(missing), self.jobs):
                if isinstance(sample, Failure):
                    raise WrongpathError(sample.message)
                self._timed[position] = sample
        return {interval: self._timed[place.start] for interval, place in places.items()}

    def _repeat(self, places: list[Place]) -> Forks:
        streams = self.streams.muted(self._input.replay())
        simulation = booted(self.setup, self.scratch, streams, self.guest)
        simulation.on_checkpoint = lambda simulation: None
        simulation.run_to(0)
        for place in places:
            warm_up(simulation, place, is_warm=True)
            yield self._fork(self._time, simulation, place)

    def _fork(
        self, body: Callable[[Simulation, Place], Sample], simulation: Simulation, place: Place
    ) -> tuple[int, Callable[[], Sample]]:
        """It is forked before the pass goes on, and so gets the machine as it is now."""
        task = functools.partial(body, simulation, place)
        if self.journal:
            task = functools.partial(kept_or_measured, self.journal / f"{place.start}.json", task)
        return place.start, task

    def _run_ahead(self, simulation: Simulation, place: Place) -> Sample:
        simulation.streams = self.streams.muted(self._input.unchanged)
        simulation.folder = self.scratch
        simulation.on_checkpoint = lambda simulation: None
        simulation.machine.listen(None)
        warm_up(simulation, place)
        return self._time(simulation, place)

    def _time(self, simulation: Simulation, place: Place) -> Sample:
        return time_interval(simulation, place, self.modes)
