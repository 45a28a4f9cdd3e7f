"""The hooks, and which of a policy's subscriptions and members could never have an effect."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wrongpath._engine import BRANCH_KINDS, STRUCTURES
from wrongpath.policies.base import INDIRECT
from wrongpath.policies.file import PolicyError, warn_once

SUBSCRIBING = ("shape", "allow", "train")
EVENTS = (
    "spec_ctrl_written",
    "pred_cmd_written",
    "privilege_changed",
    "address_space_changed",
    "vm_entered",
    "vm_exited",
)
RESOLVED = "branch_resolved"
OF_SPECULATION = (RESOLVED, "speculative_load", "speculative_store")
HOOKS = (*SUBSCRIBING, "rsb_underflow", *EVENTS, *OF_SPECULATION)
DECLARATIONS = ("replaces", "spec_ctrl_bits", "cpuid", "cmdline")
CONTROLS = ("flush", "charge", "count", "counter", "set_history", "restore_directions")

# The kinds of branch that have to do with each structure.
USERS = {
    "direction": {"conditional"},
    "btb": set(BRANCH_KINDS[1:]),
    "indirect": set(INDIRECT),
    "rsb": {"call", "indirect_call", "return"},
    "history": set(BRANCH_KINDS[1:]),
}
# Where a hook hears of only some of those: which, and why.
NARROWER: dict[tuple[str, str], tuple[set[str], str]] = {
    ("train", "rsb"): ({"call", "indirect_call"}, "it is calls that train the RSB"),
    ("allow", "rsb"): ({"return"}, "it is returns that the RSB predicts"),
    ("allow", "history"): (set(), "the history has no entries to match; use train() or shape()"),
    (RESOLVED, "history"): (set(), "the history predicts nothing by itself"),
    (RESOLVED, "rsb"): ({"return"}, "it is returns that the RSB predicts"),
    (RESOLVED, "btb"): (
        USERS["btb"] - {"conditional"},
        'a conditional branch is under "direction"',
    ),
}
EVENT_LIKE = re.compile(rf"^(on|before|after|{'|'.join(SUBSCRIBING)})(_|[A-Z])|[a-z]ed$")
HOOK_ARGUMENTS = re.compile(r"\b(query|entry|key|now|domain|q|e)\b", re.IGNORECASE)


def unheard(hook: str, mask: int) -> str:
    """Why a subscription would not do what it says, if it would not."""
    heard = False
    for row, structure in enumerate(STRUCTURES):
        asked = {kind for n, kind in enumerate(BRANCH_KINDS) if mask >> 8 * row + n & 1}
        kinds, why = NARROWER.get((hook, structure), (USERS[structure], ""))
        if asked & USERS[structure] and not asked & kinds:
            return f"{hook}() would never be called for {structure!r}: {why}"
        heard |= bool(asked & kinds)
    if heard:
        return ""
    return f"{hook}() would never be called: no such kind of branch uses those structures"


@dataclass(frozen=True)
class Unused:
    """A member of a policy's class that is no hook, and that none of the user's code mentions."""

    name: str
    place: str  # the file and the line
    parameters: str | None = None  # of a method
    acts: bool = False  # it uses one of CONTROLS
    inner: bool = False  # it is private or static, or belongs to a base that others may share


def resembled(name: str, known: Sequence[str]) -> str | None:
    """The one of which the name seems a misspelling."""
    plain = {each.replace("_", ""): each for each in known}
    word = name.removeprefix("on_").replace("_", "").lower()
    near = difflib.get_close_matches(word, plain, n=1, cutoff=0.8)
    return plain[near[0]] if near else None


def judge(members: Iterable[Unused], methods: Sequence[str], has_hooks: bool) -> list[str]:
    """Refuses one that was meant for the engine, and returns warnings about the rest."""
    warnings = []
    for member in members:
        name, is_method = member.name, member.parameters is not None
        fact = f"{member.place}: nothing {f'calls {name}()' if is_method else f'reads {name}'}"
        near = resembled(name, methods if is_method else DECLARATIONS)
        if near and not (member.inner and name.startswith("_") and near in HOOKS and has_hooks):
            advice = f"the hook is {near}()" if is_method else f"the attribute is {near}"
            raise PolicyError(f"{fact}; {advice}")
        if member.inner:
            continue
        if not is_method:
            warnings.append(f"{fact}, so it has no effect")
        elif (
            member.acts
            or not has_hooks
            or EVENT_LIKE.search(name)
            or HOOK_ARGUMENTS.search(member.parameters or "")
        ):
            raise PolicyError(
                f"{fact}, and there is no such hook; the hooks are {', '.join(HOOKS)}. "
                "If it is a spare helper, make it private or remove it"
            )
        else:
            warnings.append(f"{fact}, and there is no such hook")
    return warnings


def warn_of(warnings: Iterable[str]) -> None:
    for warning in warnings:
        warn_once(warning)
