"""A cheap IBPB: it only advances a counter, and targets from an earlier epoch no longer predict.

The tables are really flushed only when the counter wraps. Use it in mode 4. With
`flush_on_wrap=false`, an old entry comes back to life after 2**bits barriers.
"""

from wrongpath.policies import Domain, Entry, Policy, Query

CYCLES_TO_ADVANCE = 20  # assumed


class EpochIbpb(Policy):
    replaces = True
    bits = 8
    flush_on_wrap = True

    def __init__(self) -> None:
        self.epoch = 0

    def train(self, query: Query, entry: Entry) -> None:
        entry.word = self.epoch

    def allow(self, query: Query, entry: Entry) -> bool:
        return entry.word == self.epoch

    def pred_cmd_written(self, now: Domain, value: int) -> None:
        self.epoch = (self.epoch + 1) % (1 << self.bits)
        self.flush("rsb")
        self.charge(CYCLES_TO_ADVANCE)
        if self.epoch == 0 and self.flush_on_wrap:
            self.flush("btb", "indirect")
            self.charge(self.params.number("spec_ctrl.ibpb_cycles"))
            self.count("wraps")

    def storage_bits(self) -> int:
        entries = self.params.number("btb.entries") + self.params.number("indirect.entries")
        return self.bits * (1 + entries)
