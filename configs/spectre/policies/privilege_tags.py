"""Set-and-forget IBRS: each target remembers the privilege that trained it.

IBRS then stops no predictor and needs no rewriting, so the kernel sets it once. Use it in mode 2.
With `tag_btb=false` only the history-indexed table is tagged, and user training reaches the kernel
again through the BTB.
"""

from wrongpath.policies import IBRS, Domain, Entry, Policy, Query


class PrivilegeTags(Policy):
    replaces = True
    cmdline = "ibrs_once"
    tag_btb = True

    def train(self, query: Query, entry: Entry) -> None:
        entry.word = query.user

    def allow(self, query: Query, entry: Entry) -> bool:
        tagged = self.tag_btb or query.structure != "btb"
        return not (tagged and query.spec_ctrl & IBRS and entry.word != query.user)

    def pred_cmd_written(self, now: Domain, value: int) -> None:
        self.flush("btb", "indirect", "rsb")
        self.charge(self.params.number("spec_ctrl.ibpb_cycles"))

    def storage_bits(self) -> int:
        entries = self.params.number("indirect.entries")
        return entries + self.tag_btb * self.params.number("btb.entries")
