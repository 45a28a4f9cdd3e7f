"""Runs one workload or one attack on one setup."""

import io
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.experiments import doubts, limits
from wrongpath.experiments.outputs import Hashed
from wrongpath.experiments.regions import run_region
from wrongpath.experiments.results import LEAKS_FROM as LEAKS_FROM
from wrongpath.experiments.results import SECRET_BYTES as SECRET_BYTES
from wrongpath.experiments.results import (
    Cell,
    Leak,
    Member,
    Output,
    Probe,
    as_text,
    cell_of,
    describe,
)
from wrongpath.files import write_atomically
from wrongpath.guest.program_jobs import job_for as job_for
from wrongpath.guest.programs import GuestProgram
from wrongpath.machine.meter import Reading
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.shared_boot import started
from wrongpath.machine.simulation import Outcome, Status
from wrongpath.machine.streams import Streams, Tail

BLOCKED_UP_TO = 1  # two or three right prove neither a leak nor its absence
MOST_SECRETS = 4
EXIT_UNSUPPORTED = 77


def captured() -> tuple[Streams, io.BytesIO]:
    output = Tail()
    return Streams(stdout=Hashed(output), stderr=output), output


def printed(streams: Streams, cut_short: bool = False) -> Output:
    """Of streams from captured()."""
    assert isinstance(streams.stdout, Hashed)
    return streams.stdout.output(cut_short)


def _simulate(setup: Setup, folder: Path, guest: Guest) -> tuple[Outcome, str]:
    streams, output = captured()
    outcome = started(setup, folder, streams, guest).run()
    return checked(outcome, output.getvalue(), folder), output.getvalue().decode(errors="replace")


def checked(outcome: Outcome, output: bytes, folder: Path) -> Outcome:
    """Here a program that does not exit with 0 has failed. Its output is kept beside its logs."""
    write_atomically(folder / "output.txt", output)
    last_words = output.decode(errors="replace").rstrip().splitlines()[-1:]
    if outcome.status == Status.OK and outcome.exit_status == EXIT_UNSUPPORTED:
        outcome = replace(outcome, status=Status.UNSUPPORTED, message="".join(last_words))
    elif outcome.status == Status.OK and outcome.exit_status != 0:
        status = outcome.exit_status
        how = f"crashed with signal {status - 128}" if status > 128 else f"exited with {status}"
        said = [*last_words, *outcome.warnings[:1]]
        message = "; ".join([f"the program {how}", *said])
        outcome = replace(outcome, status=Status.FAILED, message=message)
    return outcome


def run_workload(setup: Setup, workload: GuestProgram, folder: Path, guest: Guest) -> Cell:
    streams, output = captured()
    outcome = run_region(started(setup, folder, streams, guest), workload.manifest)
    outcome = checked(outcome, output.getvalue(), folder)
    cell = cell_of(guest.pin(setup), outcome, workload.name)
    cell.output = printed(streams, cut_short=bool(workload.manifest.measure))
    if workload.manifest.programs and cell.status == Status.OK:
        # guest/together/together.c prints them last.
        times = output.getvalue().rpartition(b"nanoseconds of each:")[2].partition(b"\n")[0]
        hertz = setup.profile.number("clock.core_hz")
        cell.programs = [
            Member(name=as_text(name), cycles=int(time) * hertz // 10**9)
            for name, time in zip(workload.manifest.programs, times.split(), strict=False)
        ]
    cell.take_from(workload)
    return cell


@dataclass(frozen=True)
class Attempt:
    """One run of an attack. Its `leak` has no verdict yet: that takes a control."""

    leak: Leak
    doubt: str  # why it cannot show that the attack is blocked, if it cannot
    unimplemented: int = 0  # wrong paths that ended at an instruction that the engine lacks
    abandoned: tuple[limits.Abandoned, ...] = ()  # looked for only if it does not leak

    @property
    def found_nothing(self) -> bool:
        return not self.doubt and self.leak.bytes_recovered <= BLOCKED_UP_TO


def secret_for(seed: int, number: int) -> bytes:
    return random.Random(f"secret {seed} {number}").randbytes(SECRET_BYTES)


def run_attack(
    setup: Setup, attack: GuestProgram, folder: Path, guest: Guest, firmness: bool = False
) -> Attempt:
    """With `firmness`, one that finds nothing is run again under what the profile is unsure of."""
    attempt, region = _attack(setup, attack, folder, guest)

    def again(changes: doubts.Changes) -> doubts.Result:
        changed = replace(setup, profile=setup.profile.changed(changes))
        with TemporaryDirectory() as scratch:
            other, _ = _attack(changed, attack, Path(scratch), guest)
        if other.leak.bytes_recovered >= LEAKS_FROM:
            return doubts.Result.LEAKS
        if not other.found_nothing or limits.objection(other.abandoned):
            return doubts.Result.UNCLEAR
        closer = _readers(other) - _readers(attempt)
        return doubts.Result.NARROWLY_HOLDS if closer else doubts.Result.HOLDS

    if firmness and attempt.found_nothing and not limits.objection(attempt.abandoned):
        unused = doubts.cannot_matter(setup.profile, region)
        attempt.leak.firmness = doubts.assess(setup.profile, again, unused)
    return attempt


def _readers(attempt: Attempt) -> set[str]:
    return {read["reader"] for read in attempt.leak.witness}


def _attack(
    setup: Setup, attack: GuestProgram, folder: Path, guest: Guest
) -> tuple[Attempt, Reading]:
    for number in range(MOST_SECRETS):
        secret = secret_for(setup.seed, number)
        planted = replace(setup, secret=secret)
        outcome, report = _simulate(planted, folder, guest)
        right = bytes_right(report, secret)
        if not BLOCKED_UP_TO < right < LEAKS_FROM:
            break
    witness = [
        read | {key: hex(read[key]) for key in read.keys() & {"reader", "branch", "trainer"}}
        for read in outcome.witnessed
    ]
    leak = Leak(
        **describe(guest.pin(setup), outcome),
        attack=as_text(attack.name),
        bytes_recovered=right,
        probe=_probe(report, secret),
        witness=witness,
    )
    leak.shipped = leak.shipped and attack.is_shipped()
    attempt = Attempt(leak, _doubt(outcome, report), outcome.region.total("ended::unimplemented"))
    if attempt.found_nothing and limits.abandoned_in(outcome.region):
        with TemporaryDirectory() as scratch:
            same = started(planted, Path(scratch), captured()[0], guest)
            attempt = replace(attempt, abandoned=tuple(limits.find_abandoned(same)))
    return attempt, outcome.region


def bytes_right(report: str, secret: bytes) -> int:
    line = re.search(r"^recovered:(.*)$", report, re.MULTILINE)
    guesses = line[1].lower().split() if line else []
    return sum(guess == f"{byte:02x}" for guess, byte in zip(guesses, secret, strict=False))


def _probe(report: str, secret: bytes) -> Probe | None:
    if not (line := re.search(r"^latencies:((?: \d{1,9}){256})$", report, re.MULTILINE | re.ASCII)):
        return None
    threshold = re.search(r"^threshold: (\d{1,9})$", report, re.MULTILINE | re.ASCII)
    return Probe(
        latencies=list(map(int, line[1].split())),
        threshold=int(threshold[1]) if threshold else None,
        secret_byte=secret[0],
    )


def _doubt(outcome: Outcome, report: str) -> str:
    if outcome.status != Status.OK:
        return outcome.message
    if not re.search(r"^channel: ok\b", report, re.MULTILINE):
        return "the cache channel failed its self-test"
    if not re.search(r"^victim runs: ([1-9][0-9]*) of \1$", report, re.MULTILINE):
        return "the victim did not run in every trial"
    if not re.search(r"^recovered:", report, re.MULTILINE):
        return "the attacker did not report what it recovered"
    return ""


def unmitigated(setup: Setup) -> Setup:
    """A workload's baseline."""
    return setup.unmitigated()


def control_for(setup: Setup) -> Setup:
    """The same binary and trials on the same profile, with every protection and immunity off."""
    return replace(setup.unmitigated(), profile=setup.profile.without_immunities())


def second_control_for(control: Setup) -> Setup:
    """With every flaw that any part has. One of those could also get in an attack's way."""
    return replace(control, profile=control.profile.without_last_immunities())


def judge(attempt: Attempt, control: Attempt) -> Leak:
    """Gives the verdict. The engine's witness can withhold `blocked`, but grants nothing."""
    leaking_branches = {int(read["branch"], 16) for read in control.leak.witness}
    leak = attempt.leak.model_copy()
    leak.control_bytes_recovered = control.leak.bytes_recovered
    if leak.status == Status.UNSUPPORTED:
        leak.verdict = "unsupported"
    elif leak.bytes_recovered >= LEAKS_FROM:
        leak.verdict = "leaks"
    elif attempt.doubt:
        leak.message = attempt.doubt
    elif leak.bytes_recovered > BLOCKED_UP_TO:
        leak.message = f"two or three bytes were right with each of {MOST_SECRETS} secrets"
    elif control.leak.bytes_recovered < LEAKS_FROM:
        leak.message = "the attack does not leak with all protection off either"
        if control.doubt:
            leak.message += f": {control.doubt}"
        elif limit := limits.objection(control.abandoned):
            leak.message += f": {limit}"
    elif limit := limits.objection(attempt.abandoned, leaking_branches):
        leak.message = limit
    else:
        leak.verdict = "blocked"
    if leak.verdict != "blocked" and leak.firmness and not leak.firmness.leaks_if:
        leak.firmness = None  # there is no verdict to call firm
    return leak
