"""Tells what a victim runs in place of the branch that leaks without protection."""

import numpy as np

from wrongpath._engine import disassemble
from wrongpath.explaining.narration import STRUCTURES, Narrator
from wrongpath.explaining.story import Line, Step
from wrongpath.machine.events import Event, Kind, committed, name_of, transient
from wrongpath.machine.memory import PAGE
from wrongpath.policies import INDIRECT
from wrongpath.recording.episodes import NEARBY, Episode

LONGEST_THUNK, MOST_CAPTURED = 12, 4  # instructions


def thunk(narrator: Narrator, leaked: Event) -> tuple[Step, str]:
    """The step that fails, and the name of what makes it fail."""
    here = narrator.episode
    path = _up_to_the_real_branch(here)
    inside = (name_of(here.simulation, here[n]).partition("+")[0] for n in path[1:])
    name = next((each for each in inside if "thunk" in each), "")
    captured = _captured(narrator, path)
    what = "retpoline" if captured else "thunk"
    stopped_by = f"the {what} {name}" if name else "a thunk, such as a retpoline"
    text = (
        f"{narrator.victim()}. Without protection {STRUCTURES[leaked.structure]} sends it to "
        f"{narrator.place(leaked.address)}. Here the kernel has put a direct branch in its place"
    )
    text += f", which leads to {name}." if name else "."
    lines = [*map(narrator.line, path), *captured] if name or captured else []
    if captured:
        text += (
            " That makes a call, overwrites the return address with the real target, and returns. "
            "The RSB predicts a return to just after that call, where a capture loop or a "
            "trap holds the wrong path until the real target is known. "
            "The attacker's entry is never asked for."
        )
        captured[0].note = "the capture loop"
    return Step(title="Misprediction", cycle=0, text=text, failed=True, lines=lines), stopped_by


def _up_to_the_real_branch(here: Episode) -> list[int]:
    """From the victim's branch to the first that takes its target from a register or the stack."""
    events = here.events[: here.start + NEARBY]
    own = np.flatnonzero(committed(events) & (events["cpu"] == here[here.start].cpu))
    first = np.searchsorted(own, here.start, "right") - 1
    path = own[max(0, int(first)) :][:LONGEST_THUNK].tolist()
    for length, position in enumerate(path, start=1):
        if here[position].branch_kind in INDIRECT:
            return list(path[:length])
    return list(path[:1])


def _captured(narrator: Narrator, path: list[int]) -> list[Line]:
    """The wrong path of a return that goes elsewhere than after the thunk's own call."""
    here = narrator.episode
    calls = [here[n] for n in path[1:] if here[n].branch_kind == "call"]
    if not calls or (last := here[path[-1]]).branch_kind != "return":
        return []
    call, first = calls[-1], path[-1] + 1
    loop = call.pc + call.length
    after = here.events[first : first + NEARBY]
    after = after[: np.argmax(np.append(committed(after), True))]
    if after[after["kind"] == Kind.PREDICTION]["address"][:1].tolist() != [loop]:
        return []
    ran = np.flatnonzero(transient(after))[:MOST_CAPTURED].tolist()
    # Today's Linux has a trap there, at which the wrong path stops before anything has run.
    return [narrator.line(first + n) for n in ran] or [
        Line(
            address=loop,
            symbol=name_of(here.simulation, call, loop).partition(" (")[0],
            assembly=disassemble(here.simulation.code_page(call.code)[loop % PAGE :][:15], loop),
            wrong_path=True,
            fetch=last.fetch - narrator.origin,
            issue=None,
            complete=None,
        )
    ]
