"""The class that a policy in Python derives from."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, TypeVar

from wrongpath._engine import (
    BRANCH_KINDS,
    STRUCTURES,
    BranchOutcome,
    Controls,
    Domain,
    Entry,
    Key,
    MemoryAccess,
    Query,
    SavedDirections,
)
from wrongpath._engine import IBRS as IBRS
from wrongpath._engine import SSBD as SSBD
from wrongpath._engine import STIBP as STIBP
from wrongpath.parameters import Profile

INDIRECT = ("indirect_jump", "indirect_call", "return")
HISTORY_WORDS = 7

Hook = TypeVar("Hook", bound=Callable[..., object])


def _position(what: str, name: str, choices: Sequence[str]) -> int:
    if name not in choices:
        raise ValueError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
    return choices.index(name)


def subscription(structures: Iterable[str], kinds: Iterable[str]) -> int:
    rows = {_position("structure", name, STRUCTURES) for name in structures}
    columns = {1 + _position("kind of branch", name, BRANCH_KINDS[1:]) for name in kinds}
    return sum(1 << (8 * row + column) for row in rows for column in columns)


def on(*structures: str, kinds: str | Iterable[str] = BRANCH_KINDS[1:]) -> Callable[[Hook], Hook]:
    """Has `shape`, `allow`, `train` or `branch_resolved` called for these structures and branches.

    Several add up. With none, the first three get `@on("btb", "indirect", kinds=INDIRECT)`, and the
    last hears of every branch.
    """
    if not structures:
        raise ValueError('on() needs at least one structure, as in on("btb", kinds="call")')
    mask = subscription(structures, [kinds] if isinstance(kinds, str) else kinds)

    def subscribe(hook: Hook) -> Hook:
        if hook.__name__ not in ("shape", "allow", "train", "branch_resolved"):
            raise ValueError(
                f"on() is for shape, allow, train and branch_resolved, not for {hook.__name__}"
            )
        vars(hook)["subscription"] = vars(hook).get("subscription", 0) | mask
        return hook

    return subscribe


class Policy:
    """Guards one core's predictors. Define only the hooks that you need.

    Any other class attribute that is a number, a flag or a text is an option, which
    `--policy FILE:NAME=VALUE` sets. `__init__` takes no arguments, and may use all of the below.
    """

    replaces: ClassVar[bool] = False
    """Whether the profile's own IBRS, STIBP and IBPB, with their costs, are taken away."""
    spec_ctrl_bits: ClassVar[int] = 0
    """More bits of SPEC_CTRL that the guest may write."""
    cpuid: ClassVar[Sequence[tuple[int, int, str, int]]] = ()
    """Bits for CPUID to announce, such as `[(7, 2, "edx", 20)]` for leaf 7, subleaf 2."""
    cmdline: ClassVar[str] = ""
    """Options that the guest kernel needs in order to use the policy."""

    params: Profile
    """The CPU's parameters, by key."""
    random: random.Random
    """Seeded from the run's seed and the core's number."""
    _core: Controls

    def shape(self, query: Query, key: Key) -> None:
        """May change `key.index` and `key.tag`, for lookups and for training alike."""

    def allow(self, query: Query, entry: Entry) -> bool:
        """Whether an entry that matched may predict. It may change this copy of `entry.target`."""
        return True

    def train(self, query: Query, entry: Entry) -> bool | None:
        """May change `entry.target` and `entry.word` before they are stored. False refuses."""
        return True

    def rsb_underflow(self, query: Query) -> bool:
        """Whether a return that the RSB has nothing for may use the other predictors."""
        return True

    def branch_resolved(self, query: Query, outcome: BranchOutcome) -> None:
        """A committed branch has trained the predictors. `query.structure` had predicted it."""

    def speculative_load(self, access: MemoryAccess) -> None:
        """May hold back a load or a prefetch, its value, or what follows from it."""

    def speculative_store(self, access: MemoryAccess) -> None:
        """May hold back the translation of a store's address."""

    def spec_ctrl_written(self, now: Domain) -> None:
        """The value is `now.spec_ctrl`."""

    def pred_cmd_written(self, now: Domain, value: int) -> None:
        """Bit 0 of the value is IBPB."""

    def privilege_changed(self, now: Domain) -> None:
        """The thread has entered or left the kernel."""

    def address_space_changed(self, now: Domain) -> None:
        """The thread has written CR3, perhaps with the value that it had."""

    def vm_entered(self, now: Domain) -> None:
        """The thread has entered a virtual machine. The two hooks above follow, as they apply."""

    def vm_exited(self, now: Domain) -> None:
        """The thread is back in the host."""

    def storage_bits(self) -> int:
        """What the policy would add to a core in hardware."""
        return 0

    @property
    def threads(self) -> list[Domain]:
        """The state of each of the core's hardware threads."""
        return self._core.threads()

    def flush(
        self,
        *structures: str,
        where: Callable[[Entry], object] | None = None,
        direct: bool = False,
        thread: int | None = None,
    ) -> None:
        """Drops entries, or those for which `where` is true. `direct` includes direct branches.

        The RSB and the history are a thread's own: by default, that of the running hook.
        """
        if not structures:
            raise ValueError("flush() needs at least one structure")
        for name in structures:
            self._core.flush(_position("structure", name, STRUCTURES), direct, thread, where)

    def history(self, thread: int | None = None) -> int:
        """The path history, with the youngest bits lowest."""
        return sum(word << 64 * n for n, word in enumerate(self._core.history(thread)))

    def set_history(self, bits: int, thread: int | None = None) -> None:
        self._core.set_history([bits >> 64 * n & 2**64 - 1 for n in range(HISTORY_WORDS)], thread)

    def save_directions(self, only_base: bool = False) -> SavedDirections:
        """A copy of the direction predictor, or of those of its tables that go by address alone."""
        return self._core.save_directions(only_base)

    def restore_directions(self, saved: SavedDirections) -> None:
        """Tables that were not saved stay as they are."""
        self._core.restore_directions(saved)

    def charge(self, cycles: int) -> None:
        """From an event, its instruction takes so much longer. From another hook, fetch waits."""
        self._core.charge(cycles)

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to a statistic, which stats.txt and results.json show."""
        self._core.count(name, amount)
