"""Reads the values of --vary."""

import re
from collections.abc import Sequence

from wrongpath.cli import say
from wrongpath.errors import RequestError
from wrongpath.experiments.sweep import OF_A_POLICY, SEED
from wrongpath.parameters.counts import MOST, parse_numbers
from wrongpath.parameters.kinds import COUNTS, Integer, Value
from wrongpath.parameters.profile import kind_of

COUNT = Integer(0, MOST, COUNTS)


def parse_grid(assignments: list[str]) -> dict[str, list[Value | float]]:
    if not assignments:
        raise RequestError("a sweep needs at least one --vary KEY=A,B,C")
    grid: dict[str, list[Value | float]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        family, dot, name = key.strip().partition(".")
        key = family.lower() + dot + (name if family.lower() + dot == OF_A_POLICY else name.lower())
        values = _values(key, text) if equals and text.strip(", ") else []
        if not values or key in grid:
            raise RequestError(f"--vary takes KEY=A,B,C, once for each key, not {assignment!r}")
        grid[key] = list(dict.fromkeys(values))
    return grid


def _values(key: str, text: str) -> Sequence[Value | float]:
    if key.startswith(OF_A_POLICY):
        return _options_values(key, text)
    kind = COUNT if key == SEED else kind_of(key)
    if isinstance(kind, Integer):
        return parse_numbers(key, text, kind, say)
    # A list is one value if it is in brackets.
    words = re.findall(r"\s*\[[^]]*\]|[^,]+", text)
    return [kind.read(key, word.strip()) for word in words if word.strip()]


def _options_values(key: str, text: str) -> Sequence[Value | float]:
    """Only the policy knows an option's type, so numbers are told by their looks."""
    words = [word.strip() for word in text.split(",") if word.strip()]
    if all(re.fullmatch(r"[-+]?\d*\.?\d+", word) for word in words) and re.search(r"[-.]", text):
        return [float(word) if "." in word else int(word) for word in words]
    return parse_numbers(key, text, COUNT, say) if all(w[0].isdigit() for w in words) else words
