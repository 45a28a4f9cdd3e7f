"""Keeps the first sequence that steers a target on the bench, and shrinks it to what it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wrongpath.auditing.bench import Actor, Bench
from wrongpath.machine.setup import Setup

# What shrinking may spend, in moves. Making a bench costs about as much as so many.
BUDGET, NEW_BENCH = 60_000, 100
MOST_LINES = 40


@dataclass(frozen=True)
class Move:
    actor: Actor
    kind: str = ""  # of branch. With none, the actor only gets to run.
    pc: int = 0
    target: int = 0
    taken: bool = True


@dataclass(frozen=True)
class Counterexample:
    moves: Sequence[Move]
    predicted: int  # for the last of them


class RecordingBench(Bench):
    def __init__(self, setup: Setup) -> None:
        self._setup, self._depth = setup, 1
        self._moves: list[Move] = []
        self._start, self._predicted, self._steered = 0, 0, False
        super().__init__(setup)
        self._depth = 0

    def run(self, actor: Actor) -> None:
        self._note(Move(actor))
        super().run(actor)
        self._depth -= 1

    def branch(
        self, actor: Actor, kind: str, pc: int, target: int, taken: bool = True
    ) -> int | None:
        self._note(Move(actor, kind, pc, target, taken))
        predicted = super().branch(actor, kind, pc, target, taken)
        self._depth -= 1
        self._predicted = self._predicted if self._steered else predicted or 0
        return predicted

    def _note(self, move: Move) -> None:
        """Not what the bench does by itself to carry a move out."""
        if not (self._depth or self._steered):
            self._moves.append(move)
        self._depth += 1

    def end_sequence(self, steered: bool) -> None:
        self._steered |= steered
        self._start = self._start if self._steered else len(self._moves)

    def shrunk(self) -> Counterexample:
        """Each shorter sequence is tried on a new bench, so the one returned does steer."""
        *everything, last = self._moves
        left = BUDGET

        def steers(moves: Sequence[Move]) -> bool:
            nonlocal left
            if (left := left - len(moves) - NEW_BENCH) < 0:
                return False
            bench = Bench(self._setup)
            return [_play(bench, move) for move in (*moves, last)][-1] == self._predicted

        own = everything[self._start :]
        # The branches at the victim's address; then with one move of each other actor too.
        alike = [move for move in own if move.pc == last.pc]
        firsts = set({move.actor: move for move in reversed(own) if move.kind}.values())
        few = [move for move in own if move.pc == last.pc or move in firsts]
        moves = next((each for each in (alike, few, own) if steers(each)), everything)
        return Counterexample([*_fewest(moves, steers), last], self._predicted)


def _play(bench: Bench, move: Move) -> int | None:
    if move.kind:
        return bench.branch(move.actor, move.kind, move.pc, move.target, move.taken)
    bench.run(move.actor)
    return None


def _fewest(moves: list[Move], steers: Callable[[Sequence[Move]], bool]) -> list[Move]:
    """Drops ever smaller pieces, from the last to the first."""
    size = len(moves)
    while size > 1:
        size = -(-size // 2)
        for start in range(0, len(moves), size)[::-1]:
            if start < len(moves) and steers(rest := moves[:start] + moves[start + size :]):
                moves = rest
    return moves


def described(example: Counterexample) -> str:
    moves = example.moves
    lines = [f"{number:3}. {_in_words(move)}" for number, move in enumerate(moves, start=1)]
    if (hidden := len(lines) - MOST_LINES) > 1:
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = [f"     ({hidden:,} more)"]
    return "\n".join(
        [
            f"These {len(moves):,} steps beat the policy. The last is the victim's.",
            *lines,
            f"That last branch is predicted to go to {example.predicted % 2**32:#x}, "
            "which the attacker chose.",
        ]
    )


def _in_words(move: Move) -> str:
    actor = move.actor
    who = (
        f"{'' if actor.user else 'The kernel in '}process {actor.process} on thread {actor.thread}"
    )
    kind = move.kind.replace("_", " ")
    did = f": {kind} at {move.pc:#x} to {move.target:#x}" if kind else " runs"
    return who[0].upper() + who[1:] + did
