"""The side of a student's policy that runs its code: in this process, or confined in another.

Messages are JSON. The hooks get plain objects, with only the fields that lab 5 allows.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from wrongpath._engine import Controls
from wrongpath.labs.policy_state import state_of
from wrongpath.parameters import load_profile
from wrongpath.policies.file import Declarations, PolicyError, PolicyFile
from wrongpath.policies.hooks import DECLARATIONS, OF_SPECULATION
from wrongpath.policies.in_python import PythonPolicy

Message = list[Any]
# Sends a message, serves the other side's own requests meanwhile, and returns its answer.
Ask = Callable[[Message], Any]
WRITABLE = ("index", "tag", "target", "word")


class _Argument(SimpleNamespace):
    """As the engine's own, it refuses a change that would have no effect."""

    def __setattr__(self, name: str, value: object) -> None:
        if name not in WRITABLE or name not in vars(self):
            raise AttributeError(f"{name} cannot be set here")
        super().__setattr__(name, value)


class _Controls:
    """Passes a policy's calls on to the core."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self.filters: list[Callable[[Any], object]] = []

    def threads(self) -> list[SimpleNamespace]:
        return [_Argument(**fields) for fields in self._ask(["threads"])]

    def flush(
        self,
        structure: int,
        direct: bool,
        thread: int | None,
        where: Callable[[Any], object] | None,
    ) -> None:
        self.filters.append(where or bool)
        try:
            self._ask(["flush", structure, direct, thread, where is not None])
        finally:
            self.filters.pop()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self._ask([name, *arguments])


class Server:
    def __init__(self, ask: Ask) -> None:
        self._controls = _Controls(ask)

    def serve(self, message: Message) -> Any:
        request, *arguments = message
        if request == "start":
            return self._start(*arguments)
        objects = [_Argument(**each) if isinstance(each, dict) else each for each in arguments]
        if request == "state":
            return state_of(self._policy)
        if request == "filter":
            picked = bool(self._controls.filters[-1](*objects))
            if vars(objects[0]) != arguments[0]:
                raise ValueError("where() only picks entries, and cannot change them")
            return picked
        try:
            answer = self._hooks[request](*objects)
        except BaseException as error:
            self._loaded.blame(request, error, None)
        if not (answer is None or isinstance(answer, bool)):
            self._loaded.blame(request, None, answer)
        changed = vars(objects[1]) if request in ("shape", "allow", "train") else {}
        fields = {name: new if isinstance(new, int) else repr(new) for name, new in changed.items()}
        return [answer, fields]

    def _start(
        self, name: str, text: str, values: dict[str, object], seed: int, core: int
    ) -> Message:
        source = PolicyFile(name, Path(name), text)
        self._loaded = PythonPolicy(source, alone=True)  # only this file is handed in
        if self._loaded.kind.replaces or self._loaded.declarations != Declarations():
            raise source.error(
                source.line_of(rf"^\s+({'|'.join(DECLARATIONS)})\b"),
                f"in this lab, a policy can set none of {', '.join(DECLARATIONS)}",
            )
        profile = load_profile("skylake").changed(values)
        policy = self._loaded.instance(cast(Controls, self._controls), profile, seed, core)
        self._policy, self._hooks = policy, self._loaded.hooks(policy)
        for hook in self._hooks.keys() & OF_SPECULATION:
            raise source.error(source.line_of(rf"def {hook}\("), f"this lab has no {hook}()")
        return [list(self._hooks), self._loaded.subscriptions(policy)]


class Conversation:
    """Requests and answers over two streams. A request may come while an answer is awaited."""

    LONGEST = 2**22

    def __init__(self, reader: Any, writer: Any, serve: Callable[[Message], Any]) -> None:
        self._reader, self._writer, self.serve = reader, writer, serve

    def ask(self, message: Message) -> Any:
        self._send(["request", message])
        return self.listen()

    def listen(self) -> Any:
        while True:
            kind, content = json.loads(self._reader.readline(self.LONGEST))
            if kind == "answer":
                return content
            if kind != "request":
                raise (PolicyError if kind == "failure" else ValueError)(str(content)[:2000])
            try:
                self._send(["answer", self.serve(content)])
            except PolicyError as error:
                self._send(["failure", str(error)])
            except (ValueError, TypeError) as error:
                self._send(["refusal", str(error)])

    def _send(self, message: Message) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")
        self._writer.flush()


def main() -> None:
    reader, writer = (os.fdopen(os.dup(number), mode) for number, mode in enumerate(("rb", "wb")))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what the policy prints is no message
    conversation = Conversation(reader, writer, lambda message: server.serve(message))
    server = Server(conversation.ask)
    conversation.listen()
