"""What is declared about a parameter. Code goes by this, and never by the start of a key."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from wrongpath.parameters.kinds import Kind, Value


class Trait(enum.Flag):
    """A parameter with none is part of the microarchitecture, which the boot never consults."""

    BOOTS = enum.auto()  # the boot depends on it, and not only through CPUID
    FIXED = enum.auto()  # the guest has seen it, so a restore cannot change it
    IDENTITY = enum.auto()  # a guest keeps what it saw, even if the profile is corrected later
    NAMES_PART = enum.auto()
    UNTIMED = enum.auto()  # it changes nothing that caches and predictors hold


IDENTITY = Trait.BOOTS | Trait.FIXED | Trait.IDENTITY
PART = IDENTITY | Trait.NAMES_PART
PLATFORM = Trait.BOOTS | Trait.FIXED
HOST = Trait.BOOTS | Trait.UNTIMED


@dataclass(frozen=True)
class Param:
    kind: Kind
    description: str
    default: Value | None = None  # without one, every profile must give a value
    traits: Trait = Trait(0)  # noqa: RUF009
    # The values that take nothing away from a wrong path. So where profiles are in doubt, they can
    # all be tried in one run, which their opposites would spoil.
    exposing: tuple[Value, ...] = ()
    # Values that may open one leak and close another. Each gets a run of its own.
    diverting: tuple[Value, ...] = ()
    # The values that make a CPU immune to something, and what a verdict's control has instead.
    immunities: Mapping[Value, Value] = field(default_factory=dict)
    # Immunities that only a second control goes without, since their flaws can spoil other attacks.
    last_immunities: Mapping[Value, Value] = field(default_factory=dict)
