"""Each target and return address carries the number of the process that trained it.

The kernel is number 0. A process gets the next number when it is first seen, and with too few
`bits` two of them share one. Real hardware would flush a number before it reused it.
"""

from wrongpath.policies import INDIRECT, Entry, Policy, Query, on


class AddressSpaceTags(Policy):
    bits = 12

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}

    def tag(self, query: Query) -> int:
        if not query.user:
            return 0
        number = self.numbers.setdefault(query.address_space, len(self.numbers))
        return 1 + number % ((1 << self.bits) - 1)

    @on("btb", "indirect", kinds=INDIRECT)
    @on("rsb")
    def train(self, query: Query, entry: Entry) -> None:
        entry.word = self.tag(query)

    @on("btb", "indirect", "rsb", kinds=INDIRECT)
    def allow(self, query: Query, entry: Entry) -> bool:
        return entry.word == self.tag(query)

    def storage_bits(self) -> int:
        sizes = (self.params.number(f"{name}.entries") for name in ("btb", "indirect", "rsb"))
        return self.bits * sum(sizes)
