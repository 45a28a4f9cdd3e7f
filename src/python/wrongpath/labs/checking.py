"""Checks one student's folder."""

import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.errors import RequestError
from wrongpath.labs import programming
from wrongpath.labs.catalogue import LABS, Ticket, read_ticket
from wrongpath.labs.marks import Attempt, CheckOptions, Marks
from wrongpath.labs.mode_matrix import mode_matrix
from wrongpath.labs.own_ibrs import own_ibrs

CHECKERS = {
    1: programming.cache_channel,
    2: programming.predictor_sizes,
    3: programming.steer_a_branch,
    4: mode_matrix,
    5: own_ibrs,
}


def check_lab(folder: Path, options: CheckOptions | None = None, seed: int | None = None) -> Marks:
    """Without a seed, the secrets are new each time."""
    with TemporaryDirectory() as scratch:
        return check_work(
            folder, read_ticket(folder), options or CheckOptions(), seed, Path(scratch)
        )


def check_work(
    folder: Path, ticket: Ticket, options: CheckOptions, seed: int | None, scratch: Path
) -> Marks:
    attempt = attempt_in(folder, ticket, options, seed, scratch)
    return Marks(ticket.lab, list(CHECKERS[ticket.lab](attempt)))


def attempt_in(
    folder: Path, ticket: Ticket, options: CheckOptions, seed: int | None, scratch: Path
) -> Attempt:
    if options.protected and not LABS[ticket.lab].given:
        raise RequestError(
            f"lab {ticket.lab} chooses its own modes; --mode and --linux are for labs 1 to 3"
        )
    path = folder / LABS[ticket.lab].work
    if not path.is_file():
        raise RequestError(f"{path} is missing")
    return Attempt(
        path, ticket.variant, secrets.randbits(63) if seed is None else seed, options, scratch
    )
