"""Counts the bits that a policy keeps between its hooks, by walking its objects."""

import contextlib
import gc
import random
import sys
import types
from collections.abc import Iterator

from wrongpath.policies.base import Policy

ENOUGH = 100_000  # the walk stops here
WORD = 64  # for a float, or a generator of random numbers
ENGINES = ("params", "random", "_core")


def state_of(policy: Policy) -> tuple[int, str]:
    """The bits in its attributes, its class and its file, and the name that holds the most."""
    module = type(policy).__module__
    own = {f"self.{name}": held for name, held in vars(policy).items() if name not in ENGINES}
    own |= {name: held for name, held in vars(sys.modules[module]).items() if name[:2] != "__"}
    walk = _Walk(module, policy)
    shares = {name: walk.bits(held) for name, held in own.items()}
    return sum(shares.values()), max(shares, key=shares.__getitem__, default="")


class _Walk:
    def __init__(self, module: str, policy: Policy) -> None:
        self._module = module
        engines = [policy, *(getattr(policy, name) for name in ENGINES)]
        self._seen: dict[int, object] = {id(each): each for each in engines}

    def bits(self, root: object) -> int:
        total, pending = 0, [root]
        while pending and total < ENOUGH:
            value = pending.pop()
            if (plain := _plain_bits(value)) is not None:
                total += plain
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._within(value)
        return total

    def _within(self, value: object) -> Iterator[object]:
        """Code and the names of attributes are wiring, and no state."""
        if isinstance(value, types.ModuleType | types.CodeType | types.BuiltinFunctionType):
            return
        if isinstance(value, type | types.FunctionType) and value.__module__ != self._module:
            return
        names = getattr(value, "__dict__", {})
        yield from (held for name, held in names.items() if not str(name).startswith("__"))
        if isinstance(value, types.FunctionType):
            yield from (value.__defaults__ or (), value.__closure__ or ())
            yield from (value.__kwdefaults__ or {}).values()
        elif isinstance(value, dict):
            yield from (*value.keys(), *value.values())
        elif not isinstance(value, type):
            yield from (held for held in gc.get_referents(value) if held is not names)


def _plain_bits(value: object) -> int | None:
    if value is None or isinstance(value, int):
        return max(1, (value or 0).bit_length())
    if isinstance(value, float | random.Random | range):
        return WORD
    if isinstance(value, str):
        return 8 * len(value)
    with contextlib.suppress(TypeError, ValueError):
        return 8 * memoryview(value).nbytes  # type: ignore[arg-type]
    return None
