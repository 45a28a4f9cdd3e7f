"""A core's predictors alone, with a stand-in for the kernel that moves between domains."""

from dataclasses import dataclass, replace

from wrongpath._engine import BRANCH_KINDS, MACHINE_SHIFT, PredictorBench
from wrongpath.machine.kernel_options import options_in
from wrongpath.machine.setup import Setup
from wrongpath.policies import IBRS

KERNEL_HALF = 0xFFFF_FFFF_0000_0000
IBRS_IN_KERNEL, IBRS_ALWAYS, IBPB_AT_ENTRY = 1, 2, 4  # the bits of a mode
RSB_FILL, FILLING_CALL = 32, 0x8100_0000


@dataclass(frozen=True)
class Actor:
    process: int
    thread: int = 0
    user: bool = True
    machine: int = 0  # a virtual one, whose kernel writes no MSR

    def address(self, low_bits: int) -> int:
        return low_bits if self.user else KERNEL_HALF | low_bits


class Bench:
    """It writes the MSRs that the patched kernel would in the setup's mode, and runs no code.

    As a host, it also does what KVM would under the three rows for virtual machines.
    """

    def __init__(self, setup: Setup) -> None:
        self._engine = PredictorBench(setup.profile.for_engine())
        setup.equip(self._engine.predictor)
        options = options_in(setup.command_line())
        self._mode = (
            setup.mode & ~(IBRS_IN_KERNEL | IBRS_ALWAYS) if "ibrs_once" in options else setup.mode
        )
        self._spec_ctrl = int(options.get("spec_ctrl_set") or "0", 0)
        self._spec_ctrl |= IBRS if setup.mode & (IBRS_IN_KERNEL | IBRS_ALWAYS) else 0
        of_host = options_in((setup.of_host() if setup.nests else setup).command_line())
        self._ibpb_between_machines = of_host.get("spectre_v2_user", "off") != "off"
        self._ibpb_to_user = self._ibpb_between_machines and of_host.get("vmscape") == "force"
        self._rsb_fill = RSB_FILL * ("vmexit_rsb_fill" in of_host)
        self._last_machine, self._has_exited = [0, 0], [False, False]
        self._running = [Actor(0, thread, user=False) for thread in range(2)]
        for thread in range(2):
            self._engine.write_spec_ctrl(thread, self._spec_ctrl)
            self.run(Actor(1 + thread, thread))

    def run(self, actor: Actor) -> None:
        """Goes through the kernel, if the thread is not the actor's already."""
        thread, now = actor.thread, self._running[actor.thread]
        if now == actor:
            return
        if now.machine == actor.machine != 0:
            self._engine.set_privilege(thread, False)
            self._engine.set_address_space(thread, actor.machine << MACHINE_SHIFT | actor.process)
            self._engine.set_privilege(thread, actor.user)
        elif now.machine:
            self._exit(replace(now, user=False, machine=0))
            self.run(actor)
        elif actor.machine:
            self.run(replace(actor, user=False, machine=0))
            self._enter(actor)
        else:
            self._run_in_host(now, actor)
        self._running[thread] = actor

    def _enter(self, guest: Actor) -> None:
        if self._ibpb_between_machines and self._last_machine[guest.thread] != guest.machine:
            self._engine.write_pred_cmd(guest.thread, 1)
        self._last_machine[guest.thread] = guest.machine
        if self._spec_ctrl:
            self._engine.write_spec_ctrl(guest.thread, 0)
        self._engine.set_machine(guest.thread, guest.machine, guest.process, guest.user)

    def _exit(self, host: Actor) -> None:
        self._engine.set_machine(host.thread, 0, host.process, False)
        self._running[host.thread], self._has_exited[host.thread] = host, True
        for _ in range(self._rsb_fill):
            self.branch(host, "call", FILLING_CALL, FILLING_CALL + 2)
        if self._spec_ctrl:
            self._engine.write_spec_ctrl(host.thread, self._spec_ctrl)

    def _run_in_host(self, now: Actor, actor: Actor) -> None:
        thread = actor.thread
        if now.user:
            self._engine.set_privilege(thread, False)
            if self._mode & (IBRS_IN_KERNEL | IBRS_ALWAYS):
                self._engine.write_spec_ctrl(thread, self._spec_ctrl)
            if self._mode & IBPB_AT_ENTRY:
                self._engine.write_pred_cmd(thread, 1)
        if now.process != actor.process:
            self._engine.set_address_space(thread, actor.process)
        if actor.user:
            if self._ibpb_to_user and self._has_exited[thread]:
                self._engine.write_pred_cmd(thread, 1)
            self._has_exited[thread] = False
            if self._mode & IBRS_IN_KERNEL:
                self._engine.write_spec_ctrl(thread, self._spec_ctrl & ~IBRS)
            self._engine.set_privilege(thread, True)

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
