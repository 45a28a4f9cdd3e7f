"""A policy's file and its options, and what its loader gives back in either language."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from wrongpath import patience
from wrongpath._engine import Predictor
from wrongpath.errors import WrongpathError
from wrongpath.folder import log
from wrongpath.parameters import Profile

REGISTERS = ("eax", "ebx", "ecx", "edx")
LIMIT = "sim.policy_limit_seconds"


class PolicyError(WrongpathError):
    """A policy did not load, raised, or gave a senseless answer. It names the file and line."""


@dataclass(frozen=True)
class Declarations:
    """What a policy changes outside the predictors."""

    spec_ctrl_bits: int = 0
    cpuid: tuple[tuple[int, int, int, int], ...] = ()  # leaf, subleaf, register, bit
    cmdline: str = ""


class LoadedPolicy(Protocol):
    declarations: Declarations

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> int:
        """Makes an instance guard one core. Returns its storage bits."""


@dataclass
class Inputs:
    """All that a policy is made from besides its own text, as it was at one moment."""

    digest: str = ""
    problem: str = ""  # why it cannot be loaded, if that is known already
    # What it has read in this process that the digest does not cover.
    unforeseen: set[str] = field(default_factory=set)

    def are_current(self) -> bool:
        return False

    def contents(self) -> dict[str, bytes]:
        """Of the user's own files among them, by path."""
        return {}


@dataclass(frozen=True)
class PolicyFile:
    name: str  # as results show it
    path: Path
    text: str
    options: tuple[tuple[str, str], ...] = ()

    def error(self, line: int, problem: str) -> PolicyError:
        return PolicyError(f"{self.path}:{line}: {problem}")

    def line_of(self, pattern: str) -> int:
        """The first line that matches, or else 1."""
        match = re.search(pattern, self.text, re.MULTILINE)
        return 1 + self.text.count("\n", 0, match.start()) if match else 1

    def set_limit(self, profile: Profile | None, lines: Mapping[str, int]) -> None:
        """Tells whoever watches this process where the hooks are. Loading knows of no profile."""
        places = {name: f"{self.path}:{line}: {name}()" for name, line in lines.items()}
        if profile:
            patience.expect(profile.number(LIMIT), places, f"if it is only slow, raise {LIMIT}")
        else:
            places = dict.fromkeys(lines, f"{self.path}: loading it")
            patience.expect(patience.DEFAULT_SECONDS, places, "do long work in the constructor")


@functools.cache
def warn_once(message: str) -> None:
    log.warning("%s", message)
