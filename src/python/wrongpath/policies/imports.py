"""Gives a policy in Python its own copies of the user's modules.

Those are the modules that are neither Python's, nor installed, nor wrongpath's. They are in
sys.modules only while the policy loads or imports, so that two policies never share one.
"""

import builtins
import contextlib
import functools
import importlib
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_LOCK = threading.RLock()
PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Module:
    origin: str | None  # a package without an __init__.py has none
    folders: tuple[str, ...] | None  # of a package
    source: bytes = b""


class Imports:
    def __init__(self, folder: Path | None, handed: Mapping[str, Module] | None = None) -> None:
        """`folder` is searched first. Modules that are `handed` over need no files."""
        self.modules: dict[str, Module] = {}  # the user's that the policy has imported, by name
        # Hears of each one that is looked up: its name, its file, and whether that is its source.
        self.on_found: Callable[[str, str, bool], object] = lambda name, path, has_source: None
        self.installed: set[str] = set()  # the top-level packages that its code imports
        self.searched: set[str] = set()
        self.warnings: list[str] = []
        self.builtins: dict[str, Any] = vars(builtins) | {"__import__": self._import}
        self._folder = str(folder) if folder else ""
        self._handed = handed or {}
        self._loaded: dict[str, ModuleType] = {}
        self._answers: dict[object, Any] = {}
        self._path, self._host_path = list(sys.path), Counter(sys.path)
        self._thread: int | None = None
        self._libraries = _library_folders(tuple(sys.path))
        # The shipped policies lie within an installed wrongpath.
        self._enclosed = bool(folder and f"{folder}/".startswith(self._libraries))
        importlib.invalidate_caches()

    def is_users(self, path: str) -> bool:
        beside = self._enclosed and path.startswith(f"{self._folder}/")
        return beside or not f"{path}/".startswith(self._libraries)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Within this, `import` finds the policy's modules, and sys.path is the policy's."""
        with _LOCK:
            if self._thread:
                yield
                return
            hosts = self._take_users_modules()
            before = list(sys.path), sys.dont_write_bytecode
            sys.modules.update(self._loaded)
            sys.path[:], sys.dont_write_bytecode = self._path, True
            sys.meta_path.insert(0, self)
            self._thread = threading.get_ident()
            try:
                yield
            finally:
                self._thread = None
                sys.meta_path.remove(self)
                self._loaded, self._path = self._take_users_modules(), list(sys.path)
                sys.path[:], sys.dont_write_bytecode = before
                sys.modules.update(hosts)

    def differences_from_host(self) -> Iterator[str]:
        """A script may have imported the same file, and set a value there for the policy."""
        for name, own in self._loaded.items():
            hosts = getattr(sys.modules.get(name), "__dict__", {})
            if hosts.get("__file__") != getattr(own, "__file__", ""):
                continue
            for key, value in vars(own).items():
                plain = isinstance(value, int | float | str) and not key.startswith("__")
                if plain and repr(hosts.get(key, value)) != repr(value):
                    yield f"the policy imports {name} afresh, so its {key} is {value!r}"

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if threading.get_ident() != self._thread:
            return None
        if name not in self._handed:
            spec = self._search(name, path, target)
            if not (spec and self._is_users_spec(spec)):
                return spec
            file = getattr(spec.loader, "archive", spec.origin)
            has_source = not file or file.endswith(".py")
            self.on_found(name, file or name, has_source)
            if not has_source:  # an extension, or a member of a zip file
                return spec
            folders = spec.submodule_search_locations
            source = Path(spec.origin).read_bytes() if spec.origin else b""
            module = Module(spec.origin, None if folders is None else tuple(folders), source)
        else:
            module = self._handed[name]
        self.modules[name] = module
        spec = ModuleSpec(name, _Loader(name, module, self.builtins), origin=module.origin)
        spec.has_location = module.origin is not None
        spec.submodule_search_locations = None if module.folders is None else list(module.folders)
        return spec

    def _search(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        """Python's own modules and installed ones come first, as they may be loaded already."""
        self.searched.update(sys.path if path is None else path)
        others = (each for each in sys.meta_path if each is not self)
        usual = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if path is not None or (usual and not self._is_users_spec(usual)):
            return usual
        first = [*(Counter(sys.path) - self._host_path), *([self._folder] if self._folder else [])]
        near = PathFinder.find_spec(name, first)
        if near and not near.origin:  # the folders of such a package would follow sys.path
            near.submodule_search_locations = [
                str(Path(each, name)) for each in (*first, *sys.path) if Path(each, name).is_dir()
            ]
        return near if near and (near.origin or not (usual and usual.origin)) else usual

    def _is_users_spec(self, spec: ModuleSpec) -> bool:
        if spec.origin:
            return spec.has_location and self.is_users(spec.origin)
        folders = list(spec.submodule_search_locations or ())
        return bool(folders) and all(map(self.is_users, folders))

    def _take_users_modules(self) -> dict[str, ModuleType]:
        taken = {}
        for name, module in list(sys.modules.items()):
            spec = vars(module).get("__spec__") if type(module) is ModuleType else None
            if not spec or name.startswith("__") or isinstance(spec.loader, ExtensionFileLoader):
                continue
            with contextlib.suppress(KeyError):  # from a package whose parent has been taken
                if self._is_users_spec(spec):
                    taken[name] = module
        for name in taken:
            del sys.modules[name]
        return taken

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """A hook may import each time that it runs, so the answer is kept."""
        question = name, tuple(fromlist or ()), level, (globals or {}).get("__package__")
        if question not in self._answers:
            with self.active():
                self._answers[question] = builtins.__import__(name, globals, {}, fromlist, level)
                if not level:
                    self._note_library(name.partition(".")[0], (globals or {}).get("__file__"))
        answer = self._answers[question]
        return self._importlib if answer is importlib else answer

    @functools.cached_property
    def _importlib(self) -> ModuleType:
        """The real import_module() does not go through its caller's builtins."""

        @functools.cache
        def import_module(name: str, package: str | None = None) -> ModuleType:
            with self.active():
                module = importlib.import_module(name, package)
                self._note_library(module.__name__.partition(".")[0], None)
                return module

        own = ModuleType(importlib.__name__)
        vars(own).update(
            import_module=import_module, __getattr__=functools.partial(getattr, importlib)
        )
        return own

    def _note_library(self, name: str, importer: str | None) -> None:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if not spec or self._is_users_spec(spec):
            return
        if name not in sys.stdlib_module_names and name != PACKAGE.name:
            self.installed.add(name)
        beside = Path(self._folder, f"{name}.py")
        if self._folder and beside.is_file() and not (importer and beside.samefile(importer)):
            self.warnings.append(f"`import {name}` gives the installed module, and not {beside}")


class _Loader(SourceFileLoader):
    """Runs the source that was read. Cached bytecode could miss an edit within one second."""

    def __init__(self, name: str, module: Module, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, module.origin or "")
        self._source, self._builtins = module.source, own_builtins

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


@functools.cache
def _library_folders(search_path: tuple[str, ...]) -> tuple[str, ...]:
    def holds_installed(folder: Path) -> bool:
        return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))

    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), str(PACKAGE)]
    folders += [each for each in search_path if holds_installed(Path(each))]
    return tuple(f"{each}/" for each in folders)
