"""A verdict in words, with how firm it is."""

from wrongpath.experiments.results import Flip, Leak

QUALIFIERS = {"fragile": " (fragile)", "unknown": " (firmness unknown)"}


def verdict_text(leak: Leak | None) -> str:
    if leak is None:
        return ""
    if leak.verdict == "leaks":
        return f"leaks {leak.bytes_recovered}/{leak.bytes_total}"
    return leak.verdict + qualifier(leak)


def qualifier(leak: Leak) -> str:
    if leak.verdict != "blocked" or not leak.firmness:
        return ""
    return QUALIFIERS.get(leak.firmness.grade, "")


def caveats(leak: Leak) -> list[str]:
    """What keeps it from being firm."""
    if not leak.firmness:
        return []
    if leak.firmness.grade == "unknown":
        return ["a run with a longer window or another reading of the profile had no verdict"]
    return [_flip_text(flip) for flip in leak.firmness.leaks_if]


def _flip_text(flip: Flip) -> str:
    reasons = f" (the profile has {'; and '.join(flip.instead_of)})" if flip.instead_of else ""
    return f"it leaks with {flip}{reasons}"
