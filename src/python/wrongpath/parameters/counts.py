"""Counts and durations that options take."""

from collections.abc import Callable

from wrongpath.errors import RequestError
from wrongpath.parameters.kinds import COUNTS, Integer
from wrongpath.parameters.numbers import Ambiguous, rises, split_numbers

MOST = 10**15
SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "k": 1000}


def parse_count(option: str, text: str, least: int = 1) -> int:
    """Such as 2500000, 2,500,000, 2.5e6 or 2.5M."""
    return _read(Integer(least, MOST, COUNTS), option, text)


def parse_seconds(option: str, text: str) -> int:
    """Such as 90, 90s, 5m or 1.5h."""
    if text.strip().endswith("M"):  # a count's suffix for a million
        raise RequestError(
            f"{option}: {text} is ambiguous: write {text.strip()[:-1]}min, or seconds"
        )
    return _read(Integer(1, MOST, SECONDS), option, text)


def parse_numbers(
    option: str, text: str, kind: Integer, notice: Callable[[str], object]
) -> list[int]:
    """Values with commas between them."""

    def parse(word: str) -> int:
        words.append(word)
        return kind.parse(word)

    words: list[str] = []
    try:
        return split_numbers(text, parse, lambda said: notice(f"{option}: {said}"))
    except Ambiguous as error:
        raise RequestError(f"{option}: {error}") from None
    except ValueError:
        raise RequestError(f"{option} must be {kind.expected}, not {words[-1]!r}") from None


def parse_positions(option: str, text: str, notice: Callable[[str], object]) -> list[int]:
    """One count, which may have commas in it, or several."""
    kind = Integer(0, MOST, COUNTS)
    try:
        position = kind.parse(text)
    except ValueError:
        return parse_numbers(option, text, kind, notice) or [_read(kind, option, text)]
    if rises(words := text.strip().split(",")):
        each = " ".join(f"{option} {word}" for word in words)
        raise RequestError(f"{option} {text} is ambiguous: write {option} {position}, or {each}")
    return [position]


def _read(kind: Integer, option: str, text: str) -> int:
    number = kind.read(option, text)
    assert isinstance(number, int)
    return number
