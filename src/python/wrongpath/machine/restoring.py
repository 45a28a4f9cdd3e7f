"""What may differ between the setup that saved a checkpoint and the one that goes on from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wrongpath.errors import RequestError
from wrongpath.guest.job import Job
from wrongpath.machine.setup import Setup
from wrongpath.parameters import Profile
from wrongpath.parameters.param import Trait
from wrongpath.parameters.schema import keys_with
from wrongpath.traits import Field, Settled, fields_of

FIXED = keys_with(Trait.FIXED)
TOPOLOGY = ("cores", "threads")
IRRELEVANT_TO_TIMING = keys_with(Trait.UNTIMED)


def continued(saved: Setup, asked: Setup, started: bool, of_another_model: bool) -> Setup:
    """`asked`, with all that the guest has already seen. An error's text follows a file's name.

    A settled field that `asked` leaves at its default is the checkpoint's own. So is the job,
    whose files are in the guest's memory.
    """
    if any(getattr(asked, name) != getattr(saved, name) for name in TOPOLOGY):
        raise RequestError(
            f"has {saved.cores} cores of {saved.threads} threads; "
            "a restore cannot change the topology"
        )
    seen: dict[str, Any] = {"job": saved.job, "secret": saved.secret}
    for field in fields_of(Setup):
        if is_settled(field, started) and field.name not in seen:
            seen[field.name] = field.of(saved)
            if field.of(asked) not in (field.of(saved), field.default):
                raise RequestError(
                    f"has {field.name}={field.of(saved)!r}, which a restore cannot change"
                )
    profile = _continued_profile(saved.profile, asked.profile, of_another_model)
    return replace(asked, profile=profile, **seen)


def changed(saved: Setup, changes: Mapping[str, Any]) -> Setup:
    """By the names of its fields."""
    own = {field.name: field.of(saved) for field in fields_of(Setup) if field.name != "job"}
    for name in changes.keys() & {"job", *(field.name for field in fields_of(Job))}:
        raise RequestError(f"a restore cannot change {name}: the checkpoint has its own")
    return Setup.of(saved.job, own | dict(changes))


def is_settled(field: Field, started: bool = True) -> bool:
    moments = (Settled.AT_BOOT, Settled.AT_START) if started else (Settled.AT_BOOT,)
    return field.traits.inherited and field.traits.settled in moments


def timing_differences(one: Profile, other: Profile) -> list[str]:
    values = other.as_loaded().values()
    keys = [key for key, value in one.as_loaded().values().items() if value != values[key]]
    return [key for key in keys if key not in IRRELEVANT_TO_TIMING]


def _continued_profile(saved: Profile, asked: Profile, of_another_model: bool) -> Profile:
    if asked.setting("system.memory").mark == "default":
        asked = asked.changed({"system.memory": saved["system.memory"]})
    if of_another_model and all(asked[key] == saved[key] for key in keys_with(Trait.NAMES_PART)):
        kept = (key for key in keys_with(Trait.IDENTITY) if asked.setting(key).mark != "set")
        asked = asked.changed({key: saved[key] for key in kept})
    # What the user set comes before what follows from that.
    for key in sorted(timing_differences(saved, asked), key=lambda key: saved[key] == asked[key]):
        if key in FIXED:
            raise RequestError(
                f"has {key}={saved[key]}; a restore cannot change CPUID, the clocks or the size "
                "of RAM"
            )
    return asked
