"""The branch retention buffer, after Vougioukas and others, "BRB: Mitigating Branch Predictor
Side-Channels" (2019).

A switch of process flushes the predictors. The last few processes each keep a copy of the part of
the direction predictor that goes by address alone, and so start warm when they return.
docs/policies.md says where this departs from the paper.
"""

from wrongpath.policies import Domain, Policy, SavedDirections

CYCLES_TO_SWITCH = 10  # assumed


class BranchRetentionBuffer(Policy):
    contexts = 3  # that have a copy, besides the one that runs
    whole = False  # a copy is of all of the direction predictor
    targets = True  # indirect targets and return addresses are flushed too
    kernel = False  # the kernel is a context of its own
    flushes = True  # without this, the tables that are not copied pass from one to the next

    def __init__(self) -> None:
        self.retained: dict[int, SavedDirections] = {}  # the oldest first
        self.running: dict[int, int] = {}  # by thread
        self.untrained = self.save_directions(only_base=not self.whole)

    def privilege_changed(self, now: Domain) -> None:
        # A process is known by its user page tables, since PTI has others for the kernel.
        if not (now.user or self.kernel):
            return
        context = now.address_space if now.user else 0
        left = self.running.get(now.thread, 0)
        if context == left:
            return
        self.running[now.thread] = context
        kept = self.retained.pop(context, None)
        self.retained[left] = self.save_directions(only_base=not self.whole)
        while len(self.retained) > max(self.contexts, 0):
            del self.retained[next(iter(self.retained))]

        if self.flushes:
            self.flush("direction", "history")
        if self.targets:
            self.flush("btb", "indirect", "rsb")
        self.restore_directions(kept or self.untrained)
        self.count("restored" if kept else "cold_starts")
        self.charge(CYCLES_TO_SWITCH)

    def storage_bits(self) -> int:
        return max(self.contexts, 0) * self.untrained.bits
