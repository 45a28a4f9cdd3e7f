"""Loads a policy that is written in Python."""

import contextlib
import functools
import inspect
import os
import random
import reprlib
import signal
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from wrongpath import patience
from wrongpath._engine import BRANCH_KINDS, STRUCTURES, Controls, Predictor, PredictorBench
from wrongpath.guest.dependencies import stamp
from wrongpath.parameters import Profile, load_profile
from wrongpath.parameters.kinds import Flag
from wrongpath.parameters.numbers import read_integer
from wrongpath.policies.base import INDIRECT, Policy, subscription
from wrongpath.policies.file import REGISTERS, Declarations, PolicyError, PolicyFile
from wrongpath.policies.hooks import DECLARATIONS, RESOLVED, judge, unheard, warn_of
from wrongpath.policies.hooks import EVENTS as EVENTS
from wrongpath.policies.hooks import HOOKS as HOOKS
from wrongpath.policies.hooks import SUBSCRIBING as SUBSCRIBING
from wrongpath.policies.python_members import METHODS, PythonCode
from wrongpath.policies.python_module import PolicyModule, PythonInputs

ANSWERS = {
    "allow": "True or False",
    "rsb_underflow": "True or False",
    "train": "nothing, True or False",
}
READERS: dict[type, Callable[[str], object]] = {
    bool: Flag().parse,
    int: read_integer,
    float: float,
    str: str,
}


class PythonPolicy:
    def __init__(
        self, source: PolicyFile, handed: PythonInputs | None = None, alone: bool = False
    ) -> None:
        """One that is `alone` cannot import from its folder."""
        self._source = source
        self._module = PolicyModule(source, handed, alone)
        self._warnings: list[str] = []
        self._load()
        warn_of([] if handed else self._warnings)

    @classmethod
    def inputs_of(cls, source: PolicyFile) -> PythonInputs:
        """Tries the policy out, in processes of its own since it may crash or never end."""
        from wrongpath.workers import Failure, run_apart

        def tried(further: bool) -> PythonInputs | Failure:
            return run_apart(functools.partial(cls._try_out, source, further))

        if isinstance(loaded := tried(further=False), Failure):
            named = loaded.message.startswith(str(source.path))
            problem = loaded.message if named else f"{source.path}: as it loaded, {loaded.message}"
            folder = str(source.path.absolute().parent)
            return PythonInputs("failed", problem, stamps={folder: stamp(folder)})
        made = tried(further=True)
        warn_of(loaded.warnings)
        return loaded if isinstance(made, Failure) else made

    @classmethod
    def _try_out(cls, source: PolicyFile, further: bool) -> PythonInputs:
        """Whatever is wrong with the policy, each cell meets and reports for itself."""
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        self = cls.__new__(cls)
        self._source, self._module, self._warnings = source, PolicyModule(source, None, False), []
        with contextlib.suppress(PolicyError):
            self._load()
            if further:
                with self._running("import"):
                    self._module.import_ahead()
                profile = load_profile("skylake")
                self.add_to(PredictorBench(profile.for_engine()).predictor, profile, 0, 0)
        inputs = self._module.inputs()
        inputs.warnings = self._warnings
        return inputs

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> int:
        made = []

        def make(controls: Controls) -> object:
            made.append(self.instance(controls, profile, seed, core))
            return self.hooks(made[0]), self.subscriptions(made[0]), self.blame

        predictor.add_policy(make, self.kind.replaces)
        return self.storage_bits(made[0])

    def instance(self, controls: Controls, profile: Profile, seed: int, core: int) -> Policy:
        self._source.set_limit(profile, {name: self._line_of(name) for name in METHODS})
        given = {name: getattr(self.kind, name) for name, _ in self._source.options}
        with self._running("__init__"), _noting_reads(self.kind, given) as read:
            policy = self.kind.__new__(self.kind)
            policy.params, policy._core = profile, controls
            policy.random = random.Random(f"policy {seed} {core}")
            self.kind.__init__(policy)
        for name, value in given.items():
            if name not in read and getattr(policy, name) != value:
                self._refuse("__init__", f"__init__() overwrites the option {name}")
        for name, value in self._declared.items():
            if getattr(policy, name) != value:
                self._refuse("__init__", f"{name} takes effect only as an attribute of the class")
        return policy

    def hooks(self, policy: Policy) -> dict[str, Callable[..., object]]:
        return self._hooks_of(policy)

    def subscriptions(self, policy: Policy | None = None) -> list[int]:
        by_default = subscription(["btb", "indirect"], INDIRECT)
        hooks = self._hooks_of(policy or self.kind)
        masks = dict.fromkeys(SUBSCRIBING, 0)
        for name in filter(hooks.__contains__, SUBSCRIBING):
            masks[name] = getattr(hooks[name], "subscription", by_default)
            if problem := unheard(name, masks[name]):
                self._refuse(name, problem)
        if RESOLVED in hooks:
            everything = subscription(set(STRUCTURES) - {"history"}, BRANCH_KINDS[1:])
            masks[RESOLVED] = getattr(hooks[RESOLVED], "subscription", everything)
            if problem := unheard(RESOLVED, masks[RESOLVED]):
                self._refuse(RESOLVED, problem)
        return list(masks.values())

    def storage_bits(self, policy: Policy) -> int:
        with self._running("storage_bits"):
            bits = policy.storage_bits()
        if type(bits) is not int or not 0 <= bits < 2**63:
            self._refuse("storage_bits", f"storage_bits() returned {_shown(bits)}, not a count")
        return bits

    def blame(self, hook: str, raised: BaseException | str | None, answer: object) -> NoReturn:
        """For a hook that has raised, has made a change that would be dropped, or has answered."""
        if isinstance(raised, str):
            self._refuse(hook, f"{hook}() {raised}")
        if raised is not None:
            with self._blamed(hook):
                raise raised
        expected = ANSWERS.get(hook, "nothing")
        self._refuse(hook, f"{hook}() returned {_shown(answer)}; it must return {expected}")

    def _load(self) -> None:
        self._source.set_limit(None, {"import": 1})
        with patience.call("import"), self._blamed():
            self._module.run()
            self._code = PythonCode(self._module.texts())
        self.kind = self._class_in(self._module.module)
        self._code.check_places(self.kind)
        hooks = self._hooks_of(self.kind)
        has_hooks = bool(hooks) or self._code.sets_hooks()
        self._warnings += judge(self._code.unused(self.kind), METHODS, has_hooks)
        self._warnings += self._module.imports.warnings
        self._warnings += self._module.imports.differences_from_host()
        self._set_options()
        self.declarations = self._declarations()
        self._declared = {name: getattr(self.kind, name) for name in DECLARATIONS}

    def _hooks_of(self, owner: Policy | type[Policy]) -> dict[str, Callable[..., object]]:
        """Those that the user has defined."""
        hooks = {}
        for name in HOOKS:
            if not callable(hook := getattr(owner, name)):
                self._refuse(name, f"{name} must be a method")
            if getattr(hook, "__func__", hook) is not getattr(Policy, name):
                hooks[name] = hook
        return hooks

    def _line_of(self, name: str) -> int:
        code = getattr(inspect.unwrap(getattr(self.kind, name, None) or print), "__code__", None)
        if code and code.co_filename == str(self._source.path):
            return int(code.co_firstlineno)
        return self._source.line_of(rf"^[ \t]+{name}\b|^class {name}\b")

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise self._source.error(self._line_of(name), problem)

    @contextlib.contextmanager
    def _running(self, name: str) -> Iterator[None]:
        with patience.call(name), self._blamed(name), self._module.imports.active():
            yield

    @contextlib.contextmanager
    def _blamed(self, name: str = "") -> Iterator[None]:
        """Turns whatever the policy raises into an error at its innermost line."""
        try:
            yield
        except (KeyboardInterrupt, PolicyError):
            raise
        except BaseException as error:
            frames = list(traceback.walk_tb(error.__traceback__))
            if frames[-1][0].f_code is getattr(signal.getsignal(signal.SIGTERM), "__code__", None):
                raise
            own = self._module.texts()
            places = [(frame.f_code.co_filename, line) for frame, line in frames]
            text = str(error)
            if isinstance(error, SyntaxError) and error.filename in own:
                places, text = [(str(error.filename), error.lineno or 1)], error.msg
            start = (str(self._source.path), self._line_of(name) if name else 1)
            path, line = [start, *(place for place in places if place[0] in own)][-1]
            problem = f"{type(error).__name__}: {text}".rstrip(": ")
            raise PolicyError(f"{path}:{line}: {problem}") from None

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
            if line := self._code.computed_from(name, self.kind):
                problem = f"this reads {name} before the option is set; read it in __init__()"
                raise self._source.error(line, problem)
            if not self._code.mentions(name):
                self._refuse(name, f"nothing reads the option {name}")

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
                    _below(2**32, leaf),
                    _below(2**32, subleaf),
                    REGISTERS.index(name.lower()),
                    _below(32, bit),
                )
                for leaf, subleaf, name, bit in kind.cpuid
            )
        except (TypeError, ValueError, IndexError, AttributeError):
            self._refuse("cpuid", 'cpuid must be a list of (leaf, subleaf, "edx", bit)')
        return Declarations(kind.spec_ctrl_bits, cpuid, kind.cmdline)


@contextlib.contextmanager
def _noting_reads(kind: type[Policy], values: Mapping[str, object]) -> Iterator[set[str]]:
    """Yields a set, which gets the name of each of these class attributes that is read."""
    read: set[str] = set()

    class Noting:
        def __init__(self, name: str) -> None:
            self._name = name

        def __get__(self, instance: object, owner: object = None) -> object:
            read.add(self._name)
            return values[self._name]

    for name in values:
        setattr(kind, name, Noting(name))
    try:
        yield read
    finally:
        for name, value in values.items():
            if isinstance(vars(kind)[name], Noting):
                setattr(kind, name, value)


def _below(limit: int, number: int) -> int:
    return range(limit)[number if number >= 0 else limit]


def _shown(value: object) -> str:
    return reprlib.repr(value)
