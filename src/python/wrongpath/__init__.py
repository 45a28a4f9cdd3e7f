"""A full-system x86-64 simulator that really executes mispredicted paths."""

import capstone  # noqa: F401 (loads the shared library that the engine is linked against)

__version__ = "0.2.0"
