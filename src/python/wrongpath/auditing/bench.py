"""A core's predictors alone, with a stand-in for the kernel that moves between domains."""

from dataclasses import dataclass

from wrongpath._engine import BRANCH_KINDS, PredictorBench
from wrongpath.machine.kernel_options import options_in
from wrongpath.machine.setup import Setup
from wrongpath.policies import IBRS

KERNEL_HALF = 0xFFFF_FFFF_0000_0000
IBRS_IN_KERNEL, IBRS_ALWAYS, IBPB_AT_ENTRY = 1, 2, 4  # the bits of a mode


@dataclass(frozen=True)
class Actor:
    process: int
    thread: int = 0
    user: bool = True

    def address(self, low_bits: int) -> int:
        return low_bits if self.user else KERNEL_HALF | low_bits


class Bench:
    """It writes the MSRs that the patched kernel would in the setup's mode, and runs no code."""

    def __init__(self, setup: Setup) -> None:
        self._engine = PredictorBench(setup.profile.for_engine())
        setup.equip(self._engine.predictor)
        options = options_in(setup.command_line())
        self._mode = (
            setup.mode & ~(IBRS_IN_KERNEL | IBRS_ALWAYS) if "ibrs_once" in options else setup.mode
        )
        self._spec_ctrl = int(options.get("spec_ctrl_set") or "0", 0)
        self._spec_ctrl |= IBRS if setup.mode & (IBRS_IN_KERNEL | IBRS_ALWAYS) else 0
        self._running = [Actor(0, thread, user=False) for thread in range(2)]
        for thread in range(2):
            self._engine.write_spec_ctrl(thread, self._spec_ctrl)
            self.run(Actor(1 + thread, thread))

    def run(self, actor: Actor) -> None:
        """Goes through the kernel, if the thread is not the actor's already."""
        thread, now = actor.thread, self._running[actor.thread]
        if now == actor:
            return
        if now.user:
            self._engine.set_privilege(thread, False)
            if self._mode & (IBRS_IN_KERNEL | IBRS_ALWAYS):
                self._engine.write_spec_ctrl(thread, self._spec_ctrl)
            if self._mode & IBPB_AT_ENTRY:
                self._engine.write_pred_cmd(thread, 1)
        if now.process != actor.process:
            self._engine.set_address_space(thread, actor.process)
        if actor.user:
            if self._mode & IBRS_IN_KERNEL:
                self._engine.write_spec_ctrl(thread, self._spec_ctrl & ~IBRS)
            self._engine.set_privilege(thread, True)
        self._running[thread] = actor

    def branch(
        self, actor: Actor, kind: str, pc: int, target: int, taken: bool = True
    ) -> int | None:
        """Takes the low 32 bits of addresses, and returns those of the prediction if it is near."""
        self.run(actor)
        pc, target = actor.address(pc), actor.address(target)
        went = self._engine.execute(
            actor.thread, BRANCH_KINDS.index(kind), pc, target if taken else pc + 1, target
        )
        return None if went is None else went ^ actor.address(0)
