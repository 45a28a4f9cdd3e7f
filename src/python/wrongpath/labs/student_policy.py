"""The side of a student's policy that holds the simulation, and believes nothing it is told."""

import contextlib
import json
import subprocess
import sys
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import wrongpath
from wrongpath._engine import Controls, Domain, Entry, Key, Predictor, Query
from wrongpath.labs.confinement import Confinement, limit_resources
from wrongpath.labs.policy_server import Ask, Conversation, Message, Server
from wrongpath.parameters import Profile
from wrongpath.parameters.profile import PROFILES
from wrongpath.parameters.units import TABLES
from wrongpath.policies.file import Inputs
from wrongpath.policies.hooks import OF_SPECULATION
from wrongpath.policies.in_python import ANSWERS, HOOKS, SUBSCRIBING
from wrongpath.policies.source import Declarations, PolicyError, PolicySource

WORD_BITS = 4
COUNTED_EVERY = 251  # calls of a hook, after which its state is counted
# An entry does not say who trained it: storing that is the policy's job.
DOMAIN = ("user", "thread", "address_space", "spec_ctrl")
FIELDS: dict[type, tuple[str, ...]] = {
    Domain: DOMAIN,
    Query: (*DOMAIN, "pc", "structure", "kind"),
    Key: ("index", "tag"),
    Entry: ("target", "word"),
}
PLAIN_CALLS = ("history", "set_history", "charge", "count")


@dataclass
class OnBench:
    """What a policy's instances share while they are tried, one after another, on the bench."""

    most_bits: int = 0  # of state, at any moment that it was counted
    holder: str = ""  # the variable with the largest share of those
    conversation: Conversation | None = None  # starting a confined process for each is too slow


@dataclass(frozen=True)
class StudentPolicy(PolicySource):
    """It can declare nothing: it adds to the CPU's controls, and the kernel is as it is."""

    confinement: Confinement | None = None
    bench: OnBench | None = field(default=None, compare=False, repr=False)

    def load(self) -> "_Loaded":
        return _Loaded(self)

    def storage_bits(self, profile: Profile) -> int:
        return 0

    def _find_inputs(self) -> Inputs:
        """It is one file, whose code must not run outside its confinement."""
        return Inputs()


class _Loaded:
    declarations = Declarations()

    def __init__(self, source: StudentPolicy) -> None:
        self._source = source

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> int:
        predictor.add_policy(
            lambda controls: _Proxy(self._source, controls).start(profile, core), False
        )
        return 0


def _fields(value: object) -> object:
    names = FIELDS.get(type(value))
    return {name: getattr(value, name) for name in names} if names else value


class _Proxy:
    def __init__(self, source: StudentPolicy, controls: Controls) -> None:
        self._source, self._controls, self._calls = source, controls, 0
        self._ask = _connect(source, self._serve)

    def start(self, profile: Profile, core: int) -> object:
        """The run's seed decides the secrets, so the policy is not told it."""
        source = self._source
        try:
            names, masks = self._ask(
                ["start", source.path.name, source.text, profile.values(), 0, core]
            )
            hooks = {
                name: lambda *arguments, name=name: self._call(name, *arguments)
                for name in HOOKS
                if name in names and name not in OF_SPECULATION
            }
            wanted = [
                int(mask) % 2**64 if name in hooks else 0
                for name, mask in zip(SUBSCRIBING, masks, strict=True)
            ]
            return hooks, wanted, self._blame
        except (ValueError, TypeError, OSError, RecursionError) as error:
            self._blame("__init__", error, None)

    def _call(self, hook: str, *arguments: Any) -> object:
        answer, changed = self._ask([hook, *map(_fields, arguments)])
        for name in FIELDS[type(arguments[1])] if hook in SUBSCRIBING else ():
            setattr(arguments[1], name, changed[name])
        if hook == "train" and arguments[1].word >> WORD_BITS:
            raise ValueError(
                f"entry.word has {WORD_BITS} bits in this lab, and {arguments[1].word} does not fit"
            )
        self._calls += 1
        if (bench := self._source.bench) and self._calls % COUNTED_EVERY == 0:
            bits, holder = self._ask(["state"])
            if int(bits) > bench.most_bits:
                bench.most_bits, bench.holder = int(bits), str(holder)[:80]
        return answer

    def _serve(self, message: Message) -> object:
        request, *arguments = message
        if request == "threads":
            return list(map(_fields, self._controls.threads()))
        if request == "flush":
            structure, direct, thread, filtered = arguments
            where = (lambda entry: self._ask(["filter", _fields(entry)])) if filtered else None
            self._controls.flush(structure, direct, thread, where)
            return None
        if request not in PLAIN_CALLS:
            raise ValueError(f"there is no control called {request!r}")
        return getattr(self._controls, request)(*arguments)

    def _blame(self, hook: str, raised: BaseException | str | None, answer: object) -> NoReturn:
        if isinstance(raised, PolicyError | KeyboardInterrupt | SystemExit):
            raise raised
        if isinstance(raised, json.JSONDecodeError | OSError):
            problem = "ended the policy's process"
        elif isinstance(raised, str):
            problem = raised
        elif raised:
            problem = f"failed: {raised}"
        else:
            problem = f"returned {answer!r}; it must return {ANSWERS.get(hook, 'nothing')}"
        line = self._source.line_of(rf"def {hook}\(")
        raise PolicyError(f"{self._source.path.name}:{line}: {hook}() {problem}")


def _connect(source: StudentPolicy, serve: Ask) -> Ask:
    """To the policy's code. `serve` answers what that asks of the core."""
    if not source.confinement:
        return Server(serve).serve
    bench = source.bench
    conversation = (bench.conversation if bench else None) or _spawn(source.confinement)
    conversation.serve = serve
    if bench:
        bench.conversation = conversation
    return conversation.ask


def _spawn(confinement: Confinement) -> Conversation:
    """The process ends once nothing refers to the conversation."""
    package = Path(wrongpath.__file__).parent
    search = [
        str(package.parent),
        *(each for each in sys.path if each.startswith((sys.prefix, sys.base_prefix))),
    ]
    start = f"import sys; sys.path[:] = {search!r}; from {Server.__module__} import main; main()"
    readable = [Path(sys.prefix), Path(sys.base_prefix), package, PROFILES, TABLES]
    command = confinement.command([sys.executable, "-I", "-S", "-B", "-c", start], readable)
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=limit_resources,
    )
    conversation = Conversation(process.stdout, process.stdin, lambda message: None)
    weakref.finalize(conversation, _stop, process)
    return conversation


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(OSError), process:
        pass
