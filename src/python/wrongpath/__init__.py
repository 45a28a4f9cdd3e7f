"""A full-system x86-64 simulator that really executes mispredicted paths."""

import ctypes
import importlib.util
from pathlib import Path

__version__ = "0.2.0"


def _load_capstone() -> None:
    """The engine is linked against its library. Its Python binding takes far longer to load."""
    package = importlib.util.find_spec("capstone")
    try:
        ctypes.CDLL(str(Path((package and package.origin) or "").parent / "lib" / "libcapstone.so"))
    except OSError:
        importlib.import_module("capstone")


_load_capstone()
