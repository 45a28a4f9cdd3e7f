"""SimPoint 3.2's files: basic-block vectors (.bb), and the chosen points (.simpts, .weights)."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wrongpath.errors import RequestError
from wrongpath.files import LARGEST_TEXT, read_text, write_atomically

MOST_BLOCKS = 2**22
PAIRS = re.compile(r"(?:\s*+:\d{1,18}+:\d{1,18}+)++")
WEIGHT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Vector:
    """One interval: the instructions executed in each block. Blocks count from 1."""

    blocks: NDArray[np.int64]
    counts: NDArray[np.int64]

    def line(self) -> str:
        pairs = np.column_stack([self.blocks, self.counts]).ravel().tolist()
        return "T" + ":%d:%d " * len(self.blocks) % tuple(pairs) + "\n"


@dataclass(frozen=True)
class Point:
    interval: int
    cluster: int
    weight: float


def read_vectors(path: Path) -> Iterator[Vector]:
    """From a .bb file, which may be compressed with gzip."""
    found = False
    for number, line in _lines(path):
        where = f"{path}: line {number}"
        if not (line.startswith("T") and PAIRS.fullmatch(line, 1)):
            raise RequestError(f"{where}: expected T and then :BLOCK:COUNT pairs")
        pairs = np.array(line[1:].replace(":", " ").split(), dtype=np.int64)
        vector = Vector(pairs[0::2], pairs[1::2])
        if not 1 <= vector.blocks.min() <= vector.blocks.max() <= MOST_BLOCKS:
            raise RequestError(f"{where}: blocks must be numbered from 1 to {MOST_BLOCKS:,}")
        if not vector.counts.any():
            raise RequestError(f"{where}: the interval has no instructions")
        found = True
        yield vector
    if not found:
        raise RequestError(f"{path} has no intervals")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            wide = stream.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
            text = io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", errors="replace")
            for number, line in enumerate(iter(lambda: text.readline(LARGEST_TEXT), ""), start=1):
                if len(line) == LARGEST_TEXT:
                    raise RequestError(f"{path}: line {number} exceeds {LARGEST_TEXT:,} characters")
                if content := line.partition("#")[0].strip():
                    yield number, content
    except (OSError, EOFError, zlib.error) as error:
        raise RequestError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def write_points(points: list[Point], stem: Path) -> None:
    """Writes STEM.simpts and STEM.weights."""
    simpts = "".join(f"{point.interval} {point.cluster}\n" for point in points)
    weights = "".join(f"{point.weight:.9g} {point.cluster}\n" for point in points)
    write_atomically(stem.with_name(f"{stem.name}.simpts"), simpts.encode())
    write_atomically(stem.with_name(f"{stem.name}.weights"), weights.encode())


def read_points(simpts: Path) -> list[Point]:
    """From a .simpts or .simpoints file and the .weights beside it, joined on the cluster.

    SimPoint's -coveragePct 0.9 keeps the largest clusters alone, and adds .lpt0.9 to both names.
    """
    weights_path, coverage = simpts.with_suffix(".weights"), 1.0
    if subset := re.fullmatch(r"(.*?)[^.]+\.lpt([01](?:\.\d+)?)", simpts.name):
        weights_path = simpts.with_name(f"{subset[1]}weights.lpt{subset[2]}")
        coverage = float(subset[2])
    intervals = _by_cluster(simpts, r"\d{1,12}", "INTERVAL")
    weights = _by_cluster(weights_path, r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", "WEIGHT")
    if unmatched := intervals.keys() ^ weights.keys():
        raise RequestError(
            f"cluster {min(unmatched)} is in only one of {simpts} and {weights_path}"
        )
    points = [Point(int(at), cluster, float(weights[cluster])) for cluster, at in intervals.items()]
    total = sum(point.weight for point in points)
    if not (total and coverage - WEIGHT_TOLERANCE <= total <= 1 + WEIGHT_TOLERANCE):
        expected = f"{coverage:g} to 1" if subset else "1"
        raise RequestError(f"{weights_path}: the weights add up to {total:g}, not {expected}")
    return points


def _by_cluster(path: Path, value: str, name: str) -> dict[int, str]:
    values: dict[int, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if content := line.partition("#")[0].strip():
            match = re.fullmatch(rf"({value})\s+(\d{{1,9}})", content)
            if not match or int(match[2]) in values:
                raise RequestError(
                    f"{path}: line {number}: expected {name} CLUSTER, each cluster once"
                )
            values[int(match[2])] = match[1]
    return values
