from wrongpath.policies import Entry, Policy, Query


class MyIbrs(Policy):
    def train(self, query: Query, entry: Entry) -> None:
        """An indirect branch's target is about to be stored. `entry.word` has four bits for you."""

    def allow(self, query: Query, entry: Entry) -> bool:
        """An entry matches an indirect branch. May it predict?"""
        return True
