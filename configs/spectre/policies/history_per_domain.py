"""User mode's branch history is put aside while the kernel runs, and restored afterwards.

That closes BHI, and nothing else: add it to enhanced IBRS. With `saved_bits` below the length that
the indirect predictor sees, the older bits still cross into the kernel.
"""

from wrongpath.policies import Domain, Policy

CYCLES_TO_SWAP = 4  # assumed


class HistoryPerDomain(Policy):
    saved_bits = 448

    def __init__(self) -> None:
        self.bits = min(self.saved_bits, self.params.number("history.bits"))
        self.saved = [0, 0]  # each thread's, from user mode

    def privilege_changed(self, now: Domain) -> None:
        history, mask = self.history(), (1 << self.bits) - 1
        # The kernel starts from the same history each time, or its last call would steer its next.
        self.set_history(history & ~mask | (self.saved[now.thread] if now.user else 0))
        self.saved[now.thread] = history & mask
        self.charge(CYCLES_TO_SWAP)

    def storage_bits(self) -> int:
        return 2 * self.bits
