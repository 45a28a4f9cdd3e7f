"""Runs the file of a policy in Python, and keeps account of all that it takes in."""

import ast
import contextlib
import os
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from wrongpath.guest.cache import digest
from wrongpath.guest.dependencies import content, stamp, unchanged
from wrongpath.policies.file import Inputs, PolicyFile
from wrongpath.policies.imports import Imports, Module
from wrongpath.policies.python_members import PythonCode
from wrongpath.policies.reads import Reads

NAME = "wrongpath_user_policy"


@dataclass
class PythonInputs(Inputs):
    modules: dict[str, Module] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # a hash for each
    variables: set[str] = field(default_factory=set)  # of the environment, that it may look at
    environment: str = digest([])  # a hash of those
    stamps: dict[str, str] = field(default_factory=dict)  # of files, and of folders searched
    search_path: list[str] = field(default_factory=lambda: list(sys.path))
    warnings: list[str] = field(default_factory=list)

    def are_current(self) -> bool:
        same = sys.path == self.search_path and _environment(self.variables) == self.environment
        return same and all(unchanged(path, earlier) for path, earlier in self.stamps.items())

    def contents(self) -> dict[str, bytes]:
        data = {path: Path(path).read_bytes() for path in self.files if Path(path).is_file()}
        return data | {each.origin: each.source for each in self.modules.values() if each.origin}


class PolicyModule:
    def __init__(self, source: PolicyFile, handed: PythonInputs | None, alone: bool) -> None:
        """One that is `alone` cannot import from its folder."""
        self._source, self._handed = source, handed
        self._folder = source.path.absolute().parent
        self._unforeseen = handed.unforeseen if handed else set()
        self.imports = Imports(None if alone else self._folder, handed.modules if handed else None)
        self.imports.on_found = self._found
        self._reads = Reads(
            self.imports.builtins, self._is_data, handed.files if handed else None, self._unforeseen
        )
        self.module = sys.modules[NAME] = types.ModuleType(NAME)
        vars(self.module).update(__file__=str(source.path), __builtins__=self.imports.builtins)

    def run(self) -> None:
        handed = self._handed
        if handed and _environment(handed.variables) != handed.environment:
            raise RuntimeError("it reads the environment, which differs on this worker")
        code = compile(self._source.text, self._source.path, "exec", dont_inherit=True)
        with self.imports.active():
            exec(code, vars(self.module))

    def texts(self) -> dict[str, str | bytes]:
        """The user's code so far, by path, with the policy's own file first."""
        texts: dict[str, str | bytes] = {str(self._source.path): self._source.text}
        texts |= {each.origin: each.source for each in self.imports.modules.values() if each.origin}
        for path in self._reads.files:
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                if path.endswith(".py") and ast.parse(text := Path(path).read_bytes()):
                    texts.setdefault(path, text)
        return texts

    def import_ahead(self) -> None:
        """Runs the import statements within functions, which a hook may reach only much later."""
        done = 0
        while done < len(texts := self.texts()):
            done = len(texts)
            packages = {
                each.origin: name if each.folders is not None else name.rpartition(".")[0]
                for name, each in self.imports.modules.items()
            }
            for path, statement in PythonCode(texts).late_imports():
                names = {"__builtins__": self.imports.builtins, "__package__": packages.get(path)}
                with contextlib.suppress(Exception):
                    exec(ast.unparse(statement), names)

    def inputs(self) -> PythonInputs:
        """As far as the policy has run."""
        imports, files = self.imports, self._reads.files
        try:
            variables = PythonCode(self.texts()).variables_of_the_environment()
        except (SyntaxError, ValueError):
            variables = set()
        origins = [each.origin for each in imports.modules.values() if each.origin]
        libraries = {name: _library_file(name) for name in sorted(imports.installed)}
        paths = {*origins, *files, *libraries.values(), *imports.searched, str(self._folder)}
        paths |= {str(Path(path).parent) for path in files}
        parts: list[str | bytes] = [*files.values(), _environment(variables)]
        for name, module in sorted(imports.modules.items()):
            parts += [name, module.source]
        parts += [*map(content, libraries.values()), *_versions(libraries)]
        return PythonInputs(
            digest(parts),
            unforeseen=self._unforeseen,
            modules=imports.modules,
            files=files,
            variables=variables,
            environment=_environment(variables),
            stamps={path: stamp(path or ".") for path in paths if path},
        )

    def _found(self, name: str, path: str, has_source: bool) -> None:
        if not has_source:
            self._reads.note(path)
        elif self._handed and name not in self._handed.modules:
            self._unforeseen.add(path)

    def _is_data(self, path: str) -> bool:
        """A warning or a traceback reads the sources again."""
        sources = (each.origin for each in self.imports.modules.values())
        own = path == str(self._source.path.absolute()) or path in sources
        return self.imports.is_users(path) and not own


def _environment(texts: set[str]) -> str:
    """A text that ends in an underscore may be the start of a name."""
    starts = tuple(text for text in texts if text.endswith("_") and text.strip("_"))
    names = sorted(name for name in os.environ if name in texts or name.startswith(starts))
    return digest(f"{name}={os.environ[name]}" for name in names)


def _library_file(name: str) -> str:
    return getattr(sys.modules.get(name), "__file__", None) or ""


def _versions(packages: Iterable[str]) -> list[str]:
    if not (packages := list(packages)):
        return []
    from importlib.metadata import packages_distributions, version

    owners = packages_distributions()
    return [f"{each} {version(each)}" for name in packages for each in sorted(owners.get(name, []))]
