"""Compiles a user's C++ into a library for the engine, and finds the line at which it fails."""

import functools
import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT
from wrongpath.guest.cache import cached, digest, run_tool
from wrongpath.guest.compiler import compiled
from wrongpath.guest.toolchain import Recipe
from wrongpath.policies.file import PolicyFile

HEADERS = ROOT / "src"
FLAGS = ["-std=c++20", "-O2", "-g1", "-fPIC", "-shared", "-fvisibility=hidden", "-Wl,-z,defs"]
FLAGS += ["-Wl,--build-id=none"]  # which would differ with the policy's folder
# A missing return makes a hook answer at random, and a wrong signature keeps it from running.
FLAGS += ["-Werror=return-type", "-Werror=overloaded-virtual", "-fmax-errors=1"]
LIBRARY = "policy.so"


def compile_plugin(source: PolicyFile) -> tuple[Path, dict[str, str]]:
    """The library, and the headers in it that are neither the system's nor the engine's."""
    path = source.path.absolute()
    text = f"#line 1 {json.dumps(str(path), ensure_ascii=False)}\n{source.text}"
    # A user's data may have the name of a standard header, such as `numbers`. So its folder is
    # searched for includes in angle brackets only if the source has one of its own in those.
    angled = re.findall(r"include\s*<([\w/-]{1,200}\.\w{1,9})>", source.text)
    own_folder = (path.parent,) * any((path.parent / name).is_file() for name in angled)
    recipe = Recipe(
        "g++", tuple(FLAGS), includes=(HEADERS, *own_folder), cpp_text=text, quoted=(path.parent,)
    )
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
def digest_of_code(library: Path) -> str:
    """Without its debugging information, which says where it was compiled."""
    with TemporaryDirectory() as scratch:
        run_tool(["objcopy", "--strip-all", library, Path(scratch, LIBRARY)])
        return digest([Path(scratch, LIBRARY).read_bytes()])


def unpack(library: bytes) -> Path:
    """On the machine that compiled it, it is in the cache already."""

    def write(folder: Path) -> None:
        (folder / LIBRARY).write_bytes(library)

    return cached("policy", [LIBRARY, library], write) / LIBRARY


def line_of_hook(source: PolicyFile, hook: str) -> int:
    return source.line_of(r"^(class|struct) " if hook == "constructor" else rf"\b{hook}\s*\(")


def blame(source: PolicyFile, library: Path, hook: str, problem: str, stack: list[int]) -> NoReturn:
    """An exception has no stack left by now, so it gets the line on which its hook starts."""
    places = run_tool(["addr2line", "-i", "-e", library, *map(hex, stack)]) if stack else ""
    own = re.search(rf"{re.escape(source.path.name)}:([1-9]\d*)", places)
    raise source.error(int(own[1]) if own else line_of_hook(source, hook), f"{hook}() {problem}")
