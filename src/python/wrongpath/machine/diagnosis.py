"""Puts into words why a guest has stopped, or cannot do what was asked of it."""

from collections.abc import Callable, Mapping

from wrongpath._engine import Stop
from wrongpath.machine.setup import Setup

CONSOLE_TAIL_BYTES, CONSOLE_TAIL_LINES = 16384, 12


def unsupported(setup: Setup, facts: Mapping[str, str]) -> str:
    """What the guest lacks, going by init's report. Empty if it lacks nothing."""
    asked, got = setup.mode, facts.get("mode")
    if asked != 0 and got is None:
        return (
            f"mode {asked} needs wrongpath's kernel patch, and this kernel lacks it; "
            "use Linux's own options, such as --cmdline spectre_v2=ibrs"
        )
    if asked != 0 and got != str(asked):
        return f"this CPU lacks the MSRs that mode {asked} writes"
    if (row := setup.linux_row) and not row.in_force(facts):
        return f"on this CPU Linux does not offer {row.description}"
    return ""


def cause_of_death(stop: Stop, console: bytes, where: Callable[[], str]) -> str:
    """For a machine that cannot go on."""
    _, panicked, rest = console.rpartition(b"Kernel panic - ")
    if panicked:
        cause = rest.partition(b"\n")[0].decode(errors="replace").strip()
        return f"the guest kernel panicked: {cause}"
    if stop == Stop.DEADLOCK:
        return "the guest is deadlocked: every CPU halted with no timer set"
    if stop == Stop.RESET or b"reboot: " in console:
        return "the guest rebooted"
    return f"the guest triple-faulted at {where()}"


def last_words(console: bytes) -> str:
    """The last lines, or those that lead up to a panic."""
    lines = console.decode(errors="replace").splitlines()
    panics = [n for n, line in enumerate(lines) if "Kernel panic" in line]
    return "\n".join(lines[: panics[0] + 1 if panics else None][-CONSOLE_TAIL_LINES:])
