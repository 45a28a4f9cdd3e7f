"""What a program printed, as hashes by which two rows are compared."""

import hashlib
import io
from typing import Any, BinaryIO

from wrongpath.experiments.results import Output


class Hashed(io.BytesIO):
    """Passes all on to another stream."""

    def __init__(self, target: BinaryIO) -> None:
        self._target, self._hash, self._length = target, hashlib.sha256(), 0
        self._starts: dict[int, str] = {}

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        while rest:
            boundary = 1 << self._length.bit_length()
            piece, rest = rest[: boundary - self._length], rest[boundary - self._length :]
            self._hash.update(piece)
            self._length += len(piece)
            if self._length == boundary:
                self._starts[boundary] = self._hash.hexdigest()[:20]
        return self._target.write(data)

    def output(self, cut_short: bool = False) -> Output:
        starts = self._starts if cut_short else None
        return Output(length=self._length, hash=self._hash.hexdigest()[:20], starts=starts)


def differ(one: Output | None, other: Output | None) -> bool:
    """Two runs that were cut short may have got unequally far."""
    if not (one and other):
        return False
    if one.starts is None or other.starts is None or one.length == other.length:
        return one.hash != other.hash
    return any(other.starts.get(length, own) != own for length, own in one.starts.items())
