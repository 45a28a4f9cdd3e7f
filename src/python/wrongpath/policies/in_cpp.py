"""Compiles and loads a policy that is written in C++."""

import contextlib
import os
import time
from dataclasses import dataclass, field
from typing import NoReturn

from wrongpath._engine import Plugin, Predictor
from wrongpath.guest.cache import digest
from wrongpath.parameters import Profile
from wrongpath.parameters.numbers import read_integer
from wrongpath.policies.cpp_members import METHODS, CppCode
from wrongpath.policies.file import Declarations, Inputs, PolicyError, PolicyFile
from wrongpath.policies.hooks import SUBSCRIBING, judge, unheard, warn_of
from wrongpath.policies.plugins import FLAGS as FLAGS
from wrongpath.policies.plugins import HEADERS as HEADERS
from wrongpath.policies.plugins import blame, compile_plugin, digest_of_code, line_of_hook, unpack


@dataclass
class CppInputs(Inputs):
    library: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)  # the user's own, by path

    def contents(self) -> dict[str, bytes]:
        return {path: os.fsencode(text) for path, text in self.headers.items()}


@dataclass
class _Failed(Inputs):
    """A compiler that fails lists no files, and a plan asks once for each of its cells."""

    believed_until: float = 0

    def are_current(self) -> bool:
        return time.monotonic() < self.believed_until


class CppPolicy:
    def __init__(self, source: PolicyFile, handed: CppInputs | None = None) -> None:
        self._source = source
        self._library, headers = (
            (unpack(handed.library), handed.headers) if handed else compile_plugin(source)
        )
        self._code = CppCode({str(source.path): source.text} | headers)
        warnings = _judged(self._code)
        warn_of([] if handed else warnings)
        source.set_limit(None, {"initialisers": 1})
        try:
            self._plugin = Plugin(str(self._library), self._blame)
        except ValueError as error:
            raise source.error(source.text.count("\n"), str(error)) from None
        cpuid = tuple((leaf, subleaf, name, bit) for leaf, subleaf, name, bit in self._plugin.cpuid)
        if any(register > 3 or bit > 31 for _, _, register, bit in cpuid):
            raise source.error(source.line_of("cpuid"), "CPUID has 4 registers of 32 bits")
        self.declarations = Declarations(self._plugin.spec_ctrl_bits, cpuid, self._plugin.cmdline)

    @staticmethod
    def inputs_of(source: PolicyFile) -> Inputs:
        began = time.monotonic()
        try:
            library, headers = compile_plugin(source)
        except PolicyError as error:
            now = time.monotonic()
            return _Failed("failed", str(error), believed_until=2 * now - began)
        with contextlib.suppress(PolicyError):  # each cell meets that for itself
            warn_of(_judged(CppCode({str(source.path): source.text} | headers)))
        return CppInputs(
            digest([digest_of_code(library), *sorted(headers.values())]),
            library=library.read_bytes(),
            headers=headers,
        )

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> int:
        source = self._source
        values = profile.for_engine() | {"seed": seed, "core": core}
        for name, text in source.options:
            line = source.line_of(rf'option\("{name}"')
            if not self._code.has_option(name):
                raise source.error(line, f"it has no option {name}")
            try:
                values[f"option.{name}"] = range(2**64)[read_integer(text.lstrip("+"))]
            except (ValueError, IndexError):
                raise source.error(line, f"{name} is a number, and {text!r} is not") from None
        source.set_limit(profile, {name: self._line_of(name) for name in (*METHODS, "constructor")})
        bits, masks = self._plugin.add_to(predictor, values, self._blame)
        for hook, defined, mask in zip(SUBSCRIBING, self._plugin.by_default, masks, strict=True):
            if defined and mask and (problem := unheard(hook, mask)):
                raise source.error(self._line_of(hook), problem)
            if defined and not mask and not self._code.may_mean_to_leave_out(hook):
                problem = f"{hook}() would never be called: subscriptions() leaves it out"
                raise source.error(self._line_of(hook), problem)
        return bits

    def _line_of(self, hook: str) -> int:
        return line_of_hook(self._source, hook)

    def _blame(self, hook: str, problem: str, stack: list[int]) -> NoReturn:
        blame(self._source, self._library, hook, problem, stack)


def _judged(code: CppCode) -> list[str]:
    return judge(code.unused(), METHODS, code.has_hooks())
