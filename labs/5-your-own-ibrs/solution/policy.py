"""Tags from a pool of fifteen. The RSB is too busy to tag, and is flushed instead."""

from wrongpath.policies import Domain, Entry, Policy, Query

TAGS = range(1, 16)  # 0 is the kernel's


class MyIbrs(Policy):
    def __init__(self) -> None:
        self.tags: dict[int, int] = {}  # by address space, the oldest first
        self.running = [0, 0]

    def tag(self, query: Query) -> int | None:
        return self.tags.get(query.address_space) if query.user else 0

    def free_tag(self) -> int:
        if len(self.tags) < len(TAGS):
            return TAGS[len(self.tags)]
        tag = self.tags.pop(next(iter(self.tags)))
        self.flush("btb", "indirect", where=lambda entry: entry.word == tag)
        return tag

    def train(self, query: Query, entry: Entry) -> None:
        # Not in allow(), which would already hold a copy of an entry with the reused tag.
        if (tag := self.tag(query)) is None:
            tag = self.tags[query.address_space] = self.free_tag()
        entry.word = tag

    def allow(self, query: Query, entry: Entry) -> bool:
        return entry.word == self.tag(query)

    def address_space_changed(self, now: Domain) -> None:
        if now.address_space != self.running[now.thread]:
            self.running[now.thread] = now.address_space
            self.flush("rsb")
