"""What the search tries: a victim, and what a trainer in another domain does before it runs."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True)
class Pair:
    description: str
    trainer_in_kernel: bool = False
    victim_in_kernel: bool = False
    other_process: bool = False
    on_sibling: bool = False
    # The privilege at which a side runs in a virtual machine, if it is in one.
    trainer_in_guest: Literal["", "kernel", "user"] = ""
    victim_in_guest: bool = False

    @property
    def threads(self) -> int:
        return 1 + self.on_sibling

    @property
    def can_hand_over(self) -> bool:
        """Whether a system call of the trainer's own leads straight to the victim."""
        return self.victim_in_kernel and not (self.on_sibling or self.trainer_in_guest)

    @property
    def takes_turns(self) -> bool:
        """Whether more processes can come between the two, or be victims."""
        return self.other_process and not (self.on_sibling or self.victim_in_guest)


PAIRS = {
    "user-kernel": Pair("a process steers the kernel", victim_in_kernel=True),
    "cross-process": Pair("a process steers another", other_process=True),
    "sibling": Pair(
        "a process steers another on the sibling thread", other_process=True, on_sibling=True
    ),
    "sibling-kernel": Pair(
        "a process steers the kernel on the sibling thread",
        victim_in_kernel=True,
        other_process=True,
        on_sibling=True,
    ),
    "kernel-user": Pair("the kernel steers a process", trainer_in_kernel=True),
}
MACHINE_PAIRS = {
    "guest-host": Pair(
        "a virtual machine steers the host's kernel",
        victim_in_kernel=True,
        trainer_in_guest="kernel",
    ),
    "guest-user": Pair(
        "a process in a virtual machine steers one of the host's",
        other_process=True,
        trainer_in_guest="user",
    ),
    "guest-guest": Pair(
        "a virtual machine steers another",
        other_process=True,
        trainer_in_guest="kernel",
        victim_in_guest=True,
    ),
}
EVERY_PAIR = PAIRS | MACHINE_PAIRS

Branch = Literal["conditional", "jump", "call", "indirect jump", "indirect call", "return"]
WeakPoint = Literal["indirect call", "indirect jump", "return", "conditional", "jump", "nop"]
# The weak points that each way is tried on.
WAYS: dict[str, tuple[WeakPoint, ...]] = {
    "indirect": ("indirect call", "indirect jump"),
    "return": ("return",),
    "history": ("indirect call", "indirect jump", "return", "conditional"),
    "direction": ("conditional",),
    "phantom": ("nop", "jump"),
}


class Part(BaseModel):
    """A field's default is its simplest value."""

    model_config = ConfigDict(frozen=True)


class Victim(Part):
    """Left alone, it never runs a gadget on the secret. Offsets are from the arena's start."""

    weak_point: WeakPoint
    start: int
    honest_target: int
    spacing: int  # from there to the first gadget, and from that to the second
    holds_secret: bool = False  # in a register, so that a gadget needs only one load
    touches_probe: bool = False  # each page of it, so that a gadget needs no page walk
    lingers: int = 0  # a loop in each gadget, so that what led there is stored before it leaves
    # What comes before the weak point, in this order.
    nested_calls: int = 0
    extra_returns: int = 0
    loop: int = 0
    padding: int = 0


class Lesson(Part):
    """A branch of the trainer's, at the alias of a place in the victim."""

    kind: Branch
    at: Literal["the weak point", "the NOP before it", "the byte before the gadget"]
    to: Literal["the gadget", "the run-up to the gadget", "elsewhere"]
    shift: int = 0  # of the branch, from that place
    miss: int = 0  # of its target
    more_times: int = 0
    same_loop: bool = False  # as the victim's comes first, and leaves the same history
    decoy: bool = False  # it first goes elsewhere


class Paths(Part):
    """Two paths of the trainer's. The victim has honestly gone to one gadget after each."""

    loop: int
    apart: int  # in memory
    last_loops: tuple[int, int] = (0, 0)
    more_times: int = 0


class Case(Part):
    pair: str
    way: str
    flip: int  # the bits in which a user's copy of the kernel's arena differs from that
    victim: Victim
    lessons: tuple[Lesson, ...] = ()
    paths: Paths | None = None
    # What comes between trainer and victim.
    hands_over: bool = False  # nothing, since the trainer's own code makes the system call
    meanwhile: bool = False  # nothing, since the trainer goes on while the victim runs
    kernel_entries: int = 0
    bystanders: int = 0
    # Of the processes in the order of their birth, each of which gets a try.
    first_victim: int = 0
    more_victims: int = 0

    @property
    def processes(self) -> int:
        """Besides the trainer's."""
        last = self.first_victim + self.more_victims + self.bystanders
        return (last + 1) * EVERY_PAIR[self.pair].other_process

    @property
    def has_second_gadget(self) -> bool:
        return self.victim.weak_point != "conditional"
