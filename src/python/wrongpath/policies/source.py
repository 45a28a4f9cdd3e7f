"""A policy as the user named it. Its code runs only once it is loaded, in the cell's process."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wrongpath._engine import Predictor, PredictorBench
from wrongpath.errors import RequestError, WrongpathError, choose
from wrongpath.files import LARGEST_SOURCE, ROOT, read_text
from wrongpath.guest.cache import digest
from wrongpath.parameters import Profile

SHIPPED = ROOT / "configs" / "spectre" / "policies"
SUFFIXES = (".py", ".cc")
BUILT_IN = "builtin"
REGISTERS = ("eax", "ebx", "ecx", "edx")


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


@dataclass(frozen=True)
class PolicySource:
    name: str  # as results show it
    path: Path
    text: str
    options: tuple[tuple[str, str], ...] = ()

    def load(self) -> LoadedPolicy:
        """Afresh, so that no state passes from one simulation to the next."""
        from wrongpath.policies.in_cpp import CppPolicy
        from wrongpath.policies.in_python import PythonPolicy

        return CppPolicy(self) if self.path.suffix == ".cc" else PythonPolicy(self)

    def headers(self) -> list[bytes]:
        """Those beside a policy in C++, which it may include."""
        beside = sorted(self.path.parent.glob("*.h*")) if self.path.suffix == ".cc" else []
        return [path.read_bytes() for path in beside if path.suffix in (".h", ".hh", ".hpp")]

    def digest(self) -> str:
        return digest([self.text, *self.headers()])

    def storage_bits(self, profile: Profile) -> int:
        return self.load().add_to(PredictorBench(profile.for_engine()).predictor, profile, 0, 0)

    def error(self, line: int, problem: str) -> PolicyError:
        return PolicyError(f"{self.path}:{line}: {problem}")

    def line_of(self, pattern: str) -> int:
        """The first line that matches, or else 1."""
        match = re.search(pattern, self.text, re.MULTILINE)
        return 1 + self.text.count("\n", 0, match.start()) if match else 1


def policy_names() -> list[str]:
    """The worked examples. One in C++ has its suffix in its name."""
    shipped = sorted(path for path in SHIPPED.iterdir() if path.suffix in SUFFIXES)
    return [path.name.removesuffix(".py").replace("_", "-") for path in shipped]


def find_policy(text: str) -> PolicySource | None:
    """From NAME or FILE, each with an optional `:OPTION=VALUE,...`. "builtin" is no policy."""
    match = re.fullmatch(r"(.*?)((?::\s*\w+\s*=[^:/]*)*)", text.strip(), re.DOTALL)
    assert match
    given, options = match[1], _options(match[2])
    path = Path(given)
    if not (path.suffix in SUFFIXES and (path.exists() or given not in policy_names())):
        if "/" in given or path.is_file():
            raise RequestError(f"{given}: a policy's file ends in .py or .cc")
        given = choose("policy", given.replace("_", "-"), [BUILT_IN, *policy_names()])
        if given == BUILT_IN:
            return None
        path = SHIPPED / (given.replace("-", "_") + ("" if "." in given else ".py"))
    chosen = ",".join(map("=".join, options))
    name = Path(given).name.removesuffix(".py") + (chosen and f":{chosen}")
    return PolicySource(name, path, read_text(path, LARGEST_SOURCE), options)


def _options(text: str) -> tuple[tuple[str, str], ...]:
    options = {}
    for word in filter(str.strip, re.split("[:,]", text)):
        name, equals, value = word.partition("=")
        if not equals:
            raise RequestError(f"a policy's option is NAME=VALUE, not {word!r}")
        options[name.strip()] = value.strip()
    return tuple(options.items())
