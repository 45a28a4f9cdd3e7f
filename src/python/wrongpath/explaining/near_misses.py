"""Why a program that is meant to leak does not.

Runs are deterministic, so each diagnosis runs the program again with one thing changed.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from wrongpath.experiments.doubts import WINDOW, least, longer_window
from wrongpath.explaining import thresholds
from wrongpath.explaining.narration import STRUCTURES, Narrator
from wrongpath.explaining.story import Miss, Step
from wrongpath.machine.events import BATCH, Event, Flag, Kind, batches, has
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation
from wrongpath.recording.episodes import Episode
from wrongpath.recording.search import BATCHES_AFTER, BATCHES_BEFORE, Search

MOST_INSTRUCTIONS = 50_000_000  # of each further run
MOST_LEAKS = 16  # among which the nearest is chosen
MORE_CYCLES = 100  # beyond that a miss is not near, and wrong paths make a run many times slower
NOISE = {"noise.predictor_cycles": 2000, "noise.predictor_percent": 100}
GUESSES = 4
FEWEST_ROUNDS, MOST_ROUNDS = 8, 64


@dataclass(frozen=True)
class NearMiss:
    kind: Miss
    summary: str  # a clause
    step: Step
    lead_up: list[Step] = field(default_factory=list)
    squash: int | None = None


@dataclass(frozen=True)
class Reruns:
    setup: Setup
    boot: Callable[[Setup], Simulation]
    secret_symbol: str | None
    # The instructions between which leaks are looked for.
    first: int = 0
    last: float = math.inf

    def within(self, search: Search) -> "Reruns":
        """Leaves out what a search of the whole program has shown to be no part of the attack."""
        first = max(0, (search.first_flush or 0) - BATCH)
        # Other timing brings other interrupts, and so the counts drift.
        return replace(self, first=first, last=1.1 * (search.last_timing or 0) + 2 * BATCH)

    def changed(self, changes: Mapping[str, object]) -> "Reruns":
        return replace(self, setup=replace(self.setup, profile=self.setup.profile.changed(changes)))

    def start(self) -> Simulation:
        return self.boot(self.setup)

    def leaks(self, batches_before: int = BATCHES_BEFORE) -> Iterator[Episode]:
        simulation = self.start()
        simulation.run_to(self.first)
        last = min(self.last, self.first + MOST_INSTRUCTIONS)
        search = Search(simulation, self.secret_symbol, last, batches_before)
        return itertools.islice(search.leaks(), MOST_LEAKS)


def before_the_cache(reruns: Reruns) -> list[NearMiss]:
    """For a program in which no wrong path fills a line that is then timed."""
    if found := short_window(reruns) or _learnt_before_leaking(reruns, reruns):
        return [found]
    longer = reruns.changed({WINDOW: longer_window(reruns.setup.profile, MORE_CYCLES)})
    if learnt := _learnt_before_leaking(reruns, longer):
        return [learnt, *filter(None, [short_window(reruns.changed(NOISE))])]
    return []


def short_window(reruns: Reruns) -> NearMiss | None:
    """The access that would have carried the secret, had the squash come later."""
    profile = reruns.setup.profile
    own, longest = profile.number(WINDOW), longer_window(profile, MORE_CYCLES)

    def lateness(leak: Episode) -> int:
        assert leak.fill is not None
        more = leak.simulation.setup.profile.number(WINDOW) - own
        squash = leak.squash_of(leak.fill).fetch
        return min(leak[leak.fill].issue, squash) - (squash - more)

    leaks = reruns.changed({WINDOW: longest}).leaks(batches_before=1)
    if not (nearest := min(leaks, key=lateness, default=None)):
        return None
    last = nearest.executed_before(nearest.start) + (BATCHES_AFTER + 2) * BATCH
    reruns = replace(reruns, last=last)
    found = {longest: nearest}

    def leaks_with(cycles: int) -> bool:
        if leak := next(reruns.changed({WINDOW: cycles}).leaks(), None):
            found.clear()  # each holds many megabytes
            found[cycles] = leak
        return leak is not None

    # Its issue is nearly always what decides, which saves most of the bisection.
    too_few, enough = own, longest
    for _ in range(GUESSES):
        if too_few < (cycles := min(own + lateness(found[enough]) + 1, enough - 1)):
            too_few, enough = (too_few, cycles) if leaks_with(cycles) else (cycles, enough)
    enough = least(too_few, enough, leaks_with)

    leak = found[enough]
    assert leak.fill is not None
    narrator, access, late = Narrator(leak), leak[leak.fill], lateness(leak)
    what = f"the {'load' if access.has(Flag.LOADS) else 'store'} at "
    what += narrator.place(access.pc, access)
    if late >= 0:
        summary = f"{what} would have issued {_cycles(late)} after the squash"
    else:
        summary = f"{what} issues {_cycles(-late)} before the squash, too late to reach the cache"
    after_issue = enough - own - late - 1
    waits = (
        f" Once issued, its translation or a fill buffer takes {_cycles(after_issue)} more."
    ) * (after_issue > 0)
    squash = leak.squash_of(leak.fill).fetch - (enough - own) - narrator.origin
    step = Step(
        title="Cache fill",
        cycle=squash,
        failed=True,
        text=f"`{access.assembly}` is to ask for the line of {access.accessed:#x}, but {summary}."
        f"{waits} It leaks with `--set {WINDOW}={enough}`, where the profile has {own}, and the "
        "steps above are from that run.",
    )
    steps = (narrator.training(), narrator.delay(), narrator.opening(), narrator.wrong_path())
    return NearMiss("window", summary, step, [each for each in steps if each], squash)


def _cycles(count: int) -> str:
    return f"{count} cycle{'s' * (count != 1)}"


def _learnt_before_leaking(reruns: Reruns, disturbed: Reruns) -> NearMiss | None:
    """With predictors that keep forgetting, the program shows which branch it means to mislead."""
    tried = set()
    for leak in disturbed.changed(NOISE).leaks(batches_before=1):
        if (branch := leak[leak.start].pc) not in tried:
            tried.add(branch)
            if found := learnt_round(leak, reruns, ever_leaks=False):
                return found
    return None


def learnt_round(leak: Episode, reruns: Reruns, ever_leaks: bool) -> NearMiss | None:
    """Whether the branch that starts `leak` comes to be predicted right in `reruns`."""
    start = leak[leak.start]
    if start.kind != Kind.PREDICTION:
        return None
    simulation = reruns.start()
    simulation.run_to(leak.executed_before(leak.start) if ever_leaks else reruns.first)
    rounds = list(itertools.islice(_rounds(leak, simulation, ever_leaks), MOST_ROUNDS))
    later = rounds[len(rounds) // 2 :]
    # An interrupt may still upset one now and then.
    if len(rounds) < FEWEST_ROUNDS or sum(not right for right, _ in later) > len(later) // 10:
        return None
    narrator, wrong = Narrator(leak), sum(not right for right, _ in rounds)
    predictor = STRUCTURES[later[-1][1]]
    summary = f"{predictor} has learnt the round at {narrator.branch()}"
    noise = " ".join(f"--set {key}={value}" for key, value in NOISE.items())
    remedy = f" The branch is misled again with `{noise}`." * (not ever_leaks)
    step = Step(
        title="Later rounds" if ever_leaks else "Misprediction",
        failed=True,
        text=f"The program trains the branch at {narrator.branch()} to go to "
        f"{narrator.place(start.address)}, and then sends it to {narrator.place(start.physical)}. "
        f"Of {len(rounds)} such rounds, {predictor} gets {len(rounds) - wrong} right. It can tell "
        "the odd call out by the branches that come before it, so vary the number of training "
        f"calls, or run the same long series of branches before every call.{remedy}",
    )
    return NearMiss("predictor", summary, step)


def _rounds(leak: Episode, simulation: Simulation, trained: bool) -> Iterator[tuple[bool, str]]:
    """Each time that the branch defies its training: whether that was foreseen, and by what."""
    start = leak[leak.start]
    most = simulation.state.executed + MOST_INSTRUCTIONS
    for events in batches(simulation):
        own = (events["kind"] == Kind.PREDICTION) & (events["pc"] == start.pc)
        own &= events["depth"] == 0
        trains = own & (events["physical"] == start.address)
        trains |= (events["kind"] == Kind.TRAINING) & (events["address"] == start.address)
        defies = own & (events["physical"] == start.physical)
        right = has(events, Flag.MADE) & (events["address"] == events["physical"])
        for at in np.flatnonzero(trains | defies).tolist():
            if trained and defies[at]:
                yield bool(right[at]), Event(events[at]).structure
            trained = bool(trains[at])
        if simulation.state.executed >= most:
            return


def misread_hit(hit: Episode, reruns: Reruns, quickest: bool = True) -> NearMiss | None:
    """The program's own threshold, if that does not tell the episode's timed hit from a miss."""
    if not (found := thresholds.rejection(hit, reruns.start())):
        return None
    assert hit.timed is not None
    narrator, load = Narrator(hit), hit[hit.timed]
    which = "the hit" if quickest else "one of the slower hits"
    summary = f"{which} reads {found.read} against a threshold of {found.threshold}"
    too_lax = found.is_quick(found.read)
    summary += ", which a miss passes too" * too_lax
    lead = "At its quickest" if quickest else "Other hits pass, but"
    miss = thresholds.typical_miss(hit)
    advice = ""
    if miss and miss > found.read + 1:
        advice = f" A miss reads about {miss}, so {(found.read + miss) // 2} would tell them apart."
    step = Step(
        title="Threshold",
        failed=True,
        text=f"The line of {load.address:#x} is in the cache when the program times it at "
        f"{narrator.place(load.pc, load)}. {lead} {summary}, in `{found.event.assembly}` "
        f"at {narrator.place(found.event.pc, found.event)}"
        f"{'' if too_lax else ', and so counts as a miss'}.{advice}",
    )
    return NearMiss("threshold", summary, step)


def channel(quickest: Episode, slowest: Episode) -> Step:
    """What the program's timer makes of the cache, where no threshold is at fault."""
    miss = thresholds.typical_miss(slowest)
    ticks = sorted({thresholds.in_ticks(hit, hit.timed_cycles()) for hit in (quickest, slowest)})
    return Step(
        title="Timing",
        text=f"In the lines that the program flushes, a hit reads {' to '.join(map(str, ticks))}."
        + f" A miss reads about {miss}." * (miss is not None),
    )
