"""Compiles and loads a policy that is written in C++."""

import contextlib
import functools
import json
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from wrongpath._engine import Plugin, Predictor
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT
from wrongpath.guest.cache import cached, digest, run_tool
from wrongpath.guest.compiler import compiled
from wrongpath.guest.toolchain import Recipe
from wrongpath.parameters import Profile
from wrongpath.parameters.numbers import read_integer
from wrongpath.policies.cpp_members import METHODS, CppCode
from wrongpath.policies.file import Declarations, Inputs, PolicyError, PolicyFile
from wrongpath.policies.hooks import SUBSCRIBING, judge, unheard, warn_of

HEADERS = ROOT / "src"
FLAGS = ["-std=c++20", "-O2", "-g1", "-fPIC", "-shared", "-fvisibility=hidden", "-Wl,-z,defs"]
FLAGS += ["-Wl,--build-id=none"]  # which would differ with the policy's folder
# Each of these would otherwise be a hook that answers at random, or that never runs.
FLAGS += ["-Werror=return-type", "-Werror=overloaded-virtual", "-fmax-errors=1"]
LIBRARY = "policy.so"


@dataclass
class CppInputs(Inputs):
    library: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)  # the user's own, by path


@dataclass
class _Failed(Inputs):
    """A compiler that fails lists no files, and a plan asks once for each of its cells."""

    believed_until: float = 0

    def are_current(self) -> bool:
        return time.monotonic() < self.believed_until


class CppPolicy:
    def __init__(self, source: PolicyFile, handed: CppInputs | None = None) -> None:
        self._source = source
        self._library, headers = (_unpack(handed), handed.headers) if handed else _compile(source)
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
            library, headers = _compile(source)
        except PolicyError as error:
            now = time.monotonic()
            return _Failed("failed", str(error), believed_until=2 * now - began)
        with contextlib.suppress(PolicyError):  # each cell meets that for itself
            warn_of(_judged(CppCode({str(source.path): source.text} | headers)))
        return CppInputs(
            digest([_digest_of_code(library), *sorted(headers.values())]),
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
        return self._source.line_of(
            r"^(class|struct) " if hook == "constructor" else rf"\b{hook}\s*\("
        )

    def _blame(self, hook: str, problem: str, stack: list[int]) -> NoReturn:
        """An exception has no stack left by now, so it gets the line on which its hook starts."""
        places = (
            run_tool(["addr2line", "-i", "-e", self._library, *map(hex, stack)]) if stack else ""
        )
        own = re.search(rf"{re.escape(self._source.path.name)}:([1-9]\d*)", places)
        raise self._source.error(int(own[1]) if own else self._line_of(hook), f"{hook}() {problem}")


def _judged(code: CppCode) -> list[str]:
    return judge(code.unused(), METHODS, code.has_hooks())


def _compile(source: PolicyFile) -> tuple[Path, dict[str, str]]:
    """The library, and the headers in it that are neither the system's nor the engine's."""
    path = source.path.absolute()
    text = f"#line 1 {json.dumps(str(path), ensure_ascii=False)}\n{source.text}"
    recipe = Recipe("g++", tuple(FLAGS), includes=(HEADERS, path.parent), cpp_text=text)
    try:
        product = compiled("policy", LIBRARY, recipe)
    except RequestError:
        raise
    except WrongpathError as error:
        said = str(error).splitlines()[1:] or [str(error)]
        first = next((line for line in said if re.search("error|undefined", line)), said[-1])
        place = re.search(rf"{re.escape(str(path))}:(\d+)", f"{first} {said}")
        problem = re.sub(rf"^({re.escape(str(path))}:\d+(:\d+)?|.*?:\(\.[^)]*\)): ", "", first)
        raise source.error(int(place[1]) if place else 1, problem) from None
    own = (Path(each) for each in product.own_files if not each.startswith(f"{HEADERS}/"))
    return product.path, {str(each): each.read_text(errors="surrogateescape") for each in own}


@functools.cache
def _digest_of_code(library: Path) -> str:
    """Without its debugging information, which says where it was compiled."""
    with TemporaryDirectory() as scratch:
        run_tool(["objcopy", "--strip-all", library, Path(scratch, LIBRARY)])
        return digest([Path(scratch, LIBRARY).read_bytes()])


def _unpack(inputs: CppInputs) -> Path:
    """On the machine that compiled it, it is in the cache already."""

    def write(folder: Path) -> None:
        (folder / LIBRARY).write_bytes(inputs.library)

    return cached("policy", [LIBRARY, inputs.library], write) / LIBRARY
