"""How to sample. Kept apart, so that a command that does not sample never imports NumPy."""

from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError

INTERVAL = 2_000_000
MAX_K = 30


@dataclass(frozen=True)
class Sampling:
    interval: int = INTERVAL  # user instructions
    max_k: int = MAX_K
    points: Path | None = None  # a .simpts file to use instead of clustering

    def check(self, cpus: int) -> None:
        if cpus > 1:
            raise RequestError(
                "sampling needs a single CPU: with several, timing decides how their instructions "
                "interleave, so an interval is not the same work in every mode"
            )
