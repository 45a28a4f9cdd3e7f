"""Loads a policy that is written in Python."""

import contextlib
import difflib
import inspect
import random
import reprlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from wrongpath._engine import Controls, Predictor
from wrongpath.parameters import Profile
from wrongpath.parameters.kinds import Flag
from wrongpath.policies.base import INDIRECT, Policy, subscription
from wrongpath.policies.source import REGISTERS, Declarations, PolicyError, PolicySource

SUBSCRIBING = ("shape", "allow", "train")
EVENTS = ("spec_ctrl_written", "pred_cmd_written", "privilege_changed", "address_space_changed")
HOOKS = (*SUBSCRIBING, "rsb_underflow", *EVENTS)
ANSWERS = {
    "allow": "True or False",
    "rsb_underflow": "True or False",
    "train": "nothing, True or False",
}
READERS: dict[type, Callable[[str], object]] = {
    bool: Flag().parse,
    int: lambda text: int(text, 0),
    float: float,
    str: str,
}


class PythonPolicy:
    def __init__(self, source: PolicySource) -> None:
        self._source = source
        module = sys.modules["wrongpath_user_policy"] = types.ModuleType("wrongpath_user_policy")
        module.__file__ = str(source.path)
        with self._blamed():
            exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))
        self.kind = self._class_in(module)
        self._set_options()
        self._check_hooks()
        self.declarations = self._declarations()

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> int:
        made = []

        def make(controls: Controls) -> object:
            made.append(self.instance(controls, profile, seed, core))
            return self.hooks(made[0]), self.subscriptions(), self.blame

        predictor.add_policy(make, self.kind.replaces)
        return self.storage_bits(made[0])

    def instance(self, controls: Controls, profile: Profile, seed: int, core: int) -> Policy:
        with self._blamed("__init__"):
            policy = self.kind.__new__(self.kind)
            policy.params, policy._core = profile, controls
            policy.random = random.Random(f"policy {seed} {core}")
            self.kind.__init__(policy)
        return policy

    def hooks(self, policy: Policy) -> dict[str, Callable[..., object]]:
        return {name: getattr(policy, name) for name in HOOKS if self._defines(name)}

    def subscriptions(self) -> list[int]:
        by_default = subscription(["btb", "indirect"], INDIRECT)
        return [
            getattr(getattr(self.kind, name), "subscription", by_default) * self._defines(name)
            for name in SUBSCRIBING
        ]

    def storage_bits(self, policy: Policy) -> int:
        with self._blamed("storage_bits"):
            bits = policy.storage_bits()
        if type(bits) is not int or not 0 <= bits < 2**63:
            self._refuse("storage_bits", f"storage_bits() returned {_shown(bits)}, not a count")
        return bits

    def blame(self, hook: str, raised: BaseException | None, answer: object) -> NoReturn:
        """For a hook that has raised, or else given a wrong answer."""
        if raised:
            with self._blamed(hook):
                raise raised
        expected = ANSWERS.get(hook, "nothing")
        self._refuse(hook, f"{hook}() returned {_shown(answer)}; it must return {expected}")

    def _defines(self, name: str) -> bool:
        return getattr(self.kind, name) is not getattr(Policy, name)

    def _line_of(self, name: str) -> int:
        code = getattr(inspect.unwrap(getattr(self.kind, name, None) or print), "__code__", None)
        if code and code.co_filename == str(self._source.path):
            return int(code.co_firstlineno)
        return self._source.line_of(rf"^[ \t]+{name}\b|^class {name}\b")

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise self._source.error(self._line_of(name), problem)

    @contextlib.contextmanager
    def _blamed(self, name: str = "") -> Iterator[None]:
        """Turns whatever the policy raises into an error at its innermost line."""
        path = str(self._source.path)
        try:
            yield
        except (KeyboardInterrupt, PolicyError):
            raise
        except BaseException as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == path]
            text = str(error)
            if isinstance(error, SyntaxError) and error.filename == path:
                lines, text = [error.lineno or 1], error.msg
            line = lines[-1] if lines else self._line_of(name) if name else 1
            raise self._source.error(line, f"{type(error).__name__}: {text}".rstrip(": ")) from None

    def _class_in(self, module: types.ModuleType) -> type[Policy]:
        own = {
            each: None
            for each in vars(module).values()
            if isinstance(each, type)
            and issubclass(each, Policy)
            and each.__module__ == module.__name__
        }
        final = [each for each in own if not any(each in other.__mro__[1:] for other in own)]
        if len(final) != 1:
            found = ", ".join(each.__name__ for each in final) or "none"
            raise self._source.error(
                self._source.line_of("^class "),
                "it must define one class that derives from wrongpath.policies.Policy; "
                f"found {found}",
            )
        return final[0]

    def _set_options(self) -> None:
        known = {
            name: type(value)
            for name, value in inspect.getmembers(self.kind)
            if type(value) in READERS and not (name.startswith("_") or hasattr(Policy, name))
        }
        for name, text in self._source.options:
            if name not in known:
                choices = ", ".join(known) or "none"
                self._refuse(self.kind.__name__, f"it has no option {name}; it has {choices}")
            try:
                setattr(self.kind, name, READERS[known[name]](text))
            except ValueError:
                self._refuse(name, f"{name} is of type {known[name].__name__}, and {text!r} is not")

    def _check_hooks(self) -> None:
        """A hook that is misspelled would never run, and the policy would seem to be free."""
        for name, member in inspect.getmembers(self.kind):
            if name in HOOKS and not callable(member):
                self._refuse(name, f"{name} must be a method")
            near = difflib.get_close_matches(name.removeprefix("on_"), HOOKS, n=1, cutoff=0.88)
            used = f".{name}" in self._source.text
            if near and callable(member) and name not in HOOKS and not used:
                self._refuse(name, f"nothing calls {name}(); the hook is {near[0]}()")

    def _declarations(self) -> Declarations:
        kind: Any = self.kind
        for name, expected in (("replaces", bool), ("spec_ctrl_bits", int), ("cmdline", str)):
            if type(getattr(kind, name)) is not expected:
                self._refuse(name, f"{name} must be of type {expected.__name__}")
        if not 0 <= kind.spec_ctrl_bits < 2**64:
            self._refuse("spec_ctrl_bits", "spec_ctrl_bits must be a mask of 64 bits")
        try:
            cpuid = tuple(
                (
                    range(2**32)[leaf],
                    range(2**32)[subleaf],
                    REGISTERS.index(name.lower()),
                    range(32)[bit],
                )
                for leaf, subleaf, name, bit in kind.cpuid
            )
        except (TypeError, ValueError, IndexError, AttributeError):
            self._refuse("cpuid", 'cpuid must be a list of (leaf, subleaf, "edx", bit)')
        return Declarations(kind.spec_ctrl_bits, cpuid, kind.cmdline)


def _shown(value: object) -> str:
    return reprlib.repr(value)
