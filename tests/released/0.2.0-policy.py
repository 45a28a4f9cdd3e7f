"""A policy that uses all of the interface of version 0.2.0. It stays as that version ran it."""

from wrongpath.policies import IBRS, INDIRECT, Domain, Entry, Key, Policy, Query, on


class Everything(Policy):
    replaces = True
    spec_ctrl_bits = 1 << 20
    cpuid = ((7, 2, "edx", 20),)
    cmdline = "spec_ctrl_set=0x100000"
    cost = 4

    def __init__(self) -> None:
        self.mask = (1 << self.params.number("history.bits")) - 1
        self.secret = self.random.getrandbits(16)

    @on("btb", "indirect", kinds=INDIRECT)
    def shape(self, query: Query, key: Key) -> None:
        key.tag ^= query.thread

    def train(self, query: Query, entry: Entry) -> bool:
        entry.target ^= self.secret
        entry.word = query.address_space
        return True

    def allow(self, query: Query, entry: Entry) -> bool:
        entry.target ^= self.secret
        return entry.user == query.user or not query.spec_ctrl & IBRS

    def rsb_underflow(self, query: Query) -> bool:
        return query.user

    def spec_ctrl_written(self, now: Domain) -> None:
        self.count("writes", len(self.threads))

    def pred_cmd_written(self, now: Domain, value: int) -> None:
        self.flush("btb", "indirect", where=lambda entry: entry.word == now.address_space)

    def privilege_changed(self, now: Domain) -> None:
        self.set_history(self.history() & ~self.mask)
        self.charge(self.cost)

    def address_space_changed(self, now: Domain) -> None:
        self.flush("rsb", direct=True, thread=now.thread)

    def storage_bits(self) -> int:
        return self.cost
