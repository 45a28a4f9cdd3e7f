"""Why a wrong path that leaks without protection does not leak with it."""

from dataclasses import replace

import numpy as np

from wrongpath.explaining.narration import STRUCTURES, Narrator
from wrongpath.explaining.story import Step
from wrongpath.explaining.thunks import thunk
from wrongpath.machine.events import Event, Flag, Kind, has
from wrongpath.recording.episodes import NEARBY, Episode

PRESENT = 1  # in a page fault's error code
OWN_END = "the wrong path's own end"


def obstacle(here: Episode, control: Episode) -> tuple[list[Step], str]:
    """The steps up to the one that fails, and the name of what made it fail."""
    leaked = control[control.start]
    if leaked.has(Flag.PHANTOM):
        return _of_phantom(here, control)
    narrator = Narrator(here)
    steps = [narrator.delay()]
    if leaked.kind == Kind.PREDICTION:
        trained = control.training()
        same = None
        if trained is not None:
            fields = ("kind", "pc", "address")
            same = here.last_before(
                np.logical_and.reduce(
                    [here.events[f] == control.events[trained][f] for f in fields]
                )
            )
            steps.insert(0, None if same is None else narrator.training(same))
        if _is_direct_now(narrator.start, leaked.structure):
            failure, stopped_by = thunk(narrator, leaked)
            return [step for step in (*steps, failure) if step], stopped_by
        text, stopped_by = _misdirection(narrator, leaked.address, leaked.structure, same)
        title = "Misprediction"
    elif leaked.kind == Kind.FAULT:
        title, (text, stopped_by) = "Forwarding", _fault(narrator)
    else:
        title, (text, stopped_by) = "Store bypass", _bypass(narrator)
    if not text:
        steps += [narrator.opening(), narrator.wrong_path()]
        read = here.secret[here.start + 1 : here.end].any()
        title, stopped_by = "Cache fill", OWN_END
        text = f"The wrong path is squashed before it {'uses' if read else 'reads'} the secret."
        path = here.events[here.start + 1 : here.end]
        if len(held := path[has(path, Flag.HELD) & has(path, Flag.LOADS | Flag.STORES)]):
            stopped_by, place = _policy(here), narrator.place(int(held[0]["pc"]))
            text = f"The access at {place} is held back while it is speculative, and is squashed."
    steps.append(
        Step(
            title=title,
            cycle=0 if title != "Cache fill" else narrator.squash,
            text=text,
            failed=True,
        )
    )
    return [step for step in steps if step], stopped_by


def _of_phantom(here: Episode, control: Episode) -> tuple[list[Step], str]:
    """`here` is at a branch near the phantom."""
    leaked, profile = control[control.start], here.simulation.setup.profile
    wanted = Narrator(control)
    text = (
        f"Without protection, the BTB takes there to be a branch at {wanted.place(leaked.pc)}, "
        f"and sends fetch to {wanted.place(leaked.address)}. "
    )
    first = max(0, here.start - NEARBY)
    near = here.events[first : here.start + NEARBY]
    same = has(near, Flag.PHANTOM) & (near["pc"] == leaked.pc) & (near["kind"] == Kind.PREDICTION)
    position = first + int(np.argmax(same)) if same.any() else here.start
    met = here[position]
    barrier = here.last_before(here.events["kind"] == Kind.PRED_CMD)
    if met.has(Flag.PHANTOM) and met.has(Flag.MADE):
        narrator = Narrator(replace(here, start=position))
        text = "The decoders put fetch right before the gadget's load can issue."
        failure = Step(title="Cache fill", cycle=narrator.squash, text=text, failed=True)
        steps = [narrator.training(), narrator.opening(), failure]
        return [step for step in steps if step], "btb.phantom_cycles"
    if met.has(Flag.PHANTOM) and met.words:
        stopped_by, cause = met.words, f"An entry matches, but {met.words} withholds it."
    elif not profile["btb.phantoms"]:
        stopped_by, cause = "btb.phantoms", "This CPU follows no branch that is not there."
    elif barrier is not None:
        stopped_by, cause = "IBPB", "An IBPB has removed the entry."
    else:
        stopped_by, cause = _differences(here), "Here the training does not reach it."
    return [Step(title="Phantom", cycle=0, text=text + cause, failed=True)], stopped_by


def _is_direct_now(start: Event, table: str) -> bool:
    return start.kind != Kind.PREDICTION or (
        table != "direction" and start.structure == "direction"
    )


def _misdirection(
    narrator: Narrator, gadget: int, table: str, trained: int | None
) -> tuple[str, str]:
    start, here = narrator.start, narrator.episode
    lead = f"{narrator.victim()}."
    wanted = f"Without protection {STRUCTURES[table]} sends it to {narrator.place(gadget)}."
    if start.has(Flag.MADE) and start.address == gadget:
        return "", ""
    went = (
        f"Fetch goes to {narrator.place(start.address)}"
        if start.has(Flag.MADE)
        else f"Fetch waits {start.complete - narrator.origin} cycles for the real target"
    )
    since = here.events[trained or 0 : here.start]
    if start.words:
        cause = f"An entry matches, but {start.words} withholds it."
        return f"{lead} {wanted} {cause} {went}.", start.words
    barriers = since[(since["kind"] == Kind.PRED_CMD) & (since["cpu"] == start.cpu)]
    if len(barriers) and (trained is not None or start.has(Flag.FLUSHED)):
        cycle = int(barriers[-1]["fetch"]) - narrator.origin
        return (
            f"{lead} {wanted} The IBPB at cycle {cycle:+,} has removed the entry. {went}.",
            "IBPB",
        )
    of_a_guest = table == "rsb" and trained is not None and here[trained].machine != start.machine
    if of_a_guest and start.structure == "rsb" and start.has(Flag.MADE):
        return f"{lead} {wanted} The host has made a call since the exit. {went}.", "RSB filling"
    if of_a_guest and not here.simulation.setup.policy:
        return f"{lead} {wanted} The exit has emptied the RSB. {went}.", "IBRS at the exit"
    if start.has(Flag.FLUSHED):
        stopped_by = "the policy" if here.simulation.setup.policy else "IBRS, which erases here"
        return f"{lead} {wanted} The entry has been flushed. {went}.", stopped_by
    if table == start.structure == "rsb" and start.has(Flag.OTHER_PRIVILEGE):
        return f"{lead} {wanted} The kernel has filled the RSB since. {went}.", "RSB filling"
    return f"{lead} {wanted} Here the training does not reach it. {went}.", _differences(here)


def _fault(narrator: Narrator) -> tuple[str, str]:
    start, here = narrator.start, narrator.episode
    if here.secret[here.start + 1 : here.end].any():
        return "", ""
    lead = (
        f"The load at {narrator.place(start.pc)} faults on {start.address:#x}, and yields nothing:"
    )
    if start.detail & PRESENT:
        return f"{lead} this CPU forwards no data from a faulting load.", "isolation.faulting_loads"
    return f"{lead} user mode's page tables do not map that address at all.", "PTI"


def _bypass(narrator: Narrator) -> tuple[str, str]:
    profile = narrator.episode.simulation.setup.profile
    stopped_by = "SSBD" if profile["core.store_bypass"] == "predicted" else "core.store_bypass"
    return (
        f"The load at {narrator.place(narrator.start.pc)} waits for the address of the "
        "older store.",
        stopped_by,
    )


def _policy(here: Episode) -> str:
    policy = here.simulation.setup.policy
    return f"the policy {policy and policy.name}"


def _differences(here: Episode) -> str:
    """All that a control turns off."""
    setup = here.simulation.setup
    named = {
        _policy(here): setup.policy,
        f"Linux's {setup.linux}": setup.linux,
        setup.cmdline: setup.cmdline not in ("", "norandmaps"),
        f"the host's {setup.host_cmdline}": setup.host_cmdline,
        f"mode {setup.mode}": setup.mode,
    }
    return (
        " or ".join(name for name, chosen in named.items() if chosen) or "this CPU's own predictors"
    )
