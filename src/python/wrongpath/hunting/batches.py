"""One round of the search for one pair: what works without protection, and variations on that."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wrongpath.experiments.trials import control_for
from wrongpath.hunting.cases import EVERY_PAIR, Case
from wrongpath.hunting.generation import draw_cases
from wrongpath.hunting.stage import Stage, Verdict
from wrongpath.machine.setup import Setup

DRAWN = 150
# Counters and tags tend to wrap after a power of two, and a hand-over has a few events of its own.
WAITS = sorted({2**power - less for power in range(9) for less in range(4)} - {0, -1, -2})
# Processes in a simulation, by round. Each takes time to start.
CROWDS = (72, 20, 300, 20)
MOST_SWITCHES = 1500  # to other processes, in one trial of every case of a batch


@dataclass(frozen=True)
class Tried:
    case: Case
    verdict: Verdict
    armed: bool  # it leaks with all protection off, or is a variation of one that does


@dataclass(frozen=True)
class Stages:
    protected: Stage
    control: Stage

    @classmethod
    def of(cls, setup: Setup, kvm: bool = False) -> "Stages":
        return cls(Stage.of(setup, kvm), Stage.of(control_for(setup), kvm))

    def try_batch(self, number: int, pair: str, ways: Sequence[str], size: int) -> list[Tried]:
        """It follows from the seed, the pair and its number among that pair's batches."""
        setup = self.protected.setup
        rng = random.Random(f"hunt {setup.seed} {pair} {number}")
        drawn = draw_cases(setup.profile, rng, pair, ways, max(size, DRAWN))
        verdicts = dict(zip(drawn, self.control.try_cases(drawn), strict=True))
        working = [case for case in drawn if verdicts[case] == Verdict.CHOSEN]
        crowd = CROWDS[number % len(CROWDS)] if EVERY_PAIR[pair].takes_turns else 1

        armed = working[: size // 4]
        armed += itertools.islice(_variations(rng, working, crowd), size // 2)
        # A design that moves entries can be steered by what misses them on the plain machine.
        others = [case for case in drawn if case not in armed][: size - len(armed)]
        cases = [*others, *armed]
        found = self.protected.try_cases(cases)
        return [
            Tried(case, verdict, at >= len(others) or case in working)
            for at, (case, verdict) in enumerate(zip(cases, found, strict=True))
        ]


def _variations(rng: random.Random, working: Sequence[Case], crowd: int) -> Iterator[Case]:
    """Each way in turn, with each thing that can come between trainer and victim."""
    if not working:
        return
    pair, switches = EVERY_PAIR[working[0].pair], 0
    prompt: list[dict[str, int]] = [{"meanwhile": True}] * pair.on_sibling
    prompt += [{"hands_over": True}] * pair.can_hand_over
    first = [*prompt * 3, *[{"more_victims": crowd - 1}] * (crowd > 1)]
    waits = [{"kernel_entries": wait} for wait in WAITS]
    waits += [{"bystanders": wait} for wait in WAITS if wait < crowd]
    ways = {case.way: [*first, *rng.sample(waits, len(waits))] for case in working}
    for turn in range(len(first) + len(waits)):
        for way, changes in ways.items():
            case = rng.choice([case for case in working if case.way == way])
            nothing = {"hands_over": False, "meanwhile": False}
            varied = case.model_copy(update=nothing | changes[turn])
            more = (varied.processes - case.processes) * (1 + 2 * bool(case.paths))
            if not more or (switches := switches + more) <= MOST_SWITCHES:
                yield varied
