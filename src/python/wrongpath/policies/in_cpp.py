"""Compiles and loads a policy that is written in C++."""

import functools
import json
import re
from pathlib import Path
from typing import NoReturn

from wrongpath._engine import Plugin, Predictor
from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT
from wrongpath.guest.cache import cached, compiler_version, run_tool
from wrongpath.parameters import Profile
from wrongpath.policies.source import Declarations, PolicySource

HEADERS = ROOT / "src"
FLAGS = ["-std=c++20", "-O2", "-g", "-fPIC", "-shared", "-fvisibility=hidden", "-Wl,-z,defs"]
# Each of these would otherwise be a hook that answers at random, or that never runs.
FLAGS += ["-Werror=return-type", "-Werror=overloaded-virtual", "-fmax-errors=1"]


class CppPolicy:
    def __init__(self, source: PolicySource) -> None:
        self._source = source
        self._library = _compile(source)
        try:
            self._plugin = Plugin(str(self._library))
        except ValueError as error:
            raise source.error(source.text.count("\n"), str(error)) from None
        cpuid = tuple((leaf, subleaf, name, bit) for leaf, subleaf, name, bit in self._plugin.cpuid)
        if any(register > 3 or bit > 31 for _, _, register, bit in cpuid):
            raise source.error(source.line_of("cpuid"), "CPUID has 4 registers of 32 bits")
        self.declarations = Declarations(self._plugin.spec_ctrl_bits, cpuid, self._plugin.cmdline)

    def add_to(self, predictor: Predictor, profile: Profile, seed: int, core: int) -> int:
        values = profile.for_engine() | {"seed": seed, "core": core}
        for name, text in self._source.options:
            line = self._source.line_of(rf'option\("{name}"')
            if f'"{name}"' not in self._source.text:
                raise self._source.error(line, f"it has no option {name}")
            try:
                values[f"option.{name}"] = range(2**64)[int(text.lstrip("+"), 0)]
            except (ValueError, IndexError):
                raise self._source.error(line, f"{name} is a number, and {text!r} is not") from None
        return self._plugin.add_to(predictor, values, self._blame)

    def _blame(self, hook: str, problem: str, stack: list[int]) -> NoReturn:
        """An exception has no stack left by now, so it gets the line on which its hook starts."""
        places = (
            run_tool(["addr2line", "-i", "-e", self._library, *map(hex, stack)]) if stack else ""
        )
        own = re.search(rf"{re.escape(self._source.path.name)}:([1-9]\d*)", places)
        start = r"^(class|struct) " if hook == "constructor" else rf"\b{hook}\s*\("
        line = int(own[1]) if own else self._source.line_of(start)
        raise self._source.error(line, f"{hook}() {problem}")


@functools.cache
def _interface() -> list[bytes]:
    folders = ("base", "arch/x86", "cpu/pred")
    return [path.read_bytes() for name in folders for path in sorted((HEADERS / name).glob("*.hh"))]


def _compile(source: PolicySource) -> Path:
    beside = source.path.absolute().parent
    text = f"#line 1 {json.dumps(str(source.path), ensure_ascii=False)}\n{source.text}"

    def build(folder: Path) -> None:
        (folder / "policy.cc").write_text(text, errors="surrogateescape")
        try:
            run_tool(
                ["g++", *FLAGS, f"-I{HEADERS}", f"-I{beside}", "policy.cc", "-o", "policy.so"],
                folder,
            )
        except RequestError:
            raise
        except WrongpathError as error:
            said = str(error).splitlines()[1:]
            first = next((line for line in said if re.search("error|undefined", line)), said[-1])
            place = re.search(rf"{re.escape(str(source.path))}:(\d+)", f"{first} {said}")
            problem = re.sub(r"^.*?:\d+(:\d+)?: ", "", first)
            raise source.error(int(place[1]) if place else 1, problem) from None

    inputs: list[bytes | str] = [compiler_version(), *FLAGS, text, *_interface(), *source.headers()]
    return cached("policy", inputs, build) / "policy.so"
