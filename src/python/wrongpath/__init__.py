"""A full-system x86-64 simulator that really executes mispredicted paths."""

import ctypes
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

__version__ = "0.2.0"


def _load_capstone() -> None:
    """The engine is linked against its library. Its Python binding takes far longer to load."""
    if not (package := importlib.util.find_spec("capstone")):
        return  # scripts/setup builds the kernel while it is being installed
    try:
        ctypes.CDLL(str(Path(package.origin or "").parent / "lib" / "libcapstone.so"))
    except OSError:
        importlib.import_module("capstone")


def forward_moved_names(module: str) -> None:
    """Makes a module answer for the names that moved.py lists as having left it."""

    def find(name: str) -> object:
        if name.startswith("__"):  # every import asks for __path__
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        from wrongpath.moved import find_name

        return find_name(module, name)

    vars(sys.modules[module])["__getattr__"] = find


class _MovedModules:
    """Python asks it last, and so only for a module that has no file."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith("wrongpath."):
            return None
        from wrongpath.moved import find_module

        return find_module(name)


_load_capstone()
sys.meta_path.append(_MovedModules())
