"""Draws cases at random, from the places at which a branch can be put."""

import contextlib
import functools
import random
from collections.abc import Sequence
from typing import TypeVar, get_args

import numpy as np

from wrongpath.hunting.assembly import SITES, Overlap
from wrongpath.hunting.cases import EVERY_PAIR, WAYS, Branch, Case, Lesson, Paths, Victim
from wrongpath.hunting.programs import programs_of
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Fold

Item = TypeVar("Item")
KERNEL_HALF = 0xFFFF_8000_0000_0000


def draw_cases(
    profile: Profile, rng: random.Random, pair: str, ways: Sequence[str], count: int
) -> list[Case]:
    """They have the same alias, so that one simulation can try them all."""
    aliases = _aliases(profile.number("btb.address_bits"), profile.items("btb.folds"))
    flip = rng.choice((aliases[0], rng.choice(aliases)))
    cases: list[Case] = []
    while len(cases) < count:
        case = _case(rng, pair, ways[len(cases) % len(ways)], flip)
        with contextlib.suppress(Overlap):
            programs_of(case)
            cases.append(case)
    return cases


@functools.cache
def _aliases(address_bits: int, folds: tuple[int | str, ...]) -> list[int]:
    """The flips that make a kernel address a user's and show least in the BTB, the fewest first.

    The low 32 bits stay, since a target keeps those. Without a flip from bit 35 on, the address
    could be the stack's.
    """
    visible = (1 << address_bits) - 1
    groups = [Fold().for_engine("", fold)[""] & visible for fold in folds]
    folded = functools.reduce(int.__or__, groups, 0)
    groups += [1 << bit for bit in range(32, address_bits) if not folded >> bit & 1]
    flips = np.arange(8, 1 << 15, dtype=np.uint64) << np.uint64(32) | np.uint64(KERNEL_HALF)
    shown = sum((_ones(flips & np.uint64(group)) % 2 for group in groups), np.zeros(len(flips)))
    best = flips[shown == shown.min()]
    return [int(flip) for flip in best[np.argsort(_ones(best), kind="stable")]]


def _ones(words: "np.typing.NDArray[np.uint64]") -> "np.typing.NDArray[np.int64]":
    ones: np.typing.NDArray[np.int64] = (
        np.unpackbits(words.view(np.uint8)).reshape(-1, 64).sum(axis=1, dtype=np.int64)
    )
    return ones


def _pick(rng: random.Random, weights: dict[Item, int]) -> Item:
    return rng.choices(list(weights), list(weights.values()))[0]


def _sometimes(rng: random.Random, chance: float, value: int) -> int:
    return value if rng.random() < chance else 0


def _case(rng: random.Random, pair: str, way: str, flip: int) -> Case:
    victim, place = _victim(rng, way), EVERY_PAIR[pair]
    count = 0 if way == "history" else _pick(rng, {1: 5, 2: 4, 3: 1})
    prompt = rng.random() < 0.3
    return Case(
        pair=pair,
        way=way,
        flip=flip,
        victim=victim,
        lessons=tuple(_lesson(rng, way, victim, place.trainer_in_kernel) for _ in range(count)),
        paths=_paths(rng, place.other_process) if way == "history" else None,
        hands_over=prompt and place.can_hand_over,
        meanwhile=prompt and place.on_sibling,
    )


def _victim(rng: random.Random, way: str) -> Victim:
    weak_point = rng.choice(WAYS[way])
    returns = weak_point == "return"
    return Victim(
        weak_point=weak_point,
        start=rng.randrange(0x100, 0x800),
        honest_target=rng.randrange(0xA00, 0xC00),
        spacing=rng.randrange(64, 256),
        holds_secret=rng.random() < (0.8 if way == "phantom" else 0.5),
        touches_probe=rng.random() < (0.7 if way == "phantom" else 0.03),
        lingers=_sometimes(rng, 0.6, 300) if way == "history" else 0,
        nested_calls=_sometimes(rng, 0.4 if returns else 0.05, rng.choice((4, 20, 40, 70))),
        extra_returns=_sometimes(rng, 0.4 if returns else 0.05, rng.choice((1, 2, 3, 6, 20, 70))),
        loop=_sometimes(rng, 0.2 if way == "history" else 0.6, rng.choice((8, 40, 100, 200, 400))),
        padding=rng.randrange(32),
    )


def _lesson(rng: random.Random, way: str, victim: Victim, in_kernel: bool) -> Lesson:
    def displacement(chance: float) -> int:
        anywhere = rng.choice((-1, 1)) << rng.randrange(8 if in_kernel else 24)
        return _sometimes(rng, chance, rng.choice((anywhere, anywhere, 32, rng.randint(-4, 4))))

    kinds: dict[Branch, int] = {kind: 2 if kind in SITES else 1 for kind in get_args(Branch)}
    kind = "conditional" if way == "direction" else _pick(rng, kinds)
    lesson = Lesson(
        kind=kind,
        at=_pick(rng, {"the weak point": 5, "the NOP before it": 2}),
        to=_pick(rng, {"the gadget": 7, "the run-up to the gadget": 3}),
        shift=displacement(0.2),
        miss=displacement(0.05),
        more_times=rng.choice((0, 1, 2, 3, 7, 39)),
        same_loop=victim.loop > 0 and rng.random() < 0.7,
        decoy=rng.random() < 0.5,
    )
    # A call leaves the address behind it, whatever its target is.
    if kind.endswith("call") and rng.random() < (0.6 if victim.weak_point == "return" else 0.05):
        return Lesson(
            kind=kind,
            at="the byte before the gadget",
            to="elsewhere",
            more_times=rng.choice((0, 3, 7, 39, 69)),
        )
    return lesson


def _paths(rng: random.Random, slow: bool) -> Paths:
    return Paths(
        loop=rng.choice((8, 40, 100, 200, 400)),
        apart=rng.randrange(48, 512),
        last_loops=rng.choice(((0, 0), (rng.randint(1, 12), rng.randint(1, 12)))),
        more_times=0 if slow else rng.randrange(4),
    )
