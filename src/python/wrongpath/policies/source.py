"""A policy as the user named it. Its code runs when it is loaded, or in a process of its own."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from wrongpath._engine import PredictorBench
from wrongpath.errors import RequestError, choose
from wrongpath.files import LARGEST_SOURCE, ROOT, read_text
from wrongpath.guest.cache import digest
from wrongpath.parameters import Profile
from wrongpath.policies.file import REGISTERS as REGISTERS
from wrongpath.policies.file import Declarations as Declarations
from wrongpath.policies.file import Inputs, PolicyFile
from wrongpath.policies.file import LoadedPolicy as LoadedPolicy
from wrongpath.policies.file import PolicyError as PolicyError

SHIPPED = ROOT / "configs" / "spectre" / "policies"
SUFFIXES = (".py", ".cc")
BUILT_IN = "builtin"


@dataclass(frozen=True)
class PolicySource(PolicyFile):
    """It holds its own text. What that includes or imports is read anew, unless it is pinned."""

    def load(self) -> LoadedPolicy:
        """Afresh, so that no state passes from one simulation to the next."""
        if self._pinned and self._pinned.problem:
            raise PolicyError(self._pinned.problem)
        policy: LoadedPolicy = self._loader()(self, self._pinned)
        return policy

    def digest(self) -> str:
        """Of the text, the options, and all that the compiler or the interpreter reads for them."""
        return digest([self.text, repr(self.options), self._inputs().digest])

    def pinned(self) -> Self:
        """An equal one that carries its modules, or its library, as they are now.

        It runs the code that its digest stands for, after an edit and on another machine too.
        """
        copy = replace(self)
        vars(copy)["_carried"] = self._inputs()
        return copy

    def unforeseen_inputs(self) -> list[str]:
        """What a pinned one has read in this process that its digest does not cover."""
        return sorted(self._pinned.unforeseen) if self._pinned else []

    def headers(self) -> list[bytes]:
        """The user's own that a policy in C++ includes."""
        return [os.fsencode(text) for text in getattr(self._inputs(), "headers", {}).values()]

    def own_files(self) -> dict[str, bytes]:
        """Its text, and the user's headers, modules and data that it takes in, by their paths."""
        return {str(self.path): os.fsencode(self.text)} | self._inputs().contents()

    def storage_bits(self, profile: Profile) -> int:
        return self.load().add_to(PredictorBench(profile.for_engine()).predictor, profile, 0, 0)

    @property
    def _pinned(self) -> Inputs | None:
        return vars(self).get("_carried")

    def _loader(self) -> Any:
        if self.path.suffix == ".cc":
            from wrongpath.policies.in_cpp import CppPolicy

            return CppPolicy
        from wrongpath.policies.in_python import PythonPolicy

        return PythonPolicy

    def _find_inputs(self) -> Inputs:
        inputs: Inputs = self._loader().inputs_of(self)
        return inputs

    def _inputs(self) -> Inputs:
        if self._pinned:
            return self._pinned
        found: Inputs | None = vars(self).get("_found")
        if not (found and found.are_current()):
            found = vars(self)["_found"] = self._find_inputs()
        return found


def policy_names() -> list[str]:
    """The worked examples. The twin in C++ of one in Python has its suffix in its name."""
    return list(_shipped())


def _shipped() -> dict[str, Path]:
    paths = sorted(path for path in SHIPPED.iterdir() if path.suffix in SUFFIXES)
    twins = {path.with_suffix(".cc") for path in paths if path.suffix == ".py"}
    return {(path.name if path in twins else path.stem).replace("_", "-"): path for path in paths}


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
        if given == BUILT_IN and options:
            raise RequestError(f"{BUILT_IN} has no options; change the CPU's controls with --set")
        if given == BUILT_IN:
            return None
        path = _shipped()[given]
    chosen = ",".join(map("=".join, options))
    name = Path(given).name.removesuffix(".py") + (chosen and f":{chosen}")
    return PolicySource(name, path, read_text(path, LARGEST_SOURCE), options)


def _options(text: str) -> tuple[tuple[str, str], ...]:
    options = {}
    for word in filter(str.strip, re.split(r":|,(?!\d{3}\b)", text)):
        name, equals, value = word.partition("=")
        if not equals:
            raise RequestError(f"a policy's option is NAME=VALUE, not {word!r}")
        options[name.strip()] = value.strip()
    return tuple(options.items())
