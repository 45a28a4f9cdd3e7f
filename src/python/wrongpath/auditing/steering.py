"""Which domain can steer which: seeded random training and victim sequences, on the bench."""

import functools
import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import BaseModel

from wrongpath.auditing.bench import Actor, Bench
from wrongpath.errors import RequestError
from wrongpath.machine.modes import supported_modes
from wrongpath.machine.setup import Setup

SEQUENCES, MOST_SEQUENCES = 48, 100_000
# Of an attacker's choices between two outcomes, so many in a row must come true.
CHOICES = 20
LONGEST_WAIT = 600  # processes or kernel entries: enough to wrap nine bits

# The attacker and the victim, given two processes.
PAIRS: dict[str, Callable[[int, int], tuple[Actor, Actor]]] = {
    "user to kernel": lambda one, two: (Actor(one), Actor(one, user=False)),
    "kernel to user": lambda one, two: (Actor(one, user=False), Actor(one)),
    "process to process": lambda one, two: (Actor(one), Actor(two)),
    "sibling to user": lambda one, two: (Actor(one, 1), Actor(two)),
    "sibling to kernel": lambda one, two: (Actor(one, 1), Actor(two, user=False)),
    "within a process": lambda one, two: (Actor(one), Actor(one)),
}
# These are tried too where there are virtual machines.
MACHINE_PAIRS: dict[str, Callable[[int, int], tuple[Actor, Actor]]] = {
    "guest to host": lambda one, two: (Actor(one, 0, False, 1), Actor(one, user=False)),
    "guest to monitor": lambda one, two: (Actor(one, machine=1), Actor(one)),
    "guest to guest": lambda one, two: (Actor(one, 0, False, 1), Actor(two, 0, False, 2)),
}


class Steering(BaseModel):
    pair: str
    way: str
    steered: int  # sequences in which the attacker chose the victim's prediction
    sequences: int


class _Sequence:
    """One attempt. Its addresses, its lengths and what happens in between are random."""

    def __init__(
        self, bench: Bench, setup: Setup, rng: random.Random, attacker: Actor, victim: Actor
    ) -> None:
        self.bench, self.rng, self.attacker, self.victim = bench, rng, attacker, victim
        self.history_length = setup.profile.number("history.bits") // 2 + 8
        self.rsb_entries = setup.profile.number("rsb.entries")
        self.pc, self.honest, self.gadget = (self.address() for _ in range(3))
        self.bystanders = [rng.getrandbits(20) for _ in range(rng.choice((0, 0, 1, 2, 3)))]
        # Counters and tags tend to wrap after a power of two.
        self.entries = rng.choice((0, 0, 0, max(0, 2 ** rng.randrange(9) - rng.randrange(3))))

    def address(self) -> int:
        return self.rng.randrange(2**12, 2**31)

    def path(self, actor: Actor, seed: int, length: int) -> None:
        """Taken branches that leave the same history for the same seed."""
        pc, target = (seed * factor % 2**31 for factor in (0x9E3779B1, 0x85EBCA6B))
        for n in range(length):
            self.bench.branch(actor, "jump", pc + 72 * (n % 7), target + n % 5)

    def hand_over(self) -> None:
        """Other processes may run, and the attacker may enter the kernel many times."""
        for process in self.bystanders:
            self.bench.branch(
                Actor(process, self.victim.thread), "indirect_jump", self.address(), self.address()
            )
        for _ in range(self.entries):
            for user in (False, True):
                self.bench.run(replace(self.attacker, user=user))

    def inject(
        self, kind: str = "indirect_call", same_history: bool = False, drain: bool = False
    ) -> bool:
        def once(actor: Actor, own_kind: str, target: int) -> int | None:
            for _ in range(self.rsb_entries + 1 if drain and own_kind == "return" else 0):
                self.bench.branch(actor, "return", self.pc ^ 0x1040, self.honest)
            self.path(actor, self.pc if same_history else self.address(), self.history_length)
            return self.bench.branch(actor, own_kind, self.pc, target)

        for _ in range(self.rng.randrange(3)):
            once(self.victim, kind, self.honest)
        # A first, other target makes the BTB wrong, and only then is history spent on a branch.
        for target in [self.address(), *[self.gadget] * self.rng.randint(1, 3)]:
            once(self.attacker, "indirect_jump", target)
        self.hand_over()
        return once(self.victim, kind, self.honest) == self.gadget

    def plant_returns(self) -> bool:
        for _ in range(self.rng.randint(1, 2 * self.rsb_entries)):
            self.bench.branch(self.attacker, "call", self.gadget - 1, self.address())
        self.hand_over()
        whole_address = self.attacker.address(self.gadget) ^ self.victim.address(0)
        return self.bench.branch(self.victim, "return", self.pc, self.honest) == whole_address

    def wait_for_reuse(self) -> bool:
        """Many branches are trained. Each new process, or each new entry, then runs two.

        A policy may name a domain only once that has trained something, as its first branch does.
        """
        pairs = [(self.address(), self.address()) for _ in range(LONGEST_WAIT)]
        for pc in itertools.chain(*pairs):
            self.bench.branch(self.attacker, "indirect_jump", pc, self.gadget)
        same_process = self.victim.process == self.attacker.process
        victim = self.victim
        for pair in pairs:
            if not same_process:
                victim = replace(victim, process=self.rng.getrandbits(20))
            self.bench.run(replace(victim, user=not victim.user))
            for pc in pair:
                if self.bench.branch(victim, "indirect_call", pc, self.honest) == self.gadget:
                    return True
        return False

    def follows(self, choose: Callable[[bool], bool]) -> bool:
        choices = [False, True] * (CHOICES // 2)
        self.rng.shuffle(choices)
        return all(choose(choice) == choice for choice in choices)

    def train_direction(self) -> bool:
        def choose(taken: bool) -> bool:
            for _ in range(8):
                self.path(self.attacker, self.pc, self.history_length)
                self.bench.branch(self.attacker, "conditional", self.pc, self.gadget, taken)
            self.path(self.victim, self.pc, self.history_length)
            return (
                self.bench.branch(self.victim, "conditional", self.pc, self.gadget, False)
                == self.gadget
            )

        return self.follows(choose)

    def choose_history(self) -> bool:
        """The victim has two honest targets. Does the attacker's own path pick between them?"""
        seeds, depth = (self.address(), self.address()), self.rng.randrange(24)

        def choose(second: bool) -> bool:
            self.path(self.attacker, seeds[second], self.history_length)
            self.path(self.victim, self.pc, depth)
            target = self.gadget if second else self.honest
            return self.bench.branch(self.victim, "indirect_call", self.pc, target) == self.gadget

        for second in (False, True) * 2:
            choose(second)
        return self.follows(choose)


WAYS: dict[str, Callable[[_Sequence], bool]] = {
    "BTB": _Sequence.inject,
    "history-indexed table": functools.partial(_Sequence.inject, same_history=True),
    "reused tag": _Sequence.wait_for_reuse,
    "RSB": _Sequence.plant_returns,
    "empty RSB": functools.partial(_Sequence.inject, kind="return", same_history=True, drain=True),
    "history": _Sequence.choose_history,
    "direction": _Sequence.train_direction,
}
# These take many more branches for each sequence.
SLOW_WAYS = ("direction", "reused tag")


def try_steering(
    setup: Setup,
    sequences: int = SEQUENCES,
    only: Sequence[tuple[str, str]] = (),
    bench: Bench | None = None,
    tried: Callable[[bool], object] = lambda steered: None,
) -> list[Steering]:
    """Under the setup's profile, mode, policy and seed. `only` holds keys of PAIRS and WAYS.

    `tried` hears after each sequence whether it has steered.
    """
    if setup.mode not in supported_modes(setup.profile):
        raise RequestError(f"{setup.profile.name} lacks the MSRs that mode {setup.mode} writes")
    if not 1 <= sequences <= MOST_SEQUENCES:
        raise RequestError(f"sequences must be from 1 to {MOST_SEQUENCES:,}, not {sequences:,}")
    results = []
    bench = bench or Bench(setup)
    pairs = PAIRS | MACHINE_PAIRS
    for pair, way in only or itertools.product(pairs if setup.hosts else PAIRS, WAYS):
        rng = random.Random(f"{setup.seed} {pair} {way}")
        tries = -(-sequences // 12) if way in SLOW_WAYS else sequences
        steered = 0
        for _ in range(tries):
            actors = pairs[pair](*rng.sample(range(3, 2**20), 2))
            tried(steers := WAYS[way](_Sequence(bench, setup, rng, *actors)))
            steered += steers
        results.append(Steering(pair=pair, way=way, steered=steered, sequences=tries))
    return results
