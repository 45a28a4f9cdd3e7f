"""The errors that end a command with one message, and the exit statuses that go with them."""

import difflib
from collections.abc import Collection

BAD_REQUEST = 2
LIMIT_REACHED = 124
SIMULATION_FAILED = 125
INTERRUPTED = 130
OUT_OF_MEMORY = "this machine is out of memory; try fewer --jobs, or smaller caches or RAM"


class WrongpathError(Exception):
    """Something went wrong that the message explains in full."""

    exit_status = SIMULATION_FAILED


class RequestError(WrongpathError):
    """The user asked for something that cannot be done."""

    exit_status = BAD_REQUEST


def hint_for(given: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(given, choices, n=1, cutoff=0.7)
    return f" (did you mean {close[0]}?)" if close else ""


def unknown(what: str, given: str, choices: Collection[str]) -> RequestError:
    """The error for a name that is not among `choices`."""
    hint = hint_for(given, choices)
    return RequestError(f"unknown {what} {given!r}{hint}; choose from {', '.join(choices)}")


def choose(what: str, given: str, choices: Collection[str]) -> str:
    """The choice that `given` names, ignoring case and surrounding blanks."""
    for choice in choices:
        if choice.lower() == given.strip().lower():
            return choice
    raise unknown(what, given, choices)
