"""Targets are stored XORed with a key, so another domain's training decrypts to a random address.

Each thread has a key for the kernel and one for user mode. The second is drawn afresh whenever the
thread changes its address space. With `fixed_key=true` every domain has the same key for ever.
"""

from wrongpath.policies import Domain, Entry, Policy, Query

KEY_BITS = 32


class TargetEncryption(Policy):
    fixed_key = False

    def __init__(self) -> None:
        self.keys = [[self.new_key(), self.new_key()] for thread in range(2)]
        self.address_spaces = [0, 0]

    def new_key(self) -> int:
        return 0x5BD1E995 if self.fixed_key else self.random.getrandbits(KEY_BITS)

    def train(self, query: Query, entry: Entry) -> None:
        entry.target ^= self.keys[query.thread][query.user]

    def allow(self, query: Query, entry: Entry) -> bool:
        entry.target ^= self.keys[query.thread][query.user]
        return True

    def address_space_changed(self, now: Domain) -> None:
        if now.address_space != self.address_spaces[now.thread]:
            self.address_spaces[now.thread] = now.address_space
            self.keys[now.thread][True] = self.new_key()
            self.count("rekeyings")

    def storage_bits(self) -> int:
        return 4 * KEY_BITS
