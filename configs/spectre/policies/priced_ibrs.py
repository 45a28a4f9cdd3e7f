"""An IBRS that is set once, for mode 2: privilege_tags.py, at a price that you choose.

Each target remembers the privilege that trained it, and serves no other. Hardware may need time for
that, at each crossing into the kernel or at each of the kernel's indirect branches.
"""

from privilege_tags import PrivilegeTags
from wrongpath.policies import Domain, Entry, Query


class PricedIbrs(PrivilegeTags):
    entry_cycles = 0
    branch_cycles = 0

    def privilege_changed(self, now: Domain) -> None:
        if not now.user:
            self.charge(self.entry_cycles)

    def allow(self, query: Query, entry: Entry) -> bool:
        allowed = super().allow(query, entry)
        if allowed and not query.user:
            self.charge(self.branch_cycles)
        return allowed
