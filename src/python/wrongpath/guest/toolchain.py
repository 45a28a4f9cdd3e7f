"""Runs gcc or g++, and learns from it which files went into the result."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import WrongpathError
from wrongpath.guest.cache import compiler_version, digest, run_tool
from wrongpath.guest.dependencies import Dependencies

OF_CPP = (".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP")
PREPROCESSED = (".c", *OF_CPP, ".S", ".sx")
COMPILED = (*PREPROCESSED, ".s", ".i", ".ii")
# The variables by which gcc and ld find files, or which they write into their output.
ENVIRONMENT = """CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH COMPILER_PATH GCC_EXEC_PREFIX
    LD_RUN_PATH SOURCE_DATE_EPOCH""".split()  # noqa: SIM905
ASKED_FOR = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)')


@dataclass(frozen=True)
class Recipe:
    """One executable or library. Its paths are absolute."""

    compiler: str
    flags: tuple[str, ...]
    sources: tuple[Path, ...] = ()  # objects and archives too, in the linker's order
    includes: tuple[Path, ...] = ()
    cpp_text: str | None = None  # one more source, in C++, that is in no file
    libraries: tuple[str, ...] = ()  # as -l takes them
    quoted: tuple[Path, ...] = ()  # searched only for includes in quotes

    def digest(self) -> str:
        """Of all but the contents of files."""
        tools = [shutil.which(name) or "" for name in (self.compiler, "as", "ld")]
        settings = [os.environ.get(name) for name in ENVIRONMENT]
        return digest([repr(self), repr(settings), *tools, compiler_version(self.compiler)])


@dataclass(frozen=True)
class Made:
    dependencies: Dependencies
    own_files: list[str]  # the sources and headers that are not the system's


def make(recipe: Recipe, output: Path) -> Made:
    """The output's folder must be empty. The same files give the same output wherever they lie."""
    return _Build(recipe, output.parent).run(output)


class _Build:
    def __init__(self, recipe: Recipe, scratch: Path) -> None:
        self._recipe, self._scratch = recipe, scratch
        self._sources = list(recipe.sources)
        if recipe.cpp_text is not None:
            self._sources.append(scratch / "text.cc")
            self._sources[-1].write_text(recipe.cpp_text, errors="surrogateescape")
        self._own_folders = {str(path) for path in (*recipe.includes, *recipe.quoted)}
        self._own_folders |= {str(path.parent) for path in self._sources}
        self._command = [recipe.compiler, *recipe.flags, *(f"-I{f}" for f in recipe.includes)]
        self._command += [f"-iquote{folder}" for folder in recipe.quoted]
        self._environment = {"SOURCE_DATE_EPOCH": "0", **os.environ}  # for __DATE__ and __TIME__
        self._searched = set(self._own_folders)
        self._system: set[str] = set()
        self._programs = {shutil.which(name) or name for name in (recipe.compiler, "as", "ld")}
        self._read: dict[str, None] = {}

    def run(self, output: Path) -> Made:
        for suffix in {path.suffix for path in self._sources}.intersection(PREPROCESSED):
            self._ask_where_it_looks(suffix)
        objects = [
            self._compile(path, self._scratch / str(number)) if path.suffix in COMPILED else path
            for number, path in enumerate(self._sources)
        ]
        return self._made(self._link(objects, output))

    def _ask_where_it_looks(self, suffix: str) -> None:
        empty = self._scratch / f"empty{suffix}"
        empty.touch()
        said = run_tool(
            [*self._command, "-E", "-v", empty, "-o", self._scratch / "empty.out"],
            env=self._environment | {"LC_ALL": "C"},
        )
        steps, _, search = said.partition('#include "..." search starts here:')
        listed = re.findall(r"^ (.+)$", search.partition("End of search list")[0], re.MULTILINE)
        missing = re.findall(r'^ignoring nonexistent directory "(.*)"$', said, re.MULTILINE)
        self._searched.update(listed, missing, map(os.path.realpath, listed))
        chosen = [*self._own_folders, *os.environ.get("CPATH", "").split(":")]
        self._system.update(os.path.realpath(each) for each in listed if each not in chosen)
        self._programs.update(re.findall(r"^ (/\S+) -E ", steps, re.MULTILINE))

    def _compile(self, source: Path, stem: Path) -> Path:
        included, embedded, made = (stem.with_suffix(each) for each in (".d", ".as", ".o"))
        # Of two that fit a path, the last counts.
        placeless = [f"-ffile-prefix-map={each}/=" for each in sorted(self._own_folders, key=len)]
        listing = ["-MD", "-MT", "object", "-MF", str(included), "-pipe"]
        for word in ("--MD", str(embedded), f"-I{source.parent}"):  # for .incbin and .include
            listing += ["-Xassembler", word]
        run_tool(
            [*self._command, *placeless, *listing, "-c", source, "-o", made], env=self._environment
        )
        self._read[str(source)] = None
        if source.suffix in PREPROCESSED:
            self._read |= dict.fromkeys(_prerequisites(included))
        # The assembler also lists the source's bare name, which it has not read.
        for path in _prerequisites(embedded):
            if path != source.name and Path(path).is_file():
                self._read[path] = None
        return made

    def _link(self, objects: list[Path], output: Path) -> list[str]:
        """Returns the files that the linker read."""
        libraries = (f"-l{name}" for name in self._recipe.libraries)
        command: list[str | Path] = [*self._command, *objects, *libraries, "-o", output]
        try:
            said = run_tool([*command, "-Wl,--trace"], env=self._environment)
        except WrongpathError:
            run_tool(command, env=self._environment)
            raise  # only if the failure has not come again, without the list that buries its cause
        listed = [*map(str, objects), *said.splitlines()]
        return [path for path in dict.fromkeys(listed) if os.path.isfile(path)]  # noqa: PTH113

    def _made(self, linked: list[str]) -> Made:
        def lasting(paths: Iterable[str]) -> list[str]:
            return sorted({path for path in paths if not path.startswith(str(self._scratch))})

        system = tuple(f"{each}/" for each in self._system)
        own = [path for path in self._read if not os.path.realpath(path).startswith(system)]
        # A file may have been named from any folder that is searched, or from its includer's.
        starts = self._searched | {os.path.dirname(path) or "." for path in own}  # noqa: PTH120
        spellings = {
            path.removeprefix(f"{start}/")
            for path in self._read
            for start in starts
            if path.startswith(f"{start}/") or not path.startswith("/")
        }
        for path in own:
            spellings.update(map(os.fsdecode, ASKED_FOR.findall(Path(path).read_bytes())))
        parts = [os.path.split(spelling) for spelling in spellings]
        folders = {str(Path(start, below)) for start in starts for below in dict(parts)}
        folders.update(filter(None, os.environ.get("LIBRARY_PATH", "").split(":")))
        names = [*(name for _, name in parts), *(Path(path).name for path in linked)]
        files = lasting([*self._read, *linked, *self._programs])
        return Made(Dependencies.of(files, lasting(folders), names), lasting(own))


def _prerequisites(rule: Path) -> Iterator[str]:
    """Of the one rule in a file for make."""
    text = os.fsdecode(rule.read_bytes()).replace("\\\n", " ")
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", text)
    first = next(number for number, word in enumerate(words) if word.endswith(":")) + 1
    for word in words[first:]:
        yield re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$")
